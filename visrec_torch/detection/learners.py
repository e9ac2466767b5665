"""Fitting a template to windows of features, each a row in the order of its filter."""

import torch
from torch import Tensor

from visrec_torch.classifiers.boosting import boost
from visrec_torch.detection.templates import BoostedTemplate, QuadraticTemplate, Template, standardise
from visrec_torch.kernels import Polynomial
from visrec_torch.kernels.comparisons import compare_within
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.solvers.design import dense_design
from visrec_torch.solvers.dual import Limits, solve_dual
from visrec_torch.solvers.primal import solve_primal
from visrec_torch.sparse import SparseRows
from visrec_torch.tensors import inner_products, large_empty


def fit_linear(x: Tensor, costs: Tensor, tolerance: float = 1e-3) -> tuple[Tensor, Tensor]:
    """Weights and a bias, by the hinge loss. `costs` is each row's side times its C."""
    rows, constant = large_empty((len(x), x.shape[1] + 1), torch.float32, x.device), 10.0  # the bias is next to free
    mean = rows[:, :-1].copy_(x).mean(0)
    rows[:, :-1] -= mean
    rows[:, -1] = constant
    design = dense_design(rows, float(costs.abs().max()))
    found = solve_primal(design, costs[None], False, tolerance).weights[0].float()
    return found[:-1], constant * found[-1] - found[:-1] @ mean


def _fit_stumps(template: BoostedTemplate, x: Tensor, sides: Tensor) -> Tensor:
    stumps = boost(x, sides[:, None], len(template.steps), 0.5, torch.Generator().manual_seed(0))
    columns, scores = stumps.columns[:, 0], stumps(x)[:, 0]
    unit = scores[sides > 0].quantile(0.2).clamp(min=1)  # so that margins are near ±1, as an SVM's are
    template.places = torch.stack(torch.unravel_index(columns, template.filters.shape[1:]), 1)
    template.thresholds, template.steps, template.bias = (
        stumps.thresholds[:, 0],
        stumps.steps[:, 0] / unit,
        stumps.bias[0] / unit,
    )
    template.filters = torch.zeros_like(x[0]).index_add(0, columns, template.steps).view_as(template.filters)
    return scores / unit


def fit_template(template: Template, x: Tensor, costs: Tensor) -> Tensor:
    """Set a template's filters, and return the scores of its examples."""
    if isinstance(template, BoostedTemplate):
        return _fit_stumps(template, x.float(), costs.sign())
    if not isinstance(template, QuadraticTemplate):
        weights, template.bias = fit_linear(x, costs)
        template.filters = weights.view_as(template.filters)
        return torch.cat([rows.float() @ weights for rows in x.split(256)]) + template.bias

    x, kernel = standardise(x.float()), Polynomial(2)
    matrix, problem = KernelMatrix(kernel, compare_within(kernel, x)), SparseRows.from_dense(costs[None].double())
    solution = solve_dual([matrix], problem, [1.0], Limits(tolerance=1e-2))
    vectors, beta = x[solution.coefficients.columns], solution.coefficients.values.float()
    form, linear = inner_products(vectors.T * beta, vectors.T), 2 * beta @ vectors
    gains, axes = torch.linalg.eigh(form)
    main = gains.abs().topk(len(template.gains)).indices
    filters = torch.cat([linear[None], axes[:, main].T])
    template.gains = gains[main]
    template.filters = torch.cat([torch.ones_like(linear)[None], filters - filters.mean(1, keepdim=True)]).view_as(
        template.filters
    )
    kept = (x @ axes[:, main]).square() @ template.gains
    dropped = ((inner_products(x, form) * x).sum(1) - kept).mean()
    template.bias = solution.bias.sum().float() + dropped
    return kept + x @ linear + template.bias
