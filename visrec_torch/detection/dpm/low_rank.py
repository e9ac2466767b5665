"""Low-rank part filters, whose estimates choose the windows that are worth scoring exactly."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.features import HOG

_HOG_CHANNELS = 32  # with the constant
_HOG_RANK = 12  # Felzenszwalb et al. (2010) found that 11 eigenvectors hold nearly all of HOG


@cache
def _hog_moments() -> Tensor:
    """A Cholesky factor of the second moments of HOG cells, from noise that is as smooth as a photograph."""
    generator, side = torch.Generator().manual_seed(0), 128
    octaves = [torch.randn(1, 1, side >> k, side >> k, generator=generator, device="cpu") * 2**k for k in range(5)]
    picture = torch.stack([F.interpolate(octave, side, mode="bilinear") for octave in octaves]).sum(0)
    cells = F.pad(HOG(4)(picture)[0].flatten(1).T, [0, 1], value=1.0).double()
    return torch.linalg.cholesky(cells.T @ cells / len(cells) + 1e-5 * torch.eye(_HOG_CHANNELS, device="cpu"))


def low_rank(filters: Tensor) -> tuple[Tensor, Tensor]:
    """A basis `[C, rank]`, and the filters `[..., rank]` on it that respond most nearly as `filters` `[..., C]` do.

    The most telling axes come first. Nothing is known of the cells of other features than HOG, so those keep all.
    """
    channels = filters.shape[-1]
    if channels == _HOG_CHANNELS:
        moments, rank = _hog_moments().to(filters.device), _HOG_RANK
    else:
        moments = torch.eye(channels, dtype=torch.float64, device=filters.device)
        rank = channels
    whitened = filters.double() @ moments
    rows = whitened.reshape(-1, channels)
    axes = torch.linalg.eigh(rows.T @ rows).eigenvectors.flip(1)[:, :rank]
    return torch.linalg.solve_triangular(moments.T, axes, upper=True).float(), (whitened @ axes).float()
