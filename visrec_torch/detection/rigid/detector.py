"""A detector of rigid windows, from pixels to boxes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from visrec_torch._utils.shapes import number_table
from visrec_torch.detection.base import BaseDetector, HeightRange
from visrec_torch.detection.ops import clip_boxes, peaks, subcell_offsets, top_k_per_group
from visrec_torch.detection.pyramid import Pyramid, build_pyramids, locate, scales_between, to_input
from visrec_torch.detection.rigid.bank import Bank
from visrec_torch.detection.rigid.components import Components
from visrec_torch.errors import InputError


def pyramid_padding(scorer: Bank | Components) -> int:
    """Pixels around each level, for a window's context, its features' border and an object cut off by a cell."""
    sizes = torch.tensor(scorer.windows, device="cpu").flip(1)
    boxes = torch.tensor(scorer.box_list, device="cpu")
    context = torch.cat([boxes[:, :2], sizes - boxes[:, 2:]])
    return 8 * int((context.max().clamp(min=0) / 8).ceil()) + 2 * max(8, scorer.stride)


class Detector(BaseDetector):
    """A sliding-window detector with rigid templates.

    Args:
        classes: their names.
        scorer: a `Bank` or `Components`, which scores every window of an image pyramid.
        thresholds: `[classes]`, the score from which `predict` reports a box.
        min_height, max_height: of the objects to look for, in pixels. `None` sets no limit above.
        step: the most that two neighbouring scales differ by, as a factor.
        refine: place each box between the strides, by the scores of its neighbours.
        overlap, floor, overlap_measure, longest, trained_side: as for `BaseDetector`.

    Shape:
        A list of uint8 `[3, H, W]` of any sizes, or one `[N, 3, H, W]` tensor, to a dict for each image, best first and
        after NMS: `boxes` `[K, 4]` as x1, y1, x2, y2 in input pixels from the image's corner, `scores` `[K]`, and
        `labels` `[K]`, which index `classes`.

    Example:
        >>> import torch
        >>> from visrec_torch import detection, features
        >>> image = torch.zeros(3, 96, 96, dtype=torch.uint8)
        >>> image[:, 24:56, 40:72] = 255
        >>> window = features.HOG()(image[None, :, 8:72, 24:88])  # the square, with a cell of context
        >>> template = detection.LinearTemplate(window, -window.square().sum() / 2, (48, 48), (8, 8, 40, 40), 0)
        >>> bank = detection.Bank(features.HOG(), [template])
        >>> detector = detection.Detector(["square"], bank, torch.zeros(1), min_height=31, max_height=33)
        >>> detector([image])[0]["boxes"][0].round()
        tensor([40., 24., 72., 56.])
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
        self.scorer = scorer
        self.pad = pyramid_padding(scorer)
        self.refine = refine
        if not step > 1.005:
            raise InputError(f"The step between scales must be above 1.005, not {step}.")
        self.step = float(step)
        self.sizes = (scorer.boxes[:, 2:] - scorer.boxes[:, :2]).tolist()
        self.default_min_height = self.template_height = min(size[1] for size in self.sizes)
        self.set_heights(min_height, max_height)

    def scales(self, height: int, width: int, heights: HeightRange) -> list[float]:
        """Down to where no template fits. A scale finds heights within half a step, so none lies on a limit."""
        fitting = min([max(size[0] / width, size[1] / height) for size in self.sizes])
        largest = self.template_height / heights.least if heights.least > 0 else 1.0
        smallest = max(fitting, self.template_height / heights.most)
        half_step = math.sqrt(self.step)
        if largest < smallest:
            return torch.jit.annotate(list[float], [])
        if largest < smallest * self.step:
            return [math.sqrt(largest * smallest)]
        return scales_between(largest / half_step, smallest * (1.0 if smallest == fitting else half_step), self.step)

    def has_room(self, height: int, width: int, heights: HeightRange) -> bool:
        return len(self.scales(height, width, heights)) > 0

    def batch_kind(self, height: int, width: int, heights: HeightRange) -> list[int] | None:
        return [0]

    def _allowances(self, pyramid: Pyramid) -> list[float]:
        """How many candidates a class keeps in each layout, so that a common one cannot crowd out a rare one."""
        extents = [[0, 0] for _ in range(len(pyramid.owner))]
        for _, _, block in pyramid.moves:
            height, width = extents[block.image]
            extents[block.image] = [max(height, block.top + block.height), max(width, block.left + block.width)]
        stride = self.scorer.stride
        return [float(300 + (extent[0] // stride - 2) * (extent[1] // stride - 2) // 200) for extent in extents]

    def propose(self, batches: list[Tensor], heights: list[HeightRange]) -> dict[str, Tensor]:
        scales = [self.scales(batch.shape[2], batch.shape[3], heights[n]) for n, batch in enumerate(batches)]
        pyramid = build_pyramids(batches, scales, self.pad)
        score_maps = self.scorer(pyramid)
        planes, template_count = score_maps.flatten(0, 1), score_maps.shape[1]
        plane, rows, columns = peaks(planes, self.floor).unbind(1)
        images, templates = plane // template_count, plane % template_count
        layouts = images % len(batches)
        levels, corners = locate(pyramid, self.scorer.stride, rows, columns, layouts)
        if self.refine:
            corners = corners + self.scorer.stride * subcell_offsets(planes, plane, rows, columns)
        boxes = to_input(pyramid, levels, corners, self.scorer.boxes[templates])
        scores = planes[plane, rows, columns]
        labels = self.scorer.labels[templates]
        kept = self.in_range(boxes, scores, layouts, heights)
        allowances = self._allowances(pyramid)
        if len(kept) > min(allowances):
            limits = number_table([allowances], scores.device)[0, layouts[kept]]
            groups = labels.add(images, alpha=len(self.classes))
            kept = kept[top_k_per_group(scores[kept], groups[kept], limits)]
        boxes = clip_boxes(boxes, pyramid.size[layouts])
        return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept], "images": images[kept]}
