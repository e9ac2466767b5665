"""What every detector shares: its settings, the sizes that it searches, NMS and the form of its answer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from visrec_torch._utils.shapes import number_table
from visrec_torch._utils.tensors import hold
from visrec_torch.detection.ops import batched_nms, sort_by_group
from visrec_torch.errors import InputError, check_positive
from visrec_torch.features.images import Images, batches, by_size, is_empty, room
from visrec_torch.features.resizing import resize_each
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


def empty_table(like: Tensor) -> dict[str, Tensor]:
    """No candidates, on this tensor's device."""
    none = like.new_zeros(0)
    return {"boxes": none.view(0, 4), "scores": none, "labels": none.long(), "images": none.long()}


def _as_batches(images: list[Tensor]) -> list[Tensor]:
    """One batch if the images have one shape, and else one for each."""
    is_uniform = all([image.shape == images[0].shape for image in images])  # noqa: C419  (TorchScript)
    return [torch.stack(images)] if is_uniform and len(images) > 1 else [image[None] for image in images]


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

    def in_range(self, boxes: Tensor, scores: Tensor, layouts: Tensor, heights: list[HeightRange]) -> Tensor:
        """The rows of the boxes that are above the floor, and within the `heights` that their `layouts` number."""
        # The 5% keeps a box that rounding has put just outside.
        limits = number_table([[one.least / 1.05, one.most * 1.05] for one in heights], boxes.device)
        least, most = (limits if len(heights) == 1 else limits[layouts]).unbind(1)
        widths, box_heights = (boxes[:, 2:] - boxes[:, :2]).unbind(1)
        return ((scores > self.floor) & (box_heights > least) & (box_heights < most) & (widths > 0)).nonzero()[:, 0]

    def no_candidates(self) -> dict[str, Tensor]:
        return empty_table(self.thresholds)

    def has_room(self, height: int, width: int, heights: HeightRange) -> bool:
        """Whether an image of this size can hold an object that is searched for."""
        return True

    def batch_kind(self, height: int, width: int, heights: HeightRange) -> list[int] | None:
        """On a GPU, `propose` gets images of different shapes together where this is equal, and not `None`."""
        return None

    def propose(self, batches: list[Tensor], heights: list[HeightRange]) -> dict[str, Tensor]:
        """The candidates of all the images in one table, whose column `images` says which each is in.

        There is one batch `[N, 3, H, W]`, or several of one image each. Each `has_room` for its `heights`.
        """
        raise NotImplementedError

    def _plan(self, height: int, width: int) -> tuple[list[int], HeightRange]:
        """The size at which an input is searched, and for what."""
        input_side = max(height, width)
        side = self.working_side(input_side)
        size = [max(1, height * side // input_side), max(1, width * side // input_side)]
        return size, self.height_range(side, input_side)

    def candidates(self, batches: list[Tensor]) -> dict[str, Tensor]:
        """What `propose` finds in images of any size, in their own pixels."""
        plans = [self._plan(batch.shape[2], batch.shape[3]) for batch in batches]
        sizes = [plan[0] for plan in plans]
        if not self.has_room(sizes[0][0], sizes[0][1], plans[0][1]):
            return self.no_candidates()
        table = self.propose(resize_each(batches, sizes), [plan[1] for plan in plans])
        growth = [[batch.shape[3] / sizes[n][1], batch.shape[2] / sizes[n][0]] * 2 for n, batch in enumerate(batches)]
        if max([max(row) for row in growth]) > 1:
            factors = number_table(growth, batches[0].device)[table["images"] % len(batches)]
            table["boxes"] = table["boxes"] * factors
            if "parts" in table:
                table["parts"] = table["parts"] * factors[:, None]
        return table

    def _calls(self, images: list[Tensor]) -> list[list[Tensor]]:
        """The images in order, as the arguments of `candidates`."""
        if images[0].is_cpu:
            return [[batch] for batch in batches(images, 150_000)]
        calls: list[list[Tensor]] = []
        last_kind: list[int] = []
        tallest, widest = 0, 0
        for image in images:
            size, heights = self._plan(image.shape[1], image.shape[2])
            shared = self.batch_kind(size[0], size[1], heights) if self.has_room(size[0], size[1], heights) else None
            kind = ([0] + list(image.shape)) if shared is None else ([1] + shared)  # noqa: RUF005  (TorchScript)
            tallest, widest = max(tallest, image.shape[1]), max(widest, image.shape[2])
            if len(calls) == 0 or kind != last_kind or (len(calls[-1]) + 1) * tallest * widest > room(image, 150_000):
                calls.append(torch.jit.annotate(list[Tensor], []))
                tallest, widest = image.shape[1], image.shape[2]
            calls[-1].append(image)
            last_kind = kind
        return [_as_batches(call) for call in calls]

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
        for call in self._calls(grouped):
            count = len(call) * len(call[0])
            kept = self.select(self.candidates(call), count)
            starts = torch.searchsorted(kept.pop("images"), torch.arange(count + 1, device=call[0].device))
            counts: list[int] = starts.diff().tolist()
            columns = {key: value.split(counts) for key, value in kept.items()}
            detections += [{key: chunks[image] for key, chunks in columns.items()} for image in range(count)]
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
