"""Robust PCA of moving objects' shape and appearance, which judges boxes that nobody has labelled."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from visrec_torch.detection.ops import log_aspect_ratios
from visrec_torch.detection.self_training.motion import median_blob
from visrec_torch.features.filters import differences
from visrec_torch.features.images import grey
from visrec_torch.subspace import RobustPCA, fit_pca

ACCEPTED, UNSURE, REJECTED = 1, 0, -1
_PATCH_PIXELS = 400  # enough for a silhouette, and too few for one object's own details
_PATCH_MARGIN = 0.15  # of an object's mean side, so that a patch shows where the object ends
_MAX_BLOBS = 1500  # that the subspaces learn from, which bounds the time
_RANK = 5  # of the subspaces; a larger one would reconstruct other things too
_MAD_TO_SIGMA = 1.48  # for a normal distribution
# A wrong label does more harm than none, so both verdicts are strict, and what lies between is not used.
# Deviations count robust standard deviations. Filling is the share of the mean silhouette that moves.
_ACCEPT_ERROR, _ACCEPT_DEVIATION, _ACCEPT_FILLING = 2, 2.5, 0.7
_REJECT_DEVIATION, _REJECT_FILLING = 3.5, 0.25
_REJECT_LOG_HEIGHT = 0.25  # however steady the heights are, a box within about a quarter of them is never rejected


@dataclass
class Geometry:
    """The usual object's width over its height, and its height where it stands, with the spread of that as a log."""

    aspect: float
    line: Tensor
    spread: float

    @classmethod
    def learn(cls, boxes: Tensor) -> "Geometry":
        """From blobs, many of which are groups or pieces. The commonest shape among the larger ones is the object's."""
        sizes = boxes[:, 2:] - boxes[:, :2]
        heights, shapes = sizes[:, 1], log_aspect_ratios(boxes)
        usual = heights[median_blob(sizes.prod(1))]
        counts = (heights > usual / 2).float()
        # The mode of the log aspect ratios, by a Gaussian kernel with σ = 0.2. Blobs count by their nearness to it.
        shape = shapes[(((shapes[:, None] - shapes).square() / -0.08).exp() @ counts).argmax()]
        counts *= ((shapes - shape).square() / -0.2).exp()
        design = F.pad(boxes[:, 3:] / usual, [0, 1], value=1.0)
        weights = counts
        spread = 0.1
        # Things look larger lower down. The line is a robust fit, by least squares with Geman and McClure's weights.
        for _ in range(12):
            weighted = design.T * weights
            line = torch.linalg.solve(
                weighted @ design + torch.diag(design.new_tensor([0.02, 1e-6])) * weights.sum(), weighted @ heights
            )
            residuals = (heights / (design @ line).clamp(min=usual / 4)).log()
            spread = max(0.07, 1.2 * float((weights * residuals.abs()).sum() / weights.sum()))
            weights = counts / (1 + (residuals / (2 * spread)).square()).square()
        return cls(float(shape.exp()), line / line.new_tensor([usual, 1]), spread)

    def height_at(self, bottoms: Tensor) -> Tensor:
        return (self.line[0] * bottoms + self.line[1]).clamp(min=1)

    def height_deviation(self, boxes: Tensor) -> Tensor:
        """How many standard deviations each box is from the height that is usual at its place."""
        return ((boxes[:, 3] - boxes[:, 1]) / self.height_at(boxes[:, 3])).log().abs() / self.spread

    def with_usual_aspect(self, boxes: Tensor) -> Tensor:
        """With the usual shape, by their longer side."""
        sizes = boxes[:, 2:] - boxes[:, :2]
        heights = sizes[:, 1:] if self.aspect < 1 else sizes[:, :1] / self.aspect
        halves = torch.cat([heights * self.aspect, heights], 1) / 2
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        return torch.cat([centres - halves, centres + halves], 1)

    def patches(self, frame: Tensor, mask: Tensor, boxes: Tensor) -> Tensor:
        """`[2, K, h, w]` from 0 to 255: the motion in and around each box, and the strength of its edges."""
        boxes = self.with_usual_aspect(boxes)
        margins = (boxes[:, 2:] - boxes[:, :2]).mean(1, keepdim=True) * boxes.new_tensor([-1, -1, 1, 1]).mul(
            _PATCH_MARGIN
        )
        ratio = (self.aspect + _PATCH_MARGIN * (1 + self.aspect)) / (1 + _PATCH_MARGIN * (1 + self.aspect))
        size = [round((_PATCH_PIXELS * share) ** 0.5) + 2 for share in (1 / ratio, ratio)]
        planes = torch.cat([mask * 255, grey(frame[None])])
        shape, light = roi_align(planes[None], [boxes + margins], size, aligned=True).unbind(1)
        edges = torch.hypot(*differences(light)) + 1
        # Edges are relative to their mean, which becomes 80, so that light and dark objects look alike.
        return torch.stack(
            [shape[:, 1:-1, 1:-1], (80 * (edges / edges.mean((1, 2), keepdim=True)).sqrt()).clamp(max=255)]
        )


@dataclass
class Verifier:
    """`model` has subspaces of shape and of appearance. `usual` `[2, 2]` is the middle and spread of their errors."""

    geometry: Geometry
    model: RobustPCA
    usual: Tensor

    @classmethod
    def learn(cls, geometry: Geometry, boxes: Tensor, patches: Tensor) -> "Verifier":
        sizes = boxes[:, 2:] - boxes[:, :2]
        deviation = geometry.height_deviation(boxes) + 3 * (sizes[:, 0] / sizes[:, 1] / geometry.aspect).log().abs()
        # The blobs within three deviations of the usual size and shape, or else the nearest fifth.
        rows = deviation.argsort()[: max(len(boxes) // 5, int((deviation < 3).sum()), 8)]
        patches = patches[:, rows[:: math.ceil(len(rows) / _MAX_BLOBS)]]
        model = fit_pca(torch.cat([patches, patches.flip(3)], 1), _RANK, classes=["shape", "appearance"])[0]
        errors = _errors(model, patches)
        middle = errors.median(1).values
        spread = _MAD_TO_SIGMA * (errors - middle[:, None]).abs().median(1).values + 0.05 * middle + 1e-3
        return cls(geometry, model, torch.stack([middle, spread]))

    def verdicts(self, boxes: Tensor, patches: Tensor) -> Tensor:
        """ACCEPTED where both models reconstruct a box well, and REJECTED where it is plainly no object."""
        if len(boxes) == 0:
            return boxes.new_zeros(0).long()
        shape, appearance = (_errors(self.model, patches) - self.usual[0, :, None]) / self.usual[1, :, None]
        deviation = self.geometry.height_deviation(boxes)
        silhouette = self.model.mean[0]
        # Motion beside an object may be a second one, so only motion that is missing speaks against it.
        filled = (patches[0] * silhouette).sum((1, 2)) / silhouette.square().sum().clamp(min=1)
        is_reconstructed = (shape < _ACCEPT_ERROR) & (appearance < _ACCEPT_ERROR)
        accepted = is_reconstructed & (deviation < _ACCEPT_DEVIATION) & (filled > _ACCEPT_FILLING)
        is_still = (filled < _REJECT_FILLING) & (shape.maximum(appearance) > 0)
        rejected = is_still | (deviation > max(_REJECT_DEVIATION, _REJECT_LOG_HEIGHT / self.geometry.spread))
        return accepted.long() - (rejected & ~accepted).long()


def _errors(model: RobustPCA, patches: Tensor) -> Tensor:
    """`[2, K]`: the mean residual, with each coefficient held within what the objects have shown."""
    coefficients = model.explain(patches, torch.ones_like(patches))[0]
    limits = 2 * model.variances.sqrt()[:, None]
    fitted = model.mean[:, None] + (coefficients.clamp(-limits, limits) @ model.basis.flatten(2)).view_as(patches)
    return (patches - fitted).abs().mean((2, 3))
