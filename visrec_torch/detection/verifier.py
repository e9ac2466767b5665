"""Robust PCA of moving objects' shape and appearance, which judges boxes that nobody has labelled."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align

from visrec_torch.detection.boxes import log_shapes
from visrec_torch.detection.motion import usual_row
from visrec_torch.features.filters import differences
from visrec_torch.features.images import grey
from visrec_torch.subspace import RobustPCA, fit_pca

ACCEPTED, UNSURE, REJECTED = 1, 0, -1
_PIXELS = 400  # of a patch
_MOST = 1500  # blobs that the models learn from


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
        heights, shapes = sizes[:, 1], log_shapes(boxes)
        usual = heights[usual_row(sizes.prod(1))]
        counts = (heights > usual / 2).float()
        shape = shapes[(((shapes[:, None] - shapes).square() / -0.08).exp() @ counts).argmax()]
        counts *= ((shapes - shape).square() / -0.2).exp()
        design, weights, spread = F.pad(boxes[:, 3:] / usual, [0, 1], value=1.0), counts, 0.1
        for _ in range(12):  # things look larger lower down
            weighted = design.T * weights
            line = torch.linalg.solve(
                weighted @ design + torch.diag(design.new_tensor([0.02, 1e-6])) * weights.sum(), weighted @ heights
            )
            misses = (heights / (design @ line).clamp(min=usual / 4)).log()
            spread = max(0.07, 1.2 * float((weights * misses.abs()).sum() / weights.sum()))
            weights = counts / (1 + (misses / (2 * spread)).square()).square()
        return cls(float(shape.exp()), line / line.new_tensor([usual, 1]), spread)

    def height_at(self, bottoms: Tensor) -> Tensor:
        return (self.line[0] * bottoms + self.line[1]).clamp(min=1)

    def oddness(self, boxes: Tensor) -> Tensor:
        """How many spreads each box is from the height that is usual at its place."""
        return ((boxes[:, 3] - boxes[:, 1]) / self.height_at(boxes[:, 3])).log().abs() / self.spread

    def standard(self, boxes: Tensor) -> Tensor:
        """With the usual shape, by their longer side."""
        sizes = boxes[:, 2:] - boxes[:, :2]
        heights = sizes[:, 1:] if self.aspect < 1 else sizes[:, :1] / self.aspect
        halves, centres = torch.cat([heights * self.aspect, heights], 1) / 2, (boxes[:, :2] + boxes[:, 2:]) / 2
        return torch.cat([centres - halves, centres + halves], 1)

    def patches(self, frame: Tensor, mask: Tensor, boxes: Tensor) -> Tensor:
        """`[2, K, h, w]` from 0 to 255: the motion in and around each box, and the strength of its edges."""
        boxes = self.standard(boxes)
        margins = (boxes[:, 2:] - boxes[:, :2]).mean(1, keepdim=True) * boxes.new_tensor([-0.15, -0.15, 0.15, 0.15])
        ratio = (self.aspect + 0.15 * (1 + self.aspect)) / (1 + 0.15 * (1 + self.aspect))
        size = [round((_PIXELS * share) ** 0.5) + 2 for share in (1 / ratio, ratio)]
        planes = torch.cat([mask * 255, grey(frame[None])])
        shape, light = roi_align(planes[None], [boxes + margins], size, aligned=True).unbind(1)
        edges = torch.hypot(*differences(light)) + 1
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
        oddness = geometry.oddness(boxes) + 3 * (sizes[:, 0] / sizes[:, 1] / geometry.aspect).log().abs()
        rows = oddness.argsort()[: max(len(boxes) // 5, int((oddness < 3).sum()), 8)]
        patches = patches[:, rows[:: -(-len(rows) // _MOST)]]
        model = fit_pca(torch.cat([patches, patches.flip(3)], 1), 5, classes=["shape", "appearance"])[0]
        errors = _errors(model, patches)
        middle = errors.median(1).values
        return cls(
            geometry,
            model,
            torch.stack([middle, 1.48 * (errors - middle[:, None]).abs().median(1).values + 0.05 * middle + 1e-3]),
        )

    def judge(self, boxes: Tensor, patches: Tensor) -> Tensor:
        """ACCEPTED where both models reconstruct a box well, and REJECTED where it is plainly no object."""
        if len(boxes) == 0:
            return boxes.new_zeros(0).long()
        shape, appearance = (_errors(self.model, patches) - self.usual[0, :, None]) / self.usual[1, :, None]
        oddness, silhouette = self.geometry.oddness(boxes), self.model.mean[0]
        # Motion beside an object may be a second one, so only motion that is missing speaks against it.
        filled = (patches[0] * silhouette).sum((1, 2)) / silhouette.square().sum().clamp(min=1)
        accepted = (shape < 2) & (appearance < 2) & (oddness < 2.5) & (filled > 0.7)
        rejected = ((filled < 0.25) & (shape.maximum(appearance) > 0)) | (
            oddness > max(3.5, 0.25 / self.geometry.spread)
        )
        return accepted.long() - (rejected & ~accepted).long()


def _errors(model: RobustPCA, patches: Tensor) -> Tensor:
    """`[2, K]`: the mean residual, with each coefficient held within what the objects have shown."""
    coefficients, limits = model.explain(patches, torch.ones_like(patches))[0], 2 * model.variances.sqrt()[:, None]
    fitted = model.mean[:, None] + (coefficients.clamp(-limits, limits) @ model.basis.flatten(2)).view_as(patches)
    return (patches - fitted).abs().mean((2, 3))
