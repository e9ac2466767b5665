"""The steps that learning and inference share. Pixels are `[S, N, H, W]`: N images for each of S subspaces."""

import torch
from torch import Tensor


def weighted_fit(weights: Tensor, targets: Tensor, design: Tensor, ridge: Tensor) -> Tensor:
    """Least squares `[S, A, K]` of each row of `targets` `[S, A, B]` on `design` `[S, B, K]`, with its own weights."""
    rank = design.shape[2]
    gram = (weights @ (design[..., None] * design[:, :, None]).flatten(2)).unflatten(2, [rank, rank])
    moments = ((weights * targets) @ design)[..., None]
    return torch.linalg.solve_ex(gram + torch.diag_embed(ridge)[:, None], moments)[0].squeeze(-1)


def _smoothing(size: int, sigma: float, like: Tensor) -> Tensor:
    places = torch.arange(size, device=like.device)
    weights = ((places[:, None] - places).square() / (-2 * sigma * sigma)).exp()
    return weights / weights.sum(1, keepdim=True)


def _outlier_density(pixels: Tensor, outliers: Tensor) -> Tensor:
    """Of each pixel's grey among its image's outliers. What covers an image often has few greys, but may have any."""
    levels = pixels.round().clamp(0, 255).long().flatten(2)
    outliers = outliers.flatten(2)
    counts = outliers.new_zeros(levels.shape[0], levels.shape[1], 256).scatter_add(2, levels, outliers)
    counts = counts + 0.001 * levels.shape[2] / 256
    return (counts / counts.sum(2, keepdim=True)).gather(2, levels).view_as(pixels)


def inlier_chances(pixels: Tensor, fitted: Tensor, spread: Tensor, known: Tensor, before: Tensor) -> Tensor:
    """How likely each pixel is to be an inlier, given the usual `spread` of the residuals at its place.

    An outlier's neighbours are mostly outliers too. That tells an occluder from fine detail which the subspace
    cannot hold, and finds the pixels where an occluder happens to match. `before` is the last such estimate.
    """
    residuals = pixels - fitted
    height = pixels.shape[2]
    width = pixels.shape[3]
    # The log odds of an outlier, against an inlier whose residual has Student's t with two degrees of freedom.
    odds = 2.6 * spread * _outlier_density(pixels, known - before)
    evidence = (1.5 * ((residuals / spread).square() / 2).log1p() + odds.log()) * known
    sigma = (height * width) ** 0.5 / 32
    around = _smoothing(height, sigma, spread) @ evidence.clamp(-3.0, 3.0) @ _smoothing(width, sigma, spread).T
    # A small outlier has no such support, and must stand far out from the residuals of the whole image.
    far = residuals / (7.5 * spread.mean([2, 3], keepdim=True))
    return (6 - 0.5 * evidence - 3 * around).sigmoid() * known / (1 + far.square().square())
