"""From what scikit-learn's users pass to what the solvers take."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, column_or_1d, compute_class_weight
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, validate_data
from torch import Tensor

from visrec_torch.errors import InputError
from visrec_torch.sparse import SparseRows

Points = Tensor | SparseRows

SHARED_CONSTRAINTS: dict[str, list[Any]] = {
    "C": [Interval(Real, 0, None, closed="right")],
    "tol": [Interval(Real, 0, None, closed="neither")],
    "max_iter": [Interval(Integral, -1, None, closed="left")],
    "class_weight": [StrOptions({"balanced"}), dict, None],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
    "device": [str, torch.device, None],
}


def untensor(values: Any) -> Any:
    """A tensor as an array or a SciPy matrix. Anything else passes through."""
    if not isinstance(values, Tensor):
        return values
    values = values.detach().cpu()
    if values.layout != torch.strided:
        entries = values.to_sparse_coo().coalesce()
        return scipy.sparse.csr_array((untensor(entries.values()), entries.indices().numpy()), entries.shape)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def check_rows(estimator: BaseEstimator, x: Any, reset: bool) -> Any:
    """A finite float32 or float64 array or CSR matrix. Unless `reset`, it has the training data's columns."""
    return validate_data(estimator, untensor(x), reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32])


def check_labels(x: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted classes, each example's place among them, and its weight."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    y = column_or_1d(untensor(y), warn=True)
    check_classification_targets(y)
    check_consistent_length(x, y)
    weights = _check_sample_weight(untensor(sample_weight), y, dtype=np.float64, ensure_non_negative=True)
    classes, labels = np.unique(y, return_inverse=True)
    if len(np.unique(labels[weights > 0])) < 2:
        raise InputError("An SVM needs two classes or more, but only one class has examples of positive weight.")
    return classes, labels, weights


def weigh_classes(choice: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of each class. "balanced" evens out the total `weights` of the classes that have any."""
    if choice != "balanced":
        return np.ones(len(classes)) if choice is None else compute_class_weight(choice, classes=classes, y=classes)
    totals = np.bincount(labels, weights, len(classes))
    return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)


def to_dense(x: Any) -> np.ndarray:
    return x.toarray() if scipy.sparse.issparse(x) else x


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def to_points(x: Any, device: torch.device, sparsest_dense: float = 0.04) -> Points:
    """Rows on a device. A sparse matrix that is fairly full and not huge is quicker as a dense one."""
    if scipy.sparse.issparse(x):
        size = x.shape[0] * x.shape[1]
        if size > 100_000 and (x.nnz < sparsest_dense * size or size > 2**27):
            return SparseRows.from_scipy(x).to(device)
        x = x.toarray()
    return to_tensor(x, device)
