"""Kernels between vectors: each maps x `[N, D]` and z `[M, D]` to `[N, M]`."""

import math

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import inner_products


def lift_for_distances(x: Tensor, left: bool) -> Tensor:
    """Append two columns, so that one product of a left and a right side gives ‖x‖² − 2x·z + ‖z‖²."""
    norms = x.square().sum(1, keepdim=True)
    ones = torch.ones_like(norms)
    return torch.cat([-2 * x, norms, ones] if left else [x, ones, norms], 1)


def squared_distances(x: Tensor, z: Tensor) -> Tensor:
    """‖x − z‖² for all pairs. Centring on x, a model's own vectors, keeps the digits of far-off data."""
    centre = x.mean(0)
    x, z = x - centre, z - centre
    if x.shape[1] < 1024:
        return inner_products(lift_for_distances(x, True), lift_for_distances(z, False))
    # Long rows cost more to copy than their distances do to go over again.
    halves = torch.linalg.vector_norm(z, 2, 1).square() / -2
    return inner_products(x, z, halves).mul_(-2).add_(torch.linalg.vector_norm(x, 2, 1, True).square())


class Kernel(nn.Module):
    """The base of kernels: k(x, z) = profile(compare(x, z)).

    `compare` is the costly part. `profile` holds the settings that a search varies, so that all of them share one table
    of comparisons. A kernel of your own may override either, or be any module of (x, z).

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> class Squared(kernels.Kernel):
        ...     def profile(self, compared):
        ...         return compared.square()
        >>> Squared()(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[9.]])
    """

    def compare(self, x: Tensor, z: Tensor) -> Tensor:
        return inner_products(x, z)

    def profile(self, compared: Tensor) -> Tensor:
        """Turn comparisons into kernel values. May overwrite its argument."""
        return compared

    def forward(self, x: Tensor, z: Tensor) -> Tensor:
        return self.profile(self.compare(x, z))


class Linear(Kernel):
    """The linear kernel, x·z.

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.Linear()(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[3.]])
    """


class Polynomial(Kernel):
    """The polynomial kernel, (γ x·z + coef0)^degree.

    Args:
        degree: a whole number.
        gamma: γ.
        coef0: the constant, which gives the lower degrees their weight.

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.Polynomial(degree=2)(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[16.]])
    """

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 1.0) -> None:
        super().__init__()
        self.degree = int(degree)
        self.gamma = float(gamma)
        self.coef0 = float(coef0)

    def profile(self, compared: Tensor) -> Tensor:
        return compared.mul_(self.gamma).add_(self.coef0).pow_(self.degree)


class Sigmoid(Kernel):
    """The sigmoid kernel, tanh(γ x·z + coef0), which is not positive definite.

    Args:
        gamma: γ.
        coef0: the constant.

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.Sigmoid(coef0=-2)(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[0.7616]])
    """

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        super().__init__()
        self.gamma, self.coef0 = float(gamma), float(coef0)

    def profile(self, compared: Tensor) -> Tensor:
        return compared.mul_(self.gamma).add_(self.coef0).tanh_()


class DistanceKernel(Kernel):
    """The base of the kernels exp(−γ d(x, z)), where a subclass's `compare` is the distance d.

    Args:
        gamma: γ.

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> class Chebyshev(kernels.DistanceKernel):
        ...     def compare(self, x, z):
        ...         return (x[:, None] - z).abs().amax(2)
        >>> Chebyshev(gamma=0.5)(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[0.3679]])
    """

    def __init__(self, gamma: float = 1.0) -> None:
        super().__init__()
        self.gamma = float(gamma)

    def profile(self, compared: Tensor) -> Tensor:
        # exp2 is several times faster than exp, and the clamp keeps out slow subnormal numbers.
        return compared.mul_(-self.gamma / math.log(2.0)).clamp_(-80.0, 0.0).exp2_()


class RBF(DistanceKernel):
    """The Gaussian kernel, exp(−γ ‖x − z‖²).

    Args:
        gamma: γ. One over the mean squared distance is a good start.

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.RBF(gamma=1 / 8)(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[0.3679]])
    """

    def compare(self, x: Tensor, z: Tensor) -> Tensor:
        return squared_distances(x, z)


class Laplacian(DistanceKernel):
    """The kernel exp(−γ ‖x − z‖₁), which a few wild coordinates disturb less than they do `RBF`.

    Args:
        gamma: γ.

    Shape:
        x `[N, D]` and z `[M, D]` to `[N, M]`.

    Example:
        >>> import torch
        >>> from visrec_torch import kernels
        >>> kernels.Laplacian(gamma=1 / 4)(torch.tensor([[1.0, 2]]), torch.tensor([[3.0, 0]]))
        tensor([[0.3679]])
    """

    def compare(self, x: Tensor, z: Tensor) -> Tensor:
        return torch.cdist(x, z, p=1.0)
