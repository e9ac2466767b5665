"""The linear SVM as a scikit-learn estimator."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model._base import LinearClassifierMixin, SparseCoefMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from visrec_torch._utils.tensors import choose_device
from visrec_torch.classifiers.rules import OneVsRest
from visrec_torch.errors import InputError
from visrec_torch.sklearn import inputs
from visrec_torch.solvers.design_matrix import design_matrix
from visrec_torch.solvers.primal import solve_primal
from visrec_torch.solvers.proximal import solve_crammer_singer, solve_l1


class LinearSVC(LinearClassifierMixin, SparseCoefMixin, BaseEstimator):
    """scikit-learn's `LinearSVC`, with the same objective. Its attributes and methods mean the same as there.

    Args:
        penalty: "l2", or "l1" for sparse weights.
        loss: "squared_hinge" or "hinge".
        dual, random_state: accepted and unused. The solver is deterministic, and suits either shape of data.
        tol: the objective ends within this share of its minimum.
        C: the cost of a mistake. Lower regularises more.
        multi_class: "ovr" or "crammer_singer".
        fit_intercept, intercept_scaling: whether to add a constant feature for the intercept, and its value.
        class_weight: a factor on C for each class, or "balanced".
        verbose: print the solver's iterations.
        max_iter: the most iterations.
        device: a torch device. `None` means CUDA where there is one.

    Shape:
        X is `[N, D]`, as an array, a sparse matrix or a tensor, and y is `[N]`. Answers are NumPy arrays.

    Example:
        >>> from visrec_torch.sklearn import LinearSVC
        >>> LinearSVC().fit([[-1], [1]], ["low", "high"]).predict([[2]]).tolist()
        ['high']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **inputs.SHARED_CONSTRAINTS,
        "C": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "dual": ["boolean", StrOptions({"auto"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        device: Any = None,
    ) -> None:
        self.penalty, self.loss, self.dual, self.tol, self.C = penalty, loss, dual, tol, C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight, self.verbose, self.random_state = class_weight, verbose, random_state
        self.max_iter, self.device = max_iter, device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is an array, a sparse matrix or a tensor."""
        self._validate_params()
        x = inputs.check_rows(self, X, reset=True)
        device = choose_device(self.device)
        self.classes_, numbers, weights = inputs.check_labels(x, y, sample_weight)
        class_weights = self.C * inputs.weigh_classes(self.class_weight, self.classes_, numbers, weights)
        labels = inputs.to_tensor(numbers, device)
        costs = inputs.to_tensor(weights * class_weights[numbers], device)
        constant = self.intercept_scaling if self.fit_intercept else 0.0
        # A small tolerance needs float64 just as a large cost does.
        stiffness = max(self.C * weights.max(), float(costs.max())) * max(1.0, (1e-4 / self.tol) ** 2)
        # The hinge's sweeps visit one row at a time, and so gain from sparsity sooner than a product does.
        points = inputs.to_points(x, device, 0.25 if self.loss == "hinge" else 0.04)
        design = design_matrix(points, constant, stiffness)

        if self.multi_class == "crammer_singer":
            solution = solve_crammer_singer(design, labels, costs, len(self.classes_), self.tol, self.max_iter)
            if len(self.classes_) == 2:
                solution.weights = solution.weights.diff(dim=0)
        else:
            sides = OneVsRest(len(self.classes_)).problems(labels).to_dense()
            # As in LIBLINEAR, "the rest" has no class weight.
            rest = costs if len(sides) == 1 else inputs.to_tensor(self.C * weights, device)
            problems = sides * costs.where(sides > 0, rest)
            if self.penalty == "l2":
                solution = solve_primal(design, problems, self.loss == "squared_hinge", self.tol, self.max_iter)
            elif self.loss == "squared_hinge":
                solution = solve_l1(design, problems, self.tol, self.max_iter)
            else:
                raise InputError("The combination of penalty='l1' and loss='hinge' is not supported.")

        fitted_weights = solution.weights.cpu().numpy()
        self.coef_ = fitted_weights[:, :-1].copy()
        self.n_iter_ = solution.iterations
        self.intercept_ = constant * fitted_weights[:, -1] if self.fit_intercept else 0.0
        if self.verbose:
            print(f"{len(fitted_weights)} problems, {self.n_iter_} iterations")
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        return super().decision_function(inputs.untensor(X))

    def predict(self, X: Any) -> np.ndarray:
        return super().predict(inputs.untensor(X))
