"""Trained support vector machines. `Machines` map examples `[N, ...]` to decision values `[P, N]`."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from visrec_torch.classifiers.rules import Rule
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.kernels.vector import RBF, Laplacian, Linear
from visrec_torch.solvers.dual import Solution
from visrec_torch.sparse import SparseRows, sparse_product
from visrec_torch.tensors import hold, inner_products, row_tiles, spans, take, tile_rows


def origin_for(kernel: Callable[[Tensor, Tensor], Tensor], points: Tensor) -> Tensor:
    """Where to centre the points, so that float32 keeps their digits: nowhere if the SVM would change."""
    if type(kernel) in (Linear, RBF, Laplacian):
        return points.mean(0).float()
    return points.new_zeros((), dtype=torch.float32)


def centred(x: Tensor, origin: Tensor, like: Tensor) -> Tensor:
    """`x - origin` in the dtype of `like`, subtracted before any digit is dropped."""
    if like.dtype == torch.float64:
        x = x.double()
    return (x - origin).to(like.dtype)


class LinearMachines(nn.Module):
    """f(x) = weights · (x − origin) + bias, for weights `[P, D]`."""

    weights: Tensor
    bias: Tensor
    origin: Tensor

    def __init__(self, weights: Tensor, bias: Tensor, origin: Tensor) -> None:
        super().__init__()
        hold(self, weights=weights, bias=bias, origin=origin)
        self.width = len(weights)

    def forward(self, x: Tensor) -> Tensor:
        return inner_products(self.weights, centred(x, self.origin, self.weights)).add_(self.bias[:, None])


class KernelMachines(nn.Module):
    """f(x) = Σ coefficient · kernel(vector, x − origin) + bias.

    The machines share their support vectors. Machine p has `coefficients[offsets[p] : offsets[p + 1]]`,
    for the vectors that `columns` names there.
    """

    vectors: Tensor
    origin: Tensor
    offsets: Tensor
    columns: Tensor
    coefficients: Tensor
    bias: Tensor

    def __init__(
        self,
        kernel: nn.Module,
        vectors: Tensor,
        origin: Tensor,
        offsets: Tensor,
        columns: Tensor,
        coefficients: Tensor,
        bias: Tensor,
    ) -> None:
        super().__init__()
        self.kernel = kernel
        hold(self, vectors=vectors, origin=origin, offsets=offsets, columns=columns)
        hold(self, coefficients=coefficients, bias=bias)
        self.width = max(len(vectors), len(bias))

    def forward(self, x: Tensor) -> Tensor:
        values = self.kernel(self.vectors, centred(x, self.origin, self.vectors))
        return sparse_product(self.offsets, self.columns, self.coefficients, values) + self.bias[:, None]


class SVM(nn.Module):
    """Machines and the rule that decides among them: examples `[N, ...]` to scores `[N, classes]`."""

    def __init__(self, machines: LinearMachines | KernelMachines, rule: Rule) -> None:
        super().__init__()
        self.machines, self.rule = machines, rule

    def forward(self, x: Tensor) -> Tensor:
        rows = max(512, tile_rows(x, self.machines.width))
        return torch.cat([self.rule(self.machines(tile)) for tile in row_tiles(x, rows)])


def reduced(solution: Solution, matrix: KernelMatrix, most: int) -> Solution:
    """The nearest machines, in the kernel's feature space, on the `most` weightiest support vectors (Burges 1996)."""
    support, used = solution.coefficients.compact()
    if len(support) <= most:
        return solution
    coefficients = used.to_dense()
    kept = support[coefficients.square().sum(0).topk(most).indices].sort().values
    products = sum(
        matrix.block(kept, support[part]).double() @ coefficients[:, part].T for part in spans(len(support), 1024)
    )
    gram = matrix.block(kept, kept).double()
    gram.diagonal().add_(1e-5)  # two of them may be equal
    dense = coefficients.new_zeros(len(coefficients), len(matrix))
    dense[:, kept] = torch.linalg.solve(gram, products).T
    return replace(solution, coefficients=SparseRows.from_dense(dense))


def build_machines(
    kernel: nn.Module, points: Tensor, origin: Tensor, solution: Solution
) -> LinearMachines | KernelMachines:
    """The machines of one setting's solution. `points` are the training examples, less `origin`."""
    bias = solution.bias.to(solution.dtype)
    if type(kernel) is Linear:
        return LinearMachines(solution.coefficients.to(bias.dtype) @ points.to(bias.dtype), bias, origin)
    support, used = solution.coefficients.to(bias.dtype).compact()
    vectors = take(points, support).to(bias.dtype)
    return KernelMachines(kernel, vectors, origin, used.offsets, used.columns, used.values, bias)
