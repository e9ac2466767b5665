"""Kernels: modules that map two batches of examples, N and M, to `[N, M]`."""

from visrec_torch.kernels.vector import RBF, DistanceKernel, Kernel, Laplacian, Linear, Polynomial, Sigmoid

__all__ = ["RBF", "DistanceKernel", "Kernel", "Laplacian", "Linear", "Polynomial", "Sigmoid"]
