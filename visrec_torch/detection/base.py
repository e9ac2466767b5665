"""What every detector shares: its settings, the sizes that it searches, NMS and the form of its answer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from visrec_torch._utils.tensors import hold
from visrec_torch.detection.ops import batched_nms, sort_by_group
from visrec_torch.errors import InputError, check_positive
from visrec_torch.features.images import Images, batches, by_size, is_empty
from visrec_torch.features.resizing import resize
from visrec_torch.predictions import Detections, Result
from visrec_torch.predictor import Predictor

USUAL_SIDE = 800  # pixels: about the largest photos of the papers' data sets, on which the methods were tuned
OVERLAP_MEASURES = ("smaller", "union")


class HeightRange(NamedTuple):
    """The objects to look for in one image, in its pixels."""

    least: float  # 0 leaves it to the model
    most: float
    frame_share: float  # the image's size over that of the large photos that trained the model, or 1


def frame_scale(side: int, trained_side: int) -> float:
    """How many times its height in the training photos an object is taken to have, in an image this long."""
    return side / trained_side if trained_side > USUAL_SIDE else max(1.0, side / USUAL_SIDE)


class BaseDetector(Predictor):
    """What every detector shares: the sizes that it searches, NMS, and the form of its answer.

    A subclass sets `template_height`, calls `set_heights`, and gives candidates from `propose`.

    Args:
        classes: their names.
        thresholds: `[classes]`, the score from which `predict` reports a box.
        overlap: NMS drops a box that overlaps a better one of its class by more than this.
        floor: the least score of a box that the module returns.
        overlap_measure: the intersection over the "smaller" box's area, or over the "union".
        longest: a longer image is shrunk to this many pixels before it is searched. 0 keeps every image whole.
        trained_side: the longest side of the training photos where they were large, or 0. In a smaller image, objects
            are then sought at the same share of the frame.

    Shape:
        A list of uint8 `[3, H, W]` of any sizes, or one `[N, 3, H, W]` tensor, to a dict for each image, best first and
        after NMS: `boxes` `[K, 4]` as x1, y1, x2, y2 in input pixels from the image's corner, `scores` `[K]`, and
        `labels` `[K]`, which index `classes`.

    Example:
        >>> import torch, visrec_torch
        >>> from visrec_torch import detection
        >>> detector = visrec_torch.load("car")
        >>> isinstance(detector, detection.BaseDetector), sorted(detector([torch.zeros(3, 9, 9, dtype=torch.uint8)])[0])
        (True, ['boxes', 'labels', 'scores'])
    """

    classes: list[str]
    thresholds: Tensor
    min_height: float | None
    max_height: float | None
    shapes_follow_content = True

    def __init__(
        self,
        classes: Sequence[str],
        thresholds: Tensor,
        overlap: float,
        floor: float,
        overlap_measure: str,
        longest: int,
        trained_side: int,
    ) -> None:
        super().__init__()
        if overlap_measure not in OVERLAP_MEASURES:
            raise InputError(f"overlap_measure must be 'smaller' or 'union', not {overlap_measure!r}.")
        self.classes = list(classes)
        self.overlap = float(overlap)
        self.floor = float(floor)
        self.overlap_measure, self.longest, self.trained_side = overlap_measure, longest, trained_side
        self.template_height = 0.0  # pixels, of the object in its flattest template
        self.default_min_height = 0.0  # from which every class is searched where `min_height` is None
        self.top_k = 5000  # candidates of a class in an image, that enter NMS
        self.min_in_input_pixels, self.max_in_input_pixels = False, False  # true for a height that the user gave
        hold(self, thresholds=thresholds)

    def set_frame(self, trained_side: int) -> None:
        """Make the sizes that are searched follow the frame, for a model whose training photos were this long."""
        self.longest = max(USUAL_SIDE, trained_side)
        self.trained_side = trained_side if trained_side > USUAL_SIDE else 0

    def set_heights(self, min_height: float | None, max_height: float | None) -> None:
        """Look for objects of these heights, in pixels."""
        check_positive(min_height=min_height, max_height=max_height)
        for name, height in (("max_height", max_height), ("min_height", min_height)):
            if height is not None and height < (least := self.template_height / 8):
                raise InputError(f"{name} must be at least {least:g}, an eighth of this detector's own height.")
        if min_height is not None and max_height is not None and max_height < min_height:
            raise InputError(f"max_height, {max_height:g}, is below min_height, {min_height:g}.")
        self.min_height, self.max_height = (None if h is None else float(h) for h in (min_height, max_height))

    def usual_min_height(self) -> float:
        least = self.min_height
        return self.default_min_height if least is None else least

    def override(self, min_height: float | None, max_height: float | None, longest: int | None) -> None:
        """The user's own bounds, in the pixels of each input. One that is `None` stays the model's."""
        check_positive(min_height=min_height, max_height=max_height)
        if longest is not None and not (isinstance(longest, int) and longest >= 0):
            raise InputError(f"longest must be a whole number of pixels, or 0 for no limit, not {longest!r}.")
        least, most = min_height or self.min_height, max_height or self.max_height
        if min_height is not None:
            self.longest, self.trained_side = 0, 0
            if max_height is None and most is not None and most < min_height:
                most = None
        elif max_height is not None and max_height < self.usual_min_height():
            least = min_height = max(max_height / 2, self.template_height / 8)
            self.longest, self.trained_side = 0, 0
        if longest is not None:
            self.longest = longest
        self.set_heights(least, most)
        self.min_in_input_pixels = min_height is not None
        self.max_in_input_pixels = max_height is not None

    def working_side(self, side: int) -> int:
        """The longest side at which an input with this longest side is searched."""
        if self.longest == 0 or side <= self.longest:
            return side
        most = self.max_height
        if most is not None and self.max_in_input_pixels and not self.min_in_input_pixels:
            # Shrunk any further, the objects that were asked for would be too small to find.
            return min(side, max(self.longest, int(2 * side * self.usual_min_height() / most)))
        return self.longest

    def height_range(self, side: int, input_side: int) -> HeightRange:
        """For an image that has been shrunk from `input_side` to `side`."""
        share = min(1.0, side / self.trained_side) if self.trained_side > 0 else 1.0
        min_height = self.min_height
        max_height = self.max_height
        least = 0.0
        most = float("inf")
        if min_height is not None and self.min_in_input_pixels:
            least = max(min_height * side / input_side, self.template_height / 8)
        elif min_height is not None:  # beyond a threefold enlargement, a window holds nothing but blur
            least = max(min_height * share, min(min_height, self.template_height / 3))
        if max_height is not None:
            most = max_height * (side / input_side if self.max_in_input_pixels else share)
        return HeightRange(least, most, share)

    def in_range(self, boxes: Tensor, scores: Tensor, heights: HeightRange) -> Tensor:
        """The rows of the boxes that are above the floor, and of a height that is searched for."""
        box_heights = boxes[:, 3] - boxes[:, 1]
        # The 5% keeps a box that rounding has put just outside.
        is_in_range = (box_heights > heights.least / 1.05) & (box_heights < heights.most * 1.05)
        return ((scores > self.floor) & is_in_range & (boxes[:, 2] > boxes[:, 0])).nonzero()[:, 0]

    def no_candidates(self) -> dict[str, Tensor]:
        none = self.thresholds.new_zeros(0)
        return {"boxes": none.view(0, 4), "scores": none, "labels": none.long(), "images": none.long()}

    def propose(self, batch: Tensor, heights: HeightRange) -> dict[str, Tensor]:
        """The candidates of all the images in one table, whose column `images` says which each is in."""
        raise NotImplementedError

    def candidates(self, batch: Tensor) -> dict[str, Tensor]:
        """What `propose` finds in images of any size, in their own pixels."""
        height, width = batch.shape[2], batch.shape[3]
        input_side = max(height, width)
        side = self.working_side(input_side)
        if side == input_side:
            return self.propose(batch, self.height_range(side, side))
        small = resize(batch, max(1, height * side // input_side), max(1, width * side // input_side))
        table = self.propose(small, self.height_range(side, input_side))
        size = torch.tensor([width, height, width, height], device=batch.device)
        small_size = torch.tensor([small.shape[3], small.shape[2]] * 2, device=batch.device)
        for key in ["boxes", "parts"]:
            if key in table:
                table[key] = table[key] * size / small_size
        return table

    def rescore(self, table: dict[str, Tensor], count: int) -> Tensor:
        """The final scores of the boxes that stay, in `count` images."""
        return table["scores"]

    def select(self, table: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """NMS within each class of `count` images' `candidates`. What is left comes by image, and best first."""
        groups = table["images"] * len(self.classes) + table["labels"]
        by_union = self.overlap_measure == "union"
        kept, boxes = batched_nms(table["boxes"], table["scores"], groups, self.overlap, self.top_k, by_union)
        table = {key: boxes if key == "boxes" else value[kept] for key, value in table.items()}
        table["scores"] = self.rescore(table, count)
        order = sort_by_group(table["scores"], table["images"])
        return {key: value[order] for key, value in table.items()}

    def forward(self, images: Images) -> list[dict[str, Tensor]]:
        if is_empty(images):
            return torch.jit.annotate(list[dict[str, Tensor]], [])
        detections: list[dict[str, Tensor]] = []
        grouped, order = by_size(list(images.unbind()) if isinstance(images, Tensor) else images)
        for batch in batches(grouped, 150_000):
            kept = self.select(self.candidates(batch), len(batch))
            starts = torch.searchsorted(kept.pop("images"), torch.arange(len(batch) + 1, device=batch.device))
            counts: list[int] = starts.diff().tolist()
            columns = {key: value.split(counts) for key, value in kept.items()}
            detections += [{key: chunks[image] for key, chunks in columns.items()} for image in range(len(batch))]
        return [detections[place] for place in order]

    def answer(self, images: Any, threshold: float | None) -> list[Result]:
        try:
            outputs = self(images)
        except ValueError as error:  # a module that scripts can raise no class of ours
            raise InputError(str(error)) from None
        results: list[Result] = []
        for detections in outputs:
            kept = detections["scores"] >= (self.thresholds[detections["labels"]] if threshold is None else threshold)
            columns = {key: values[kept].tolist() for key, values in detections.items()}
            names = [self.classes[label] for label in columns["labels"]]
            results.append(
                Detections(boxes=columns["boxes"], scores=columns["scores"], labels=names, parts=columns.get("parts"))
            )
        return results
