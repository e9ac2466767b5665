"""A detector of rigid windows, from pixels to boxes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from visrec_torch.detection.boxes import best_of_groups, clipped
from visrec_torch.detection.components import Components
from visrec_torch.detection.finder import BoxFinder, HeightRange
from visrec_torch.detection.peaks import peak_offsets, peaks
from visrec_torch.detection.pyramid import build_pyramid, locate, scales_between, to_input
from visrec_torch.detection.templates import Bank
from visrec_torch.errors import InputError


def padding_for(scorer: Bank | Components) -> int:
    """Enough for a window's context, its features' border and an object that is cut off by a cell."""
    sizes = torch.tensor(scorer.windows, device="cpu").flip(1)
    boxes = torch.tensor(scorer.box_list, device="cpu")
    context = torch.cat([boxes[:, :2], sizes - boxes[:, 2:]])
    return 8 * int((context.max().clamp(min=0) / 8).ceil()) + 16


class Detector(BoxFinder):
    """Rigid windows on a pyramid whose scales differ by at most `step`.

    To `refine` is to place each box between the strides, by the scores of its neighbours.
    """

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
        refine: bool = False,
        overlap_measure: str = "smaller",
        longest: int = 0,
        trained_side: int = 0,
    ) -> None:
        super().__init__(classes, thresholds, overlap, floor, overlap_measure, longest, trained_side)
        self.scorer, self.pad, self.refine = scorer, padding_for(scorer), refine
        if not step > 1.005:
            raise InputError(f"The step between scales must be above 1.005, not {step}.")
        self.step, self.sizes = float(step), (scorer.boxes[:, 2:] - scorer.boxes[:, :2]).tolist()
        self.default_min_height = self.own_height = min(size[1] for size in self.sizes)
        self.search(min_height, max_height)

    def scales(self, height: int, width: int, heights: HeightRange) -> list[float]:
        """Down to where no template fits. A scale finds heights within half a step, so none lies on a limit."""
        fitting = min([max(size[0] / width, size[1] / height) for size in self.sizes])
        largest = self.own_height / heights.least if heights.least > 0 else 1.0
        smallest, half = max(fitting, self.own_height / heights.most), math.sqrt(self.step)
        if largest < smallest:
            return torch.jit.annotate(list[float], [])
        if largest < smallest * self.step:
            return [math.sqrt(largest * smallest)]
        return scales_between(largest / half, smallest * (1.0 if smallest == fitting else half), self.step)

    def propose(self, batch: Tensor, heights: HeightRange) -> dict[str, Tensor]:
        scales = self.scales(batch.shape[2], batch.shape[3], heights)
        if len(scales) == 0:
            return self.nothing()
        pyramid = build_pyramid(batch, scales, self.pad)
        maps = self.scorer(pyramid)
        planes, count = maps.flatten(0, 1), maps.shape[1]
        plane, rows, columns = peaks(planes, self.floor).unbind(1)
        levels, corners = locate(pyramid, self.scorer.stride, rows, columns)
        if self.refine:
            corners = corners + self.scorer.stride * peak_offsets(planes, plane, rows, columns)
        boxes, scores = (
            to_input(pyramid, levels, corners, self.scorer.boxes[plane % count]),
            planes[plane, rows, columns],
        )
        images, labels = plane // count, self.scorer.labels[plane % count]
        kept, groups = self.wanted(boxes, scores, heights), images * len(self.classes) + labels
        # Each class has its own allowance, so that a common one cannot crowd out a rare one.
        kept = kept[best_of_groups(scores[kept], groups[kept], 300 + planes[0].numel() // 200)]
        boxes = clipped(boxes[kept], pyramid.size)
        return {"boxes": boxes, "scores": scores[kept], "labels": labels[kept], "images": images[kept]}
