"""Part filters on a few mixtures of HOG's channels, which choose the windows that are worth scoring in full."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.features import HOG

_RANK = 12


@cache
def _usual_cells() -> Tensor:
    """A Cholesky factor of the second moments of HOG cells, from noise that is as smooth as a photograph."""
    generator, side = torch.Generator().manual_seed(0), 128
    octaves = [torch.randn(1, 1, side >> k, side >> k, generator=generator, device="cpu") * 2**k for k in range(5)]
    picture = torch.stack([F.interpolate(octave, side, mode="bilinear") for octave in octaves]).sum(0)
    cells = F.pad(HOG(4)(picture)[0].flatten(1).T, [0, 1], value=1.0).double()
    return torch.linalg.cholesky(cells.T @ cells / len(cells) + 1e-5 * torch.eye(32, device="cpu"))


def low_rank(filters: Tensor) -> tuple[Tensor, Tensor]:
    """A basis `[32, 12]`, and the filters `[..., 12]` on it that respond most nearly as `filters` `[..., 32]` do."""
    usual = _usual_cells().to(filters.device)
    whitened = filters.double() @ usual
    rows = whitened.reshape(-1, 32)
    axes = torch.linalg.eigh(rows.T @ rows).eigenvectors.flip(1)[:, :_RANK]  # the most telling first
    return torch.linalg.solve_triangular(usual.T, axes, upper=True).float(), (whitened @ axes).float()
