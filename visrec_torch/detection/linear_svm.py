"""The linear SVM that fits every detector's filters."""

import torch
from torch import Tensor

from visrec_torch._utils.tensors import large_empty
from visrec_torch.solvers.design_matrix import dense_design_matrix
from visrec_torch.solvers.primal import solve_primal

_BIAS_FEATURE = 10.0  # a large constant column, so that its weight is hardly regularised, as in voc-release5


def fit_linear_svm(x: Tensor, costs: Tensor, tolerance: float = 1e-3) -> tuple[Tensor, Tensor]:
    """The weights `[D]` and the bias for rows `[N, D]`, by the hinge loss. `costs` is each row's label, ±1, times C."""
    rows = large_empty((len(x), x.shape[1] + 1), torch.float32, x.device)
    mean = rows[:, :-1].copy_(x).mean(0)
    rows[:, :-1] -= mean
    rows[:, -1] = _BIAS_FEATURE
    design = dense_design_matrix(rows, float(costs.abs().max()))
    weights = solve_primal(design, costs[None], False, tolerance).weights[0].float()
    return weights[:-1], _BIAS_FEATURE * weights[-1] - weights[:-1] @ mean
