"""Fitting a template to windows of features, each a row in the order of its filter."""

import torch
from torch import Tensor

from visrec_torch._utils.tensors import inner_products
from visrec_torch.classifiers.boosting import boost
from visrec_torch.detection.linear_svm import fit_linear_svm
from visrec_torch.detection.rigid.templates import BoostedTemplate, QuadraticTemplate, Template, standardise
from visrec_torch.kernels import Polynomial
from visrec_torch.kernels.comparisons import compare_within
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.solvers.dual import Limits, solve_dual
from visrec_torch.sparse import SparseRows


def fit_template(template: Template, x: Tensor, costs: Tensor) -> Tensor:
    """Set a template's filters, and return its scores for the rows. `costs` is each row's label, ±1, times C."""
    if isinstance(template, BoostedTemplate):
        return _fit_stumps(template, x.float(), costs.sign())
    if isinstance(template, QuadraticTemplate):
        return _fit_quadratic(template, standardise(x.float()), costs)
    weights, template.bias = fit_linear_svm(x, costs)
    template.filters = weights.view_as(template.filters)
    return torch.cat([rows.float() @ weights for rows in x.split(256)]) + template.bias


def _fit_stumps(template: BoostedTemplate, x: Tensor, labels: Tensor) -> Tensor:
    stumps = boost(x, labels[:, None], len(template.steps), rate=0.5, generator=torch.Generator().manual_seed(0))
    columns, scores = stumps.columns[:, 0], stumps(x)[:, 0]
    unit = scores[labels > 0].quantile(0.2).clamp(min=1)  # so that margins are near ±1, as an SVM's are
    template.places = torch.stack(torch.unravel_index(columns, template.filters.shape[1:]), 1)
    template.thresholds = stumps.thresholds[:, 0]
    template.steps = stumps.steps[:, 0] / unit
    template.bias = stumps.bias[0] / unit
    template.filters = torch.zeros_like(x[0]).index_add(0, columns, template.steps).view_as(template.filters)
    return scores / unit


def _fit_quadratic(template: QuadraticTemplate, x: Tensor, costs: Tensor) -> Tensor:
    """With the kernel (x·z + 1)², an SVM's Σ βᵢ k(zᵢ, x) is xᵀAx + b·x + const for A = Σ βᵢ zᵢzᵢᵀ and b = 2 Σ βᵢ zᵢ."""
    kernel = Polynomial(2)
    matrix = KernelMatrix(kernel, compare_within(kernel, x))
    problem = SparseRows.from_dense(costs[None].double())
    solution = solve_dual([matrix], problem, [1.0], Limits(tolerance=1e-2))
    vectors = x[solution.coefficients.columns]
    beta = solution.coefficients.values.float()
    quadratic = inner_products(vectors.T * beta, vectors.T)
    linear = 2 * beta @ vectors
    eigenvalues, eigenvectors = torch.linalg.eigh(quadratic)
    main = eigenvalues.abs().topk(len(template.gains)).indices
    filters = torch.cat([linear[None], eigenvectors[:, main].T])
    centred_filters = filters - filters.mean(1, keepdim=True)  # which stands for centring each window
    template.gains = eigenvalues[main]
    template.filters = torch.cat([torch.ones_like(linear)[None], centred_filters]).view_as(template.filters)
    kept = (x @ eigenvectors[:, main]).square() @ template.gains
    # The bias takes over the mean of what the other eigenvectors gave.
    dropped = ((inner_products(x, quadratic) * x).sum(1) - kept).mean()
    template.bias = solution.bias.sum().float() + dropped
    return kept + x @ linear + template.bias
