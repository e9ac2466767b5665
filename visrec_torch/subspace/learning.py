"""PCA by EM with missing pixels, and outliers that become missing (Skočaj, Bischof and Leonardis 2002)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.errors import InputError
from visrec_torch.subspace.model import RobustPCA
from visrec_torch.subspace.steps import inlier_chances, weighted_fit


def fit_pca(
    pixels: Tensor, rank: int, mask: Tensor | None = None, robust: bool = True, classes: Sequence[str] | None = None
) -> tuple[RobustPCA, Tensor]:
    """Learn subspaces of grey images with missing or outlying pixels.

    Args:
        pixels: `[N, H, W]` from 0 to 255, or `[S, N, H, W]` for S sets at once, each of which gets its own subspace.
        rank: the number of eigenimages, under N.
        mask: of the same shape as `pixels`, and true where a pixel is known.
        robust: also leave out the pixels that the other images contradict.
        classes: a name for each set. The default is their numbers.

    Returns:
        A `RobustPCA`, and how far each pixel counted, from 0 to 1, in the shape of `pixels`.

    Example:
        >>> import torch
        >>> from visrec_torch import subspace
        >>> model, weights = subspace.fit_pca(255 * torch.rand(3, 20, 16, 16), rank=2)
        >>> model.mean.shape, model.basis.shape
        (torch.Size([3, 16, 16]), torch.Size([3, 2, 16, 16]))
    """
    if pixels.ndim not in (3, 4) or (mask is not None and mask.shape != pixels.shape):
        raise InputError("PCA takes grey images [N, H, W] or [S, N, H, W], and a mask of the same shape.")
    shape = pixels.shape
    known = torch.ones_like(pixels, dtype=torch.bool) if mask is None else mask.bool()
    images, known = (t.float().reshape(-1, *shape[-3:]) for t in (pixels.where(known, 0), known))
    if not images.isfinite().all():
        raise InputError("The pixels hold NaN or an infinite value. Mark those as unknown in the mask.")
    if not (isinstance(rank, int) and 1 <= rank < min(shape[-3], shape[-2] * shape[-1])):
        raise InputError(f"The rank must be a whole number from 1 to less than the {shape[-3]} images, not {rank}.")

    x, weights = images.flatten(2), known.flatten(2)
    centre = x.where(weights > 0, torch.nan).nanmedian(1, keepdim=True).values.nan_to_num(128.0)
    x = (x - centre) * weights
    if robust:
        # A turning object has detail that no small subspace holds, so a doubtful pixel is an inlier. Where a bolder
        # start leaves far smaller residuals, as before a fixed camera, the subspace does hold the scene.
        starts = [_learn(x, centre, known, rank, boldness) for boldness in (1.0, 2.5)]
        cautious, bold = (_spread(x - start[0], start[1], known.shape[2:]).mean((1, 2, 3)) for start in starts)
        better = ((bold < 0.3 * cautious) & (starts[1][1].sum((1, 2)) > 0.6 * weights.sum((1, 2))))[:, None, None]
        fitted, weights = (second.where(better, first) for first, second in zip(*starts, strict=True))
    else:
        fitted = x if mask is None else _learn(x, centre, known, rank, None)[0]
    mean, coefficients, basis = _principal(fitted, rank)
    spread = _spread(x - mean - coefficients @ basis, weights, known.shape[2:])[:, 0]
    variances = coefficients.square().sum(1) / known.flatten(2).any(2).sum(1, keepdim=True).clamp(min=1)
    names = [str(number) for number in range(len(x))] if classes is None else classes
    model = RobustPCA(names, (centre + mean).view_as(spread), basis.unflatten(2, shape[-2:]), variances, spread)
    return model, weights.view(shape)


def _learn(x: Tensor, centre: Tensor, known: Tensor, rank: int, boldness: float | None) -> tuple[Tensor, Tensor]:
    """The fit to `x` `[S, N, D]`, and each pixel's weight. Without a `boldness`, every known pixel is an inlier."""
    fitted, weights = torch.zeros_like(x), known.flatten(2)
    # The rank grows from nothing, so that outliers are found before the subspace can take them in.
    for step in range(rank + 4):
        for _ in range(2 if boldness else 0):
            spread = _spread(x - fitted, weights, known.shape[2:]) / (boldness if boldness and step <= rank else 1)
            pixels, expected, before = (flat.view_as(known) for flat in (centre + x, centre + fitted, weights))
            weights = inlier_chances(pixels, expected, spread, known, before).flatten(2)
        mean, coefficients, basis = _principal(fitted.lerp(x, weights), min(step, rank))
        for _ in range(2):
            mean, coefficients, basis = _em_step(x, weights, mean, coefficients, basis)
        fitted = mean + coefficients @ basis
    return fitted, weights


def _principal(x: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """Plain PCA: the mean `[S, 1, D]`, coefficients `[S, N, K]` and an orthonormal basis `[S, K, D]`."""
    mean = x.mean(1, keepdim=True)
    centred, wide = x - mean, x.shape[1] <= x.shape[2]
    axes = torch.linalg.eigh((centred @ centred.mT if wide else centred.mT @ centred).double()).eigenvectors
    axes = axes.flip(2)[..., :rank].float()
    basis = torch.linalg.qr(centred.mT @ axes).Q.mT if wide else axes.mT
    return mean, centred @ basis.mT, basis


def _em_step(
    x: Tensor, weights: Tensor, mean: Tensor, coefficients: Tensor, basis: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Coefficients for the basis, then the mean and basis for those. Priors steady what few known pixels decide."""
    noise = (weights * (x - mean - coefficients @ basis).square()).sum((1, 2)) / weights.sum((1, 2)).clamp(min=1)
    noise = noise[:, None] + 1e-3
    if basis.shape[1]:
        coefficients = weighted_fit(weights, x - mean, basis.mT, noise / (coefficients.square().mean(1) + 1e-3))
    ridge = F.pad(noise / basis.square().mean(2).clamp(min=1e-9), [1, 0], value=1e-2)
    both = weighted_fit(weights.mT, x.mT, F.pad(coefficients, [1, 0], value=1.0), ridge).mT
    return both[:, :1], coefficients, both[:, 1:]


def _spread(residuals: Tensor, weights: Tensor, shape: torch.Size) -> Tensor:
    """`[S, 1, H, W]`: the scale of the inliers' residuals at each place, across the training set."""
    sums = torch.stack([(weights * residuals.abs()).sum(1), weights.sum(1)], 1).unflatten(2, shape)
    sums = F.avg_pool2d(sums, 3, 1, 1) + 1e-3 * sums.mean((2, 3), keepdim=True)
    return 1.15 * sums[:, :1] / sums[:, 1:].clamp(min=1e-9) + 0.7  # never below the noise of whole greys
