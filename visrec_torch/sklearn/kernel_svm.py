"""What `SVC` and `SVCCV` share: preparing the data, one fit, the fitted attributes and prediction."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from visrec_torch._utils.tensors import choose_device
from visrec_torch.classifiers.cross_validation import CrossValidation, weigh
from visrec_torch.classifiers.probability import fit_sigmoids, probabilities
from visrec_torch.classifiers.rules import RULES, OneVsOne, Pairwise, Rule, make_rule
from visrec_torch.classifiers.svm import LinearMachines, build_machines, origin_for
from visrec_torch.data.folds import assign_folds
from visrec_torch.errors import InputError
from visrec_torch.kernels.comparisons import Comparisons, Table, compare_within
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.kernels.vector import RBF, Kernel, Laplacian, Linear, Polynomial, Sigmoid
from visrec_torch.sklearn import inputs
from visrec_torch.sklearn.decision_functions import (
    DecisionFunction,
    DenseDecisionFunction,
    GramDecisionFunction,
    SparseDecisionFunction,
)
from visrec_torch.solvers.dual import Limits, Solution, solve_dual
from visrec_torch.sparse import SparseRows

KERNELS: dict[str, Callable[[Any, float], Kernel]] = {
    "linear": lambda svm, gamma: Linear(),
    "poly": lambda svm, gamma: Polynomial(svm.degree, gamma, svm.coef0),
    "rbf": lambda svm, gamma: RBF(gamma),
    "laplacian": lambda svm, gamma: Laplacian(gamma),
    "sigmoid": lambda svm, gamma: Sigmoid(gamma, svm.coef0),
}
GAMMA = [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")]


@dataclass
class Training:
    """Checked training data. `points` and `origin` are absent where the user supplies the kernel's values.

    `uses` is how often each row trains, which in a fold may be never.
    """

    x: Any
    classes: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    uses: np.ndarray
    points: inputs.Points | None
    origin: Tensor | None
    comparisons: Comparisons
    rule: Rule
    problems: SparseRows


class KernelSVM(ClassifierMixin, BaseEstimator):
    kernel: Any
    tol: float
    max_iter: int
    cache_size: float
    class_weight: Any
    probability: bool
    decision_function_shape: str
    break_ties: bool
    multi_class: str
    random_state: Any
    verbose: int
    device: Any

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **inputs.SHARED_CONSTRAINTS,
        "kernel": [StrOptions({*KERNELS, "precomputed"}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": GAMMA,
        "coef0": [Interval(Real, None, None, closed="neither")],
        "shrinking": ["boolean"],
        "probability": ["boolean", StrOptions({"deprecated"})],  # the default in scikit-learn's `get_params`
        "cache_size": [Interval(Real, 0, None, closed="neither")],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "multi_class": [StrOptions(set(RULES))],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    @property
    def _limits(self) -> Limits:
        return Limits(self.tol, None if self.max_iter < 0 else self.max_iter, self.cache_size)

    @property
    def _calls_back(self) -> bool:
        """Whether the kernel is a function of the user's own objects, and not a module of tensors."""
        return callable(self.kernel) and not isinstance(self.kernel, nn.Module)

    @property
    def _module_gamma(self) -> float | None:
        """The γ of a kernel that is a module and has one."""
        gamma = getattr(self.kernel, "gamma", None) if isinstance(self.kernel, nn.Module) else None
        return float(gamma) if isinstance(gamma, int | float) else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"_decider": "_decision"}  # in pickles of version 0.3
        super().__setstate__({renamed.get(name, name): value for name, value in state.items()})

    def _matrix(self, data: Training, gamma: float) -> KernelMatrix:
        kernel = self._make_kernel(gamma)
        # In our own kernels γ comes after the comparisons. In a user's it may be anywhere.
        ours = type(kernel).__module__.startswith("visrec_torch.")
        if not ours and self._module_gamma not in (None, gamma) and data.points is not None:
            return KernelMatrix(kernel, compare_within(kernel, data.points))
        return KernelMatrix(kernel, data.comparisons)

    def _make_kernel(self, gamma: float) -> Any:
        if isinstance(self.kernel, nn.Module):
            kernel = copy.deepcopy(self.kernel).to(choose_device(self.device))
            if self._module_gamma is not None:
                kernel.gamma = gamma  # type: ignore[assignment]
            return kernel
        return None if self._calls_back or self.kernel == "precomputed" else KERNELS[self.kernel](self, gamma)

    def _prepare(self, x: Any, y: Any, sample_weight: Any) -> Training:
        self._validate_params()
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)  # so that no earlier fit is left to answer
        device = choose_device(self.device)
        kernel = self._make_kernel(self._module_gamma or 1.0)
        x = x if self._calls_back else inputs.check_rows(self, x, reset=True)
        classes, labels, weights = inputs.check_labels(x, y, sample_weight)
        points = origin = None
        comparisons: Comparisons
        if kernel is None:
            comparisons = _gram_table(self.kernel(x, x) if self._calls_back else x, len(labels), device)
        else:
            sparse_too = type(kernel) in (Linear, Polynomial, RBF, Sigmoid)
            points = inputs.to_points(x, device) if sparse_too else inputs.to_tensor(inputs.to_dense(x), device)
            if isinstance(points, Tensor):
                origin = origin_for(kernel, points)
                points = points - origin
            comparisons = compare_within(kernel, points)
        rule = make_rule(self.multi_class, len(classes)).to(device)
        problems = rule.problems(inputs.to_tensor(labels, device))
        return Training(x, classes, labels, weights, np.ones(len(labels)), points, origin, comparisons, rule, problems)

    def _resolve_gamma(self, gamma: float | str, data: Training) -> float:
        if not isinstance(gamma, str):
            return float(gamma)
        if self.kernel not in ("poly", "rbf", "laplacian", "sigmoid"):
            return self._module_gamma or 0.0
        x = data.x
        if gamma == "auto":
            return 1 / x.shape[1]
        if scipy.sparse.issparse(x):
            variance = x.multiply(x).mean() - x.mean() ** 2
        else:
            variance = float(inputs.to_tensor(x, torch.device("cpu")).var(correction=0))
        return float(1 / (x.shape[1] * variance)) if variance > 0 else 1.0

    def _weights(self, data: Training, uses: np.ndarray) -> Tensor:
        """The weights of F fits that each use every row so often, `[F, N]`.

        As in scikit-learn's `SVC`, and unlike its `LinearSVC`, "balanced" counts rows and not their sample weights.
        """
        rows = [
            counts
            * data.weights
            * inputs.weigh_classes(self.class_weight, data.classes, data.labels, counts)[data.labels]
            for counts in uses
        ]
        return inputs.to_tensor(np.stack(rows), data.problems.device)

    def _fit(self, data: Training, cost: float, gamma: float) -> None:
        matrix = self._matrix(data, gamma)
        problems = weigh(data.problems, self._weights(data, data.uses[None]))
        self._adopt(data, gamma, solve_dual([matrix], problems, [cost], self._limits).part(0, 0))
        self._calibrate(data, matrix, cost)
        if self.verbose:
            print(f"{len(self.n_iter_)} problems, {self.n_iter_.sum()} steps, {len(self.support_)} support vectors")

    def _calibrate(self, data: Training, matrix: KernelMatrix, cost: float) -> None:
        """Fit the probabilities to decisions from five folds, where they are wanted."""
        self.probA_ = self.probB_ = np.empty(0)
        if not self._gives_probabilities():
            return
        weights = self._weights(data, data.uses[None])
        labels = inputs.to_tensor(data.labels, weights.device)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        folds = assign_folds(labels, torch.arange(len(labels), device=labels.device), 5, seed)
        held_out = folds == folds.unique()[:, None]
        trials = CrossValidation.solve([matrix], data.problems, weights * ~held_out, [cost], self._limits)
        problems = weigh(data.problems, inputs.to_tensor(data.uses * data.weights, weights.device)[None])
        decisions = torch.zeros_like(problems.values)
        machine = problems.row_of_value
        for fold, mask in enumerate(held_out):
            values = trials.decisions(0, fold, mask.nonzero()[:, 0])[:, 0]
            entries = mask[problems.columns]
            decisions[entries] = values[machine[entries], mask.cumsum(0)[problems.columns[entries]] - 1].double()
        slopes, intercepts = (values.cpu().numpy() for values in fit_sigmoids(problems, decisions))
        self.probA_, self.probB_ = -slopes, self._intercept_sign * intercepts

    @property
    def _intercept_sign(self) -> int:
        """`probB_` is LIBSVM's, whose decision values for two classes are the negatives of scikit-learn's."""
        return 1 if len(self.classes_) == 2 else -1

    def _adopt(self, data: Training, gamma: float, solution: Solution) -> None:
        """Take one setting's solution as this estimator's model."""
        self.classes_, self._rule = data.classes, copy.deepcopy(data.rule).cpu()
        self.class_weight_ = inputs.weigh_classes(self.class_weight, data.classes, data.labels, data.uses)
        self.shape_fit_ = getattr(data.x, "shape", data.labels.shape)
        self.fit_status_ = int(not solution.converged.all())
        self.n_iter_ = solution.steps.cpu().numpy()
        self.intercept_ = solution.bias.cpu().numpy().copy()

        support, used = solution.coefficients.to(torch.device("cpu")).compact()
        labels = data.labels[support.numpy()]
        order = np.argsort(labels, kind="stable")
        self.support_ = support.numpy()[order].astype(np.int32)
        self.n_support_ = np.bincount(labels, minlength=len(data.classes)).astype(np.int32)
        rows, columns = used.row_of_value.numpy(), used.columns.numpy()
        if isinstance(self._rule, Pairwise):  # LIBSVM's layout: one row for each opponent of a vector's class
            opponents = self._rule.pairs(used.device).sum(0).numpy()[rows] - labels[columns]
            rows = opponents - (opponents > labels[columns])
        self.dual_coef_ = np.zeros(
            (len(data.classes) - 1 if isinstance(self._rule, Pairwise) else len(used), len(order))
        )
        self.dual_coef_[rows, np.argsort(order)[columns]] = used.values.numpy()

        kernel = self._make_kernel(gamma)
        self.support_vectors_ = np.empty((0, 0)) if kernel is None else data.x[self.support_]
        self._decision: DecisionFunction
        if isinstance(data.points, Tensor) and data.origin is not None:
            machines = build_machines(kernel, data.points, data.origin, solution).cpu()
            self._decision = DenseDecisionFunction(machines)
            if isinstance(machines, LinearMachines):
                self.intercept_ -= (machines.weights @ machines.origin.to(machines.weights)).numpy()
        elif kernel is not None:
            vectors = SparseRows.from_scipy(data.x[support.numpy()]).to(solution.dtype)
            self._decision = SparseDecisionFunction(kernel, vectors, used, solution.bias.cpu())
        else:
            callback = (self.kernel, data.x) if self._calls_back else None
            self._decision = GramDecisionFunction(solution.coefficients.to(used.device), solution.bias.cpu(), callback)

    @property
    def coef_(self) -> np.ndarray:
        """The weights of each machine. Only the linear kernel has them."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        return self._decision.linear_weights()

    def _check(self, x: Any) -> Any:
        check_is_fitted(self, "support_")
        return x if self._calls_back else inputs.check_rows(self, x, reset=False)

    def _decisions(self, x: Any) -> Iterator[tuple[Rule, Tensor]]:
        """Decision values `[P, some rows]` for checked input, with the rule on their device."""
        device = choose_device(self.device)
        rule = self._rule if device.type == "cpu" else copy.deepcopy(self._rule).to(device)
        for decisions in self._decision.tiles(x, device):
            yield rule, decisions

    def _choose(self, rule: Rule, decisions: Tensor) -> Tensor:
        if isinstance(rule, OneVsOne) and not self.break_ties:
            return rule.wins(decisions).argmax(0)
        return rule(decisions).argmax(1)

    def predict(self, X: Any) -> np.ndarray:
        x = self._check(X)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")

        def play(rows: Any) -> np.ndarray:
            return torch.cat([self._choose(*tile) for tile in self._decisions(rows)]).cpu().numpy()

        winners = self._decision.clear_winners(x, self._rule, choose_device(self.device))
        if winners is None:
            return self.classes_[play(x)]
        if (undecided := winners < 0).any():
            winners[undecided] = play(x[undecided])
        return self.classes_[winners]

    def _shape(self, rule: Rule, decisions: Tensor) -> np.ndarray:
        raw = rule.class_count == 2 or self.decision_function_shape == "ovo"
        return (decisions.T if raw else rule(decisions)).squeeze(1).double().cpu().numpy()

    def decision_function(self, X: Any) -> np.ndarray:
        """`[N]` for two classes. Otherwise `[N, classes]`, or each machine's value with shape "ovo"."""
        return np.concatenate([self._shape(*tile) for tile in self._decisions(self._check(X))])

    def _gives_probabilities(self) -> bool:
        return self.probability != "deprecated" and bool(self.probability)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Needs `probability=True`. Without a `class_weight`, the most probable class is the predicted one."""
        x = self._check(X)
        if len(self.probA_) == 0:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        sigmoids = np.stack([-self.probA_, self._intercept_sign * self.probB_])[..., None]
        slopes, intercepts = inputs.to_tensor(sigmoids, choose_device(self.device))
        # Class weights move the boundary away from even odds on purpose, so there the two may differ.
        tiles = [
            probabilities(rule, slopes * tile + intercepts, None if self.class_weight else self._choose(rule, tile))
            for rule, tile in self._decisions(x)
        ]
        return torch.cat(tiles).cpu().numpy()

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))


def _gram_table(gram: Any, size: int, device: torch.device) -> Table:
    gram = check_array(inputs.to_dense(inputs.untensor(gram)), dtype=[np.float64, np.float32], input_name="kernel")
    if gram.shape != (size, size):
        raise InputError(f"A precomputed kernel must be a square matrix, {size} × {size}, but it is {gram.shape}.")
    return Table.given(inputs.to_tensor(gram, device))
