"""Subspaces of images, with coefficients that ignore what is covered."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from visrec_torch._utils.tensors import hold, row_tiles, tile_rows
from visrec_torch.features.images import Images, batches, grey, is_empty
from visrec_torch.features.resizing import resize
from visrec_torch.predictor import Predictor
from visrec_torch.subspace.steps import inlier_chances, weighted_fit


def grey_thumbnails(images: Images, height: int, width: int) -> Tensor:
    """Float `[N, height, width]`."""
    return torch.cat([resize(grey(batch)[:, None], height, width)[:, 0] for batch in batches(images)])


class RobustPCA(Predictor):
    """A subspace of grey H × W images for each of S classes, with coefficients that ignore outlying pixels.

    `fit_pca` makes one. Each argument is also an attribute.

    Args:
        classes: a name for each subspace.
        mean: `[S, H, W]`, the mean image, in greys from 0 to 255.
        basis: `[S, K, H, W]`, orthonormal eigenimages, the strongest first.
        variances: `[S, K]`, of the coefficients.
        spread: `[S, H, W]`, the usual size of a residual at each place.

    Shape:
        uint8 images of any sizes to a dict: `scores` `[N, S]` and, by the subspace that suits each image best,
        `coefficients` `[N, K]`, `reconstructions` `[N, H, W]` and the chances of `outliers` `[N, H, W]`.

    Example:
        >>> import torch
        >>> from visrec_torch import subspace
        >>> model, _ = subspace.fit_pca(255 * torch.rand(20, 16, 16), rank=2)
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> model(images)["reconstructions"].shape
        torch.Size([2, 16, 16])
    """

    classes: list[str]
    mean: Tensor
    basis: Tensor
    variances: Tensor
    spread: Tensor

    def __init__(self, classes: Sequence[str], mean: Tensor, basis: Tensor, variances: Tensor, spread: Tensor) -> None:
        super().__init__()
        self.classes = list(classes)
        hold(self, mean=mean, basis=basis, variances=variances, spread=spread)

    def project(self, pixels: Tensor) -> Tensor:
        """The plain projections of `[S, N, H, W]`, each on its own subspace."""
        basis, mean = self.basis.flatten(2), self.mean[:, None]
        return mean + ((pixels - mean).flatten(2) @ basis.mT @ basis).view_as(pixels)

    def explain(self, pixels: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Robust coefficients `[S, N, K]` of `[S, N, H, W]`, the reconstructions, and the chances of inliers."""
        basis = self.basis.flatten(2)
        mean = self.mean[:, None]
        spread = self.spread[:, None]
        unexplained = (self.variances[..., None, None] * self.basis.square()).sum(1, keepdim=True)
        centred, ridge = (pixels - mean) * known, 1 / (self.variances + 1e-3)
        fitted, chances, coefficients = torch.zeros_like(centred), known, ridge
        for slack in [1.0, 0.4, 0.15, 0.05, 0.02, 0.0, 0.0]:  # the tolerance narrows as the fit improves
            tolerance = (spread.square() + slack * unexplained).sqrt()
            chances = inlier_chances(pixels, mean + fitted, tolerance, known, chances)
            coefficients = weighted_fit(
                (chances / (spread * spread.mean([2, 3], keepdim=True))).flatten(2), centred.flatten(2), basis.mT, ridge
            )
            fitted = (coefficients @ basis).view_as(centred)
        return coefficients, mean + fitted, chances

    def _best(self, pixels: Tensor, known: Tensor) -> list[Tensor]:
        shape = [len(self.classes), -1, -1, -1]
        coefficients, fitted, chances = self.explain(pixels.expand(shape), known.expand(shape))
        misfit = ((pixels - fitted).abs() / 10).log1p()
        scores = -((misfit * known).sum([2, 3]) / known.sum([1, 2]).clamp(min=1.0)).T
        labels = scores.argmax(1)
        rows = torch.arange(pixels.shape[0], device=pixels.device)
        return [scores, coefficients[labels, rows], fitted[labels, rows], (1 - chances[labels, rows]) * known]

    def class_scores(self, inputs: Any) -> Tensor:
        return self(inputs)["scores"]

    def forward(self, images: Images, mask: Tensor | None = None) -> dict[str, Tensor]:
        """Explain uint8 images of any sizes, each by the subspace that suits it best.

        `mask`, `[N, h, w]` of any one size, is true where a pixel is known. The result has `scores` `[N, S]`,
        `coefficients` `[N, K]`, and `[N, H, W]` of `reconstructions` and of the chances of `outliers`.
        """
        height, width = self.mean.shape[1], self.mean.shape[2]
        if is_empty(images):
            raise ValueError("Robust PCA needs at least one image.")
        pixels = grey_thumbnails(images, height, width)
        known = torch.ones_like(pixels)
        if mask is not None:
            if mask.dim() != 3 or mask.shape[0] != pixels.shape[0]:
                raise ValueError("A mask is [N, height, width], and true where a pixel is known.")
            known = (resize((mask == 0).float()[:, None], height, width)[:, 0] == 0).float()
        rows = tile_rows(pixels, 2 * self.mean.numel())
        known_tiles = row_tiles(known, rows)
        tiles = [self._best(tile, known_tiles[number]) for number, tile in enumerate(row_tiles(pixels, rows))]
        names = ["scores", "coefficients", "reconstructions", "outliers"]
        return {names[number]: torch.cat([tile[number] for tile in tiles]) for number in range(4)}
