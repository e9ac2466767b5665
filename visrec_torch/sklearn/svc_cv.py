"""A grid search over C and γ whose fits are all one call of the solver."""

import inspect
from dataclasses import replace
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.stats
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import validate_parameter_constraints
from torch import Tensor

from visrec_torch.classifiers.cross_validation import CrossValidation
from visrec_torch.errors import InputError
from visrec_torch.sklearn import inputs
from visrec_torch.sklearn.kernel_svm import KernelSVM, Training
from visrec_torch.sklearn.svc import SVC


class _Answers(ClassifierMixin, BaseEstimator):
    """Stands for an estimator whose answers on the rows to be scored are known already."""

    def __init__(self, classes: np.ndarray, numbers: np.ndarray, values: np.ndarray) -> None:
        self.classes_, self.numbers, self.values = classes, numbers, values

    def predict(self, rows: Any) -> np.ndarray:
        return self.classes_[self.numbers]

    def decision_function(self, rows: Any) -> np.ndarray:
        return self.values


def _takes_weights(scorer: Any) -> bool:
    """As `GridSearchCV` decides it. A scorer that takes none scores every row alike."""
    if hasattr(scorer, "_accept_sample_weight"):
        return scorer._accept_sample_weight()
    return "sample_weight" in inspect.signature(scorer).parameters


class SVCCV(KernelSVM):
    """Stands in for `GridSearchCV(SVC(), {"C": Cs, "gamma": gammas})`, and solves all its fits in one batch.

    Args:
        Cs: values of C. The default is 0.1 to 1000 in powers of ten.
        gammas: values of γ. The default is "scale" times ¼, ½, 1, 2 and 4, taken from all the data, or from the `gamma`
            of a kernel that is a module.
        cv: a number of stratified folds, a splitter or a list of splits. With a number, `groups` stay whole.
        scoring: a name or a scorer, as in scikit-learn. The default is accuracy.
        refit: whether to fit the best setting to all the data, which predicting needs.
        kernel, degree, coef0, shrinking, probability, tol, cache_size, class_weight: as for `SVC`.
        verbose, max_iter, decision_function_shape, break_ties, random_state, multi_class, device: as for `SVC`.

    Attributes:
        best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_: as `GridSearchCV`'s.

    Shape:
        X is `[N, D]`, as an array, a sparse matrix or a tensor, and y is `[N]`. Answers are NumPy arrays.

    Example:
        >>> from visrec_torch.sklearn import SVCCV
        >>> x, y = [[0, 0], [1, 1], [0, 1], [1, 0]] * 5, [0, 0, 1, 1] * 5
        >>> SVCCV(Cs=[1, 10], gammas=[1], cv=2).fit(x, y).best_score_ == 1
        True
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **KernelSVM._parameter_constraints,
        "Cs": ["array-like", None],
        "gammas": ["array-like", None],
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "refit": ["boolean"],
    }

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        scoring: Any = None,
        refit: bool = True,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 1024,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        multi_class: str = "vote",
        device: Any = None,
    ) -> None:
        given = dict(locals())
        for name in self._get_param_names():
            setattr(self, name, given[name])

    __metadata_request__fit: ClassVar[dict[str, bool]] = {
        "groups": True
    }  # as `GridSearchCV` hands them to its splitter
    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    refit: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Sample weights count in the fits and in the scores, as they do in `GridSearchCV`."""
        data = self._prepare(X, y, sample_weight)
        costs, gammas = self._grid(data)
        values = [self._resolve_gamma(gamma, data) for gamma in gammas]
        splits = self._splits(data, inputs.untensor(groups))
        if len(data.labels) ** 2 * 8 <= self.cache_size * 2**20:
            data.comparisons = data.comparisons.tabulate()

        matrices = [self._matrix(data, gamma) for gamma in values]
        uses = np.stack([np.bincount(train, minlength=len(data.labels)) for train, _ in splits])
        trials = CrossValidation.solve(matrices, data.problems, self._weights(data, uses), costs, self._limits)
        scores = np.empty((len(costs), len(gammas), len(splits)))
        for (g, gamma), (fold, (_, test)) in product(enumerate(values), enumerate(splits)):
            if isinstance(self.scoring, str | None) and not self._gives_probabilities():
                decisions = trials.decisions(g, fold, inputs.to_tensor(test, data.problems.device))
                scores[:, g, fold] = self._named_scores(data, decisions, test, sample_weight is not None)
                continue
            fold_data = replace(data, uses=uses[fold])
            for c, cost in enumerate(costs):  # a scorer of the user's own may ask an estimator anything
                estimator = self._estimator(cost, gamma)
                estimator._adopt(fold_data, gamma, trials.part(g, c, fold))
                estimator._calibrate(fold_data, matrices[g], cost)
                rows = _safe_indexing(X if hasattr(X, "iloc") else data.x, test)
                scores[c, g, fold] = self._score(estimator, rows, data, test, sample_weight is not None)

        self._tabulate(costs, gammas, scores.reshape(-1, len(splits)))
        if self.refit:
            best_cost, best_gamma = divmod(self.best_index_, len(gammas))
            self._fit(data, costs[best_cost], values[best_gamma])
            self.best_estimator_ = self._estimator(costs[best_cost], gammas[best_gamma])
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score that the search used."""
        if self.scoring is None:
            return super().score(X, inputs.untensor(y), sample_weight)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return check_scoring(self, self.scoring)(self, X, inputs.untensor(y), **weights)

    def _grid(self, data: Training) -> tuple[list[float], list[Any]]:
        costs = [0.1, 1.0, 10.0, 100.0, 1000.0] if self.Cs is None else list(inputs.untensor(self.Cs))
        if self.gammas is not None:
            gammas = list(inputs.untensor(self.gammas))
        elif scale := self._resolve_gamma("scale", data):
            gammas = [scale * factor for factor in (0.25, 0.5, 1, 2, 4)]
        else:
            gammas = ["scale"]
        if len(gammas) > 1 and callable(self.kernel) and self._module_gamma is None:
            raise InputError("gammas cannot be searched: this kernel has no attribute gamma that is a number.")
        if not costs or not gammas:
            raise InputError("Cs and gammas each need at least one value.")
        for cost, gamma in product(costs, gammas):
            validate_parameter_constraints(SVC._parameter_constraints, {"C": cost, "gamma": gamma}, "SVCCV")
        return costs, gammas

    def _splits(self, data: Training, groups: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        cv, y = self.cv, data.classes[data.labels]
        if groups is not None and (cv is None or isinstance(cv, Integral)):
            cv = StratifiedGroupKFold(5 if cv is None else cv)
        numbers = np.arange(len(y))
        splits = [
            (numbers[train], numbers[test]) for train, test in check_cv(cv, y, classifier=True).split(data.x, y, groups)
        ]
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise InputError("cv gave no splits, or an empty one. A generator of splits can be used only once.")
        return splits

    def _named_scores(self, data: Training, decisions: Tensor, test: np.ndarray, weighted: bool) -> Any:
        """A score for each cost, from its decision values `[P, C, len(test)]`."""
        predicted = self._choose(data.rule, decisions.flatten(1)).view(-1, len(test)).cpu().numpy()
        if self.scoring in (None, "accuracy"):
            return (predicted == data.labels[test]) @ data.weights[test] / max(data.weights[test].sum(), 1e-300)
        answers = [
            _Answers(data.classes, numbers, self._shape(data.rule, values))
            for numbers, values in zip(predicted, decisions.unbind(1), strict=True)
        ]
        with config_context(skip_parameter_validation=True, assume_finite=True):
            return [self._score(estimator, test, data, test, weighted) for estimator in answers]

    def _score(self, estimator: Any, rows: Any, data: Training, test: np.ndarray, weighted: bool) -> float:
        scorer = get_scorer("accuracy" if self.scoring is None else self.scoring)
        weights = {"sample_weight": data.weights[test]} if weighted and _takes_weights(scorer) else {}
        return scorer(estimator, rows, data.classes[data.labels[test]], **weights)

    def _estimator(self, cost: float, gamma: float | str) -> SVC:
        """An `SVC` with these settings, and with whatever this estimator has fitted."""
        shared = set(SVC._get_param_names()) - {"C", "gamma"}
        estimator = SVC(C=cost, gamma=gamma, **{name: getattr(self, name) for name in shared})
        searched = ("best_", "cv_results_", "n_splits_", "_metadata_request", *self._get_param_names())
        estimator.__dict__.update({name: value for name, value in vars(self).items() if not name.startswith(searched)})
        return estimator

    def _tabulate(self, costs: list[float], gammas: list[Any], scores: np.ndarray) -> None:
        settings = [{"C": cost, "gamma": gamma} for cost, gamma in product(costs, gammas)]
        means = scores.mean(1)
        if np.isnan(means).all():
            raise InputError("Every setting's score is NaN. A fold may lack a class that `scoring` needs.")
        ranks = scipy.stats.rankdata(-np.nan_to_num(means, nan=-np.inf), method="min").astype(np.int32)
        self.cv_results_ = {
            "params": settings,
            "param_C": np.array([setting["C"] for setting in settings]),
            "param_gamma": np.array(
                [s["gamma"] for s in settings], object if any(isinstance(g, str) for g in gammas) else float
            ),
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(1),
            "rank_test_score": ranks,
        }
        self.n_splits_, self.best_index_ = scores.shape[1], int(ranks.argmin())
        self.best_params_, self.best_score_ = settings[self.best_index_], float(means[self.best_index_])
