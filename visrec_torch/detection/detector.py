"""A whole detector, from pixels to boxes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch.detection.boxes import suppress
from visrec_torch.detection.components import Components
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, locate, scales_between, to_input
from visrec_torch.detection.templates import Bank, peaks
from visrec_torch.errors import InputError, check_positive
from visrec_torch.features.images import Images, batches, is_empty
from visrec_torch.tensors import hold


def padding_for(scorer: Bank | Components) -> int:
    """Enough for a window's context, its features' border and an object that is cut off by a cell."""
    sizes = torch.tensor(scorer.windows, device="cpu").flip(1)
    boxes = torch.tensor(scorer.box_list, device="cpu")
    context = torch.cat([boxes[:, :2], sizes - boxes[:, 2:]])
    return 8 * int((context.max().clamp(min=0) / 8).ceil()) + 16


class Detector(nn.Module):
    """Takes a list of uint8 `[3, H, W]` images, or one tensor. Gives each one's `boxes`, `scores` and `labels`.

    Boxes come best first and after suppression, down to a score of `floor`.

    Args:
        thresholds: for each class, the score from which `predict` reports a box.
        min_height, max_height: of the objects to look for, in pixels.
        step: the most that one scale differs from the next.
        overlap: the share of the smaller of two boxes beyond which the worse is dropped.
    """

    classes: list[str]
    thresholds: Tensor
    max_height: float | None
    shapes_follow_content = True

    def __init__(
        self,
        classes: Sequence[str],
        scorer: Bank | Components,
        thresholds: Tensor,
        min_height: float,
        max_height: float | None = None,
        step: float = 1.15,
        overlap: float = 0.6,
        floor: float = -1.25,
    ) -> None:
        super().__init__()
        self.classes, self.scorer, self.pad = list(classes), scorer, padding_for(scorer)
        if not step > 1.005:
            raise InputError(f"The step between scales must be above 1.005, not {step}.")
        self.step, self.overlap, self.floor = float(step), float(overlap), float(floor)
        self.sizes = (scorer.boxes[:, 2:] - scorer.boxes[:, :2]).tolist()
        hold(self, thresholds=thresholds)
        self.search(min_height, max_height)

    @torch.jit.unused
    def search(self, min_height: float, max_height: float | None) -> None:
        """Look for objects of these heights."""
        check_positive(min_height=min_height, max_height=max_height)
        least = min(size[1] for size in self.sizes) / 8
        if min_height < least:
            raise InputError(f"min_height must be at least {least:g}, an eighth of this detector's own height.")
        if max_height is not None and max_height < min_height:
            raise InputError(f"max_height, {max_height:g}, is below min_height, {min_height:g}.")
        self.min_height, self.max_height = float(min_height), None if max_height is None else float(max_height)

    def scales(self, height: int, width: int) -> list[float]:
        """Down to where no template fits. A scale finds heights within half a step, so none lies on a limit."""
        fitting = min([max(size[0] / width, size[1] / height) for size in self.sizes])
        flattest, limit, half = min([size[1] for size in self.sizes]), self.max_height, math.sqrt(self.step)
        largest, smallest = flattest / self.min_height, max(fitting, 0.0 if limit is None else flattest / limit)
        if largest < smallest:
            return torch.jit.annotate(list[float], [])
        if largest < smallest * self.step:
            return [math.sqrt(largest * smallest)]
        return scales_between(largest / half, smallest * (1.0 if smallest == fitting else half), self.step)

    def boxes_in(self, pyramid: Pyramid, scores: Tensor) -> dict[str, Tensor]:
        """From one image's scores `[templates, rows, columns]`."""
        templates, rows, columns = peaks(scores, self.floor).unbind(1)
        levels, corners = locate(pyramid, self.scorer.stride, rows, columns)
        boxes = to_input(pyramid, levels, corners, self.scorer.boxes[templates])
        heights, limit = boxes[:, 3] - boxes[:, 1], self.max_height
        wanted = (heights > self.min_height / 1.05) & (heights < (float("inf") if limit is None else limit * 1.05))
        values = scores[templates, rows, columns].masked_fill(~wanted, self.floor)
        # Suppression compares all pairs, so it takes the best few hundred, or more in a large image.
        values, order = values.sort(descending=True, stable=True)
        count = min(int((values > self.floor).sum()), min(5000, 300 + scores[0].numel() // 200))
        values, order = values[:count], order[:count]
        labels = self.scorer.labels[templates[order]]
        kept, boxes = suppress(
            boxes[order].clamp(min=0.0).minimum(pyramid.size.tile([2])), values, labels, self.overlap
        )
        return {"boxes": boxes, "scores": values[kept], "labels": labels[kept]}

    def forward(self, images: Images) -> list[dict[str, Tensor]]:
        found: list[dict[str, Tensor]] = []
        if is_empty(images):
            return found
        for batch in batches(images, 150_000):
            scales = self.scales(batch.shape[2], batch.shape[3])
            if len(scales) == 0:
                for _ in range(batch.shape[0]):
                    nothing = self.thresholds.new_zeros(0)
                    found.append({"boxes": nothing.view(0, 4), "scores": nothing, "labels": nothing.long()})
                continue
            pyramid = build_pyramid(batch, scales, self.pad)
            for scores in self.scorer(pyramid).unbind():
                found.append(self.boxes_in(pyramid, scores))
        return found
