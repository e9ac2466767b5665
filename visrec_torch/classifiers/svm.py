"""Trained support vector machines. `Machines` map examples `[N, ...]` to decision values `[P, N]`."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import hold, inner_products, row_tiles, spans, take, tile_rows
from visrec_torch.classifiers.rules import Rule
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.kernels.vector import RBF, Laplacian, Linear
from visrec_torch.solvers.dual import Solution
from visrec_torch.sparse import SparseRows, sparse_product

_RIDGE = 1e-3  # beside kernel values of up to 1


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
    """P linear decision functions, f(x) = weights · (x − origin) + bias.

    Args:
        weights: `[P, D]`.
        bias: `[P]`.
        origin: `[D]` or a scalar. Centring keeps the digits of data that lies far from zero.

    Shape:
        `[N, D]` to decision values `[P, N]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> machines = classifiers.LinearMachines(torch.tensor([[2.0]]), torch.ones(1), torch.tensor([10.0]))
        >>> machines(torch.tensor([[13.0]]))
        tensor([[7.]])
    """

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
    """P decision functions on shared support vectors, f(x) = Σ coefficient · kernel(vector, x − origin) + bias.

    Args:
        kernel: a module of two batches of rows.
        vectors: `[M, D]`, the support vectors, less `origin`.
        origin: `[D]` or a scalar.
        offsets, columns, coefficients: a sparse `[P, M]` matrix in CSR form. Machine p has the entries from
            `offsets[p]` to `offsets[p + 1]`.
        bias: `[P]`.

    Shape:
        `[N, D]` to decision values `[P, N]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers, kernels
        >>> one_entry = torch.tensor([0, 1]), torch.tensor([0]), torch.tensor([2.0])
        >>> vectors, origin, bias = torch.zeros(1, 2), torch.zeros(()), torch.ones(1)
        >>> classifiers.KernelMachines(kernels.RBF(), vectors, origin, *one_entry, bias)(vectors)
        tensor([[3.]])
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
    """A trained support vector machine for any number of classes. `SVMLearner` makes one.

    Args:
        machines: the two-class decision functions.
        rule: `OneVsRest`, `OneVsOne` or `Tournament`, which turns their values into class scores.

    Shape:
        `[N, ...]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> machines = classifiers.LinearMachines(torch.tensor([[2.0]]), torch.zeros(1), torch.zeros(()))
        >>> classifiers.SVM(machines, classifiers.OneVsRest(2))(torch.tensor([[3.0]]))
        tensor([[-6.,  6.]])
    """

    def __init__(self, machines: LinearMachines | KernelMachines, rule: Rule) -> None:
        super().__init__()
        self.machines, self.rule = machines, rule

    def forward(self, x: Tensor) -> Tensor:
        rows = max(512, tile_rows(x, self.machines.width))
        return torch.cat([self.rule(self.machines(tile)) for tile in row_tiles(x, rows)])


def reduced(solution: Solution, matrix: KernelMatrix, most: int) -> Solution:
    """Machines on the `most` weightiest support vectors, whose decisions on all the examples are nearest to these."""
    support, used = solution.coefficients.compact()
    if len(support) <= most:
        return solution
    coefficients = used.to_dense()
    kept = support[coefficients.square().sum(0).topk(most).indices].sort().values
    # Least squares, with a ridge in the kernel's own norm. The last unknown is a change of the bias.
    normal = F.pad(_RIDGE * matrix.block(kept, kept).double(), [0, 1, 0, 1])
    normal.diagonal().add_(1e-6)  # two vectors may be equal
    targets = normal.new_zeros(most + 1, len(coefficients))
    for rows in spans(len(matrix), 512):
        basis = F.pad(matrix.block(rows, kept).double(), [0, 1], value=1.0)
        normal.addmm_(basis.T, basis)
        targets.addmm_(basis.T, matrix.block(rows, support).double() @ coefficients.T)
    solved = torch.linalg.solve(normal, targets).T
    refitted = SparseRows.from_dense(solved[:, :-1])
    refitted = replace(refitted, columns=kept[refitted.columns], width=len(matrix))
    return replace(solution, coefficients=refitted, bias=solution.bias + solved[:, -1])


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
