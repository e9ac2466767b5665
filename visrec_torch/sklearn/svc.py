"""The kernel SVM as a scikit-learn estimator."""

from typing import Any, Self

from visrec_torch.sklearn.kernel_svm import KernelSVM


class SVC(KernelSVM):
    """scikit-learn's `SVC`, on the batched solver. Its attributes and methods mean the same as there.

    Args:
        C: the cost of a mistake. Lower regularises more.
        kernel: "linear", "poly", "rbf", "sigmoid", "precomputed" or a function, as in scikit-learn. It may also be
            "laplacian", or a torch module of two batches of rows.
        degree, coef0: of the polynomial kernel, and the second also of the sigmoid.
        gamma: "scale", "auto" or a number. A number also takes the place of a module's own `gamma`.
        shrinking: accepted and unused. The solver shrinks where that pays.
        probability: fit Platt's scaling on five folds, for `predict_proba`.
        tol: the largest violation of the optimality conditions at which the solver stops.
        cache_size: megabytes for kernel values.
        class_weight: a factor on C for each class, or "balanced".
        verbose: print the solver's steps.
        max_iter: steps for each two-class problem. -1 means a hundred a row, and at least ten million.
        decision_function_shape: "ovr" for a column for each class, or "ovo" for one for each machine.
        break_ties: settle a tied vote by the margins, and not by the order of the classes.
        random_state: of the folds for `probability`.
        multi_class: "vote" (one-vs-one), "tournament" or "one_vs_rest".
        device: a torch device. `None` means CUDA where there is one.

    Shape:
        X is `[N, D]`, as an array, a sparse matrix or a tensor, and y is `[N]`. Answers are NumPy arrays.

    Example:
        >>> from visrec_torch.sklearn import SVC
        >>> SVC(C=10).fit([[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]).predict([[0.9, 0.1]])
        array([1])
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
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
        self.C, self.kernel, self.degree, self.gamma, self.coef0 = C, kernel, degree, gamma, coef0
        self.shrinking, self.probability, self.tol, self.cache_size = shrinking, probability, tol, cache_size
        self.class_weight, self.verbose, self.max_iter = class_weight, verbose, max_iter
        self.decision_function_shape, self.break_ties = decision_function_shape, break_ties
        self.random_state, self.multi_class, self.device = random_state, multi_class, device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """X is an array, a sparse matrix or a tensor; with a precomputed kernel, the square matrix."""
        data = self._prepare(X, y, sample_weight)
        self._fit(data, self.C, self._resolve_gamma(self.gamma, data))
        return self
