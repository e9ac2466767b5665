"""Kernels: modules that map two batches of examples, N and M, to `[N, M]`."""

from visrec_torch.kernels.histogram import ChiSquared, Intersection
from visrec_torch.kernels.sets import Kondor, Wallraven
from visrec_torch.kernels.vector import RBF, DistanceKernel, Kernel, Laplacian, Linear, Polynomial, Sigmoid

__all__ = [
    "RBF",
    "ChiSquared",
    "DistanceKernel",
    "Intersection",
    "Kernel",
    "Kondor",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Sigmoid",
    "Wallraven",
]
