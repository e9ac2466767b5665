"""A whole detector, from pixels to boxes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch.detection.boxes import clipped, suppress
from visrec_torch.detection.components import Components
from visrec_torch.detection.pyramid import build_pyramid, locate, scales_between, to_input
from visrec_torch.detection.templates import Bank, peak_offsets, peaks
from visrec_torch.errors import InputError, check_positive
from visrec_torch.features.images import Images, batches, by_size, is_empty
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
        self.most = 5000  # candidates in an image, since suppression compares all pairs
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

    def wanted(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """The rows of the boxes that are above the floor, and of a height that is searched for."""
        heights, least, limit = boxes[:, 3] - boxes[:, 1], self.min_height, self.max_height
        wanted = (scores > self.floor) & (heights > (0.0 if least is None else least / 1.05))
        wanted &= (heights < (float("inf") if limit is None else limit * 1.05)) & (boxes[:, 2] > boxes[:, 0])
        return wanted.nonzero()[:, 0]

    def nothing(self) -> dict[str, Tensor]:
        none = self.thresholds.new_zeros(0)
        return {"boxes": none.view(0, 4), "scores": none, "labels": none.long(), "images": none.long()}

    def detect(self, batch: Tensor) -> dict[str, Tensor]:
        """The detections of all the images in one table, `ranked` by its column `images`."""
        raise NotImplementedError

    def forward(self, images: Images) -> list[dict[str, Tensor]]:
        if is_empty(images):
            return torch.jit.annotate(list[dict[str, Tensor]], [])
        found: list[dict[str, Tensor]] = []
        grouped, places = by_size(images)
        for batch in batches(grouped, 150_000):
            table = self.detect(batch)
            starts = torch.searchsorted(table.pop("images"), torch.arange(len(batch) + 1, device=batch.device))
            counts: list[int] = starts.diff().tolist()
            columns = {key: value.split(counts) for key, value in table.items()}
            found += [{key: parts[image] for key, parts in columns.items()} for image in range(len(batch))]
        return [found[place] for place in places]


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

    def detect(self, batch: Tensor) -> dict[str, Tensor]:
        scales = self.scales(batch.shape[2], batch.shape[3])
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
        wanted = self.wanted(boxes, scores)
        scores, images, labels = scores[wanted], plane[wanted] // count, self.scorer.labels[plane[wanted] % count]
        most = min(self.most, 300 + planes[0].numel() // 200)
        kept, boxes = suppress(clipped(boxes[wanted], pyramid.size), scores, labels, images, self.overlap, most)
        return {"boxes": boxes, "scores": scores[kept], "labels": labels[kept], "images": images[kept]}
