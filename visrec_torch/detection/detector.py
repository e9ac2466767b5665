"""A whole detector, from pixels to boxes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch.detection.boxes import clipped, suppress
from visrec_torch.detection.components import Components
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, locate, scales_between, to_input
from visrec_torch.detection.templates import Bank, peak_offsets, peaks
from visrec_torch.errors import InputError, check_positive
from visrec_torch.features.images import Images, batches, is_empty
from visrec_torch.tensors import hold


def padding_for(scorer: Bank | Components) -> int:
    """Enough for a window's context, its features' border and an object that is cut off by a cell."""
    sizes = torch.tensor(scorer.windows, device="cpu").flip(1)
    boxes = torch.tensor(scorer.box_list, device="cpu")
    context = torch.cat([boxes[:, :2], sizes - boxes[:, 2:]])
    return 8 * int((context.max().clamp(min=0) / 8).ceil()) + 16


class BoxFinder(nn.Module):
    """Takes a list of uint8 `[3, H, W]` images, or one tensor. Gives each one's `boxes`, `scores` and `labels`.

    Boxes come best first and after suppression, down to a score of `floor`.

    Args:
        thresholds: for each class, the score from which `predict` reports a box.
        overlap: the share of the smaller of two boxes beyond which the worse is dropped.
    """

    classes: list[str]
    thresholds: Tensor
    min_height: float | None
    max_height: float | None
    shapes_follow_content = True

    def __init__(self, classes: Sequence[str], thresholds: Tensor, overlap: float, floor: float) -> None:
        super().__init__()
        self.classes, self.overlap, self.floor = list(classes), float(overlap), float(floor)
        self.own_height = 0.0  # of its flattest window
        hold(self, thresholds=thresholds)

    @torch.jit.unused
    def search(self, min_height: float | None, max_height: float | None) -> None:
        """Look for objects of these heights, in pixels."""
        check_positive(min_height=min_height, max_height=max_height)
        if min_height is not None and min_height < (least := self.own_height / 8):
            raise InputError(f"min_height must be at least {least:g}, an eighth of this detector's own height.")
        if min_height is not None and max_height is not None and max_height < min_height:
            raise InputError(f"max_height, {max_height:g}, is below min_height, {min_height:g}.")
        self.min_height, self.max_height = (None if h is None else float(h) for h in (min_height, max_height))

    def shortlist(self, boxes: Tensor, scores: Tensor, most: int) -> Tensor:
        """The rows of the best boxes that have a wanted height. Suppression compares all pairs, so they are few."""
        heights, least, limit = boxes[:, 3] - boxes[:, 1], self.min_height, self.max_height
        wanted = (scores > self.floor) & (heights > (0.0 if least is None else least / 1.05))
        wanted &= heights < (float("inf") if limit is None else limit * 1.05)
        order = scores.masked_fill(~wanted, -float("inf")).argsort(descending=True, stable=True)
        return order[: min(int(wanted.sum()), min(5000, most))]

    def nothing(self) -> dict[str, Tensor]:
        none = self.thresholds.new_zeros(0)
        return {"boxes": none.view(0, 4), "scores": none, "labels": none.long()}

    def detect(self, batch: Tensor) -> list[dict[str, Tensor]]:
        raise NotImplementedError

    def forward(self, images: Images) -> list[dict[str, Tensor]]:
        found: list[dict[str, Tensor]] = []
        if not is_empty(images):
            for batch in batches(images, 150_000):
                found += self.detect(batch)
        return found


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
    ) -> None:
        super().__init__(classes, thresholds, overlap, floor)
        self.scorer, self.pad, self.refine = scorer, padding_for(scorer), refine
        if not step > 1.005:
            raise InputError(f"The step between scales must be above 1.005, not {step}.")
        self.step, self.sizes = float(step), (scorer.boxes[:, 2:] - scorer.boxes[:, :2]).tolist()
        self.own_height = min(size[1] for size in self.sizes)
        self.search(min_height, max_height)

    def scales(self, height: int, width: int) -> list[float]:
        """Down to where no template fits. A scale finds heights within half a step, so none lies on a limit."""
        fitting = min([max(size[0] / width, size[1] / height) for size in self.sizes])
        least, limit, half = self.min_height, self.max_height, math.sqrt(self.step)
        largest = 1.0 if least is None else self.own_height / least
        smallest = max(fitting, 0.0 if limit is None else self.own_height / limit)
        if largest < smallest:
            return torch.jit.annotate(list[float], [])
        if largest < smallest * self.step:
            return [math.sqrt(largest * smallest)]
        return scales_between(largest / half, smallest * (1.0 if smallest == fitting else half), self.step)

    def boxes_in(self, pyramid: Pyramid, scores: Tensor) -> dict[str, Tensor]:
        """From one image's scores `[templates, rows, columns]`."""
        templates, rows, columns = peaks(scores, self.floor).unbind(1)
        levels, corners = locate(pyramid, self.scorer.stride, rows, columns)
        if self.refine:
            corners = corners + self.scorer.stride * peak_offsets(scores, templates, rows, columns)
        boxes = to_input(pyramid, levels, corners, self.scorer.boxes[templates])
        values = scores[templates, rows, columns]
        order = self.shortlist(boxes, values, 300 + scores[0].numel() // 200)
        values, labels = values[order], self.scorer.labels[templates[order]]
        kept, boxes = suppress(clipped(boxes[order], pyramid.size), values, labels, self.overlap)
        return {"boxes": boxes, "scores": values[kept], "labels": labels[kept]}

    def detect(self, batch: Tensor) -> list[dict[str, Tensor]]:
        scales = self.scales(batch.shape[2], batch.shape[3])
        if len(scales) == 0:
            return [self.nothing() for _ in range(batch.shape[0])]
        pyramid = build_pyramid(batch, scales, self.pad)
        return [self.boxes_in(pyramid, scores) for scores in self.scorer(pyramid).unbind()]
