"""Part models of one class or more, on one pyramid, from pixels to boxes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch._utils.shapes import number_table
from visrec_torch.detection.base import BaseDetector, HeightRange, empty_table
from visrec_torch.detection.dpm.feature_pyramid import (
    FeaturePyramid,
    hog_pyramid,
    last_step,
    level_images,
    pyramid_from_maps,
    step_at,
)
from visrec_torch.detection.dpm.model import PartModel, best_windows
from visrec_torch.detection.dpm.viewpoints import stretch, stretch_boxes
from visrec_torch.detection.feature_map import FeatureMap, as_feature_map
from visrec_torch.detection.ops import clip_boxes
from visrec_torch.errors import InputError


class PartDetector(BaseDetector):
    """A detector with a deformable part model for each class (Felzenszwalb et al. 2010).

    Args:
        classes: their names.
        models: a `PartModel` for each.
        thresholds: `[classes]`, the score from which `predict` reports a box.
        context: `[classes, classes]`: what each class gains from each other's presence in the image.
        min_height, max_height: of the objects to look for, in pixels. `None` leaves it to the models.
        levels: scales in an octave.
        viewpoints: also search stretched copies of the image, for objects seen up to 60° from their usual side.
        overlap, floor, overlap_measure, longest, trained_side: as for `BaseDetector`.
        features: the `FeatureMap` that the models were trained on. `None` is HOG.

    Attributes:
        exact: score every part everywhere, and not only the most promising windows.
        parts: also give `parts`, the boxes `[K, P, 4]` of each detection's parts.
        views: the tilt and the direction, in degrees, of each stretched copy.

    Shape:
        A list of uint8 `[3, H, W]` of any sizes, or one `[N, 3, H, W]` tensor, to a dict for each image, best first and
        after NMS: `boxes` `[K, 4]` as x1, y1, x2, y2 in input pixels from the image's corner, `scores` `[K]`, and
        `labels` `[K]`, which index `classes`.

    Example:
        >>> import torch, visrec_torch
        >>> from visrec_torch import detection
        >>> car = visrec_torch.load("car")
        >>> detector = detection.PartDetector(["car"], car.models, torch.tensor([-0.5]), min_height=40)
        >>> detector([torch.zeros(3, 120, 160, dtype=torch.uint8)])[0]["boxes"].shape[1]
        4
    """

    context: Tensor

    def __init__(
        self,
        classes: Sequence[str],
        models: Iterable[PartModel],
        thresholds: Tensor,
        context: Tensor | None = None,
        min_height: float | None = None,
        max_height: float | None = None,
        levels: int = 5,
        viewpoints: bool = False,
        overlap: float = 0.5,
        floor: float = -1.25,
        overlap_measure: str = "smaller",
        longest: int = 0,
        trained_side: int = 0,
        features: FeatureMap | None = None,
    ) -> None:
        super().__init__(classes, thresholds, overlap, floor, overlap_measure, longest, trained_side)
        if not (isinstance(levels, int) and 1 <= levels <= 20):
            raise InputError(f"levels must be a whole number from 1 to 20, not {levels!r}.")
        models = list(models)
        self.models = nn.ModuleList(models)
        self.levels = levels
        self.viewpoints = viewpoints
        self.features = None if features is None else as_feature_map(features)
        self.stride = 8 if features is None else int(features.stride)
        self.margin_cells = 0 if features is None else math.ceil(features.padding / self.stride) + 1
        self.exact, self.parts = False, False
        self.views = [[2.0, 36.0 * turn] for turn in range(5)]  # Morel and Yu's step of 72° over the tilt
        self.view_levels = 3  # in an octave, which keeps five more searches affordable
        self.view_cost = 0.1  # off a view's scores, so that the plain image wins a tie
        self.register_buffer("context", thresholds.new_zeros([len(models)] * 2) if context is None else context)
        self.heights = [[float(self.stride * size[0]) for size in model.sizes] for model in models]
        self.zooms, self.template_height = [model.zoom for model in models], min(map(min, self.heights))
        self.default_min_height = max(max(rows) / zoom for rows, zoom in zip(self.heights, self.zooms, strict=True))
        self.set_heights(min_height, max_height)

    def settings(self) -> tuple[Any, ...]:
        """The arguments that `joined` detectors must share."""
        search = self.min_height, self.max_height, self.levels, self.viewpoints
        return *search, self.overlap, self.floor, self.overlap_measure, self.longest, self.trained_side, self.features

    @classmethod
    def joined(cls, detectors: Sequence["PartDetector"]) -> "PartDetector":
        """One that finds what each of these does, on one pyramid."""
        if len({detector.settings() for detector in detectors}) != 1:
            raise InputError("Only part detectors with the same settings can be joined.")
        joined = cls(
            [name for detector in detectors for name in detector.classes],
            [model for detector in detectors for model in detector.models if isinstance(model, PartModel)],
            torch.cat([detector.thresholds for detector in detectors]),
            torch.block_diag(*(detector.context for detector in detectors)),
            *detectors[0].settings(),
        )
        joined.min_in_input_pixels = detectors[0].min_in_input_pixels
        joined.max_in_input_pixels = detectors[0].max_in_input_pixels
        return joined

    def first_steps(self, levels: int, heights: HeightRange) -> list[int]:
        """Each class's largest scale: one at which all of its components reach `min_height`, or its own."""
        if heights.least > 0:
            zooms = [max(root_heights) / heights.least for root_heights in self.heights]
        else:  # no more than twofold, as in the paper
            zooms = [max(zoom, min(2.0, zoom / heights.frame_share)) for zoom in self.zooms]
        return [step_at(zoom, levels) for zoom in zooms]

    def _last_step(self, height: int, width: int, levels: int, heights: HeightRange) -> int:
        last = last_step(height, width, levels, self.stride)
        return min(last, step_at(self.template_height / heights.most, levels)) if heights.most < float("inf") else last

    def has_room(self, height: int, width: int, heights: HeightRange) -> bool:
        return self._last_step(height, width, self.levels, heights) >= min(self.first_steps(self.levels, heights))

    def batch_kind(self, height: int, width: int, heights: HeightRange) -> list[int] | None:
        return self.first_steps(self.levels, heights) if self.features is None and not self.viewpoints else None

    def feature_pyramid(self, batches: list[Tensor], first: int, lasts: list[int], levels: int) -> FeaturePyramid:
        """The levels from step `first` to each batch's last. Other features than HOG take a single batch."""
        if self.features is None:
            return hog_pyramid(batches, first, lasts, levels)
        else:  # noqa: RET505  (TorchScript drops the branch only in this form)
            images = level_images(batches[0], first, lasts[0], levels, self.stride, self.margin_cells)
            return pyramid_from_maps(batches[0], [self.features(image) for image in images], first, levels, self.stride)

    def _search_pyramid(self, pyramid: FeaturePyramid, first_steps: list[int]) -> list[dict[str, Tensor]]:
        """For each class, a table of its candidates before NMS. Only the best estimates are scored exactly."""
        tables: list[dict[str, Tensor]] = []
        for label, model in enumerate(self.models):
            skipped = first_steps[label] - pyramid.first
            estimates, places = model.scan(pyramid, skipped, self.exact)  # type: ignore[operator]
            areas = [sum([shape[0] * shape[1] for shape in shapes[skipped:]]) for shapes in pyramid.shapes]
            counts = [(256 + area // 16) // estimates.shape[1] if area > 0 else 0 for area in areas]
            estimates, windows = best_windows(estimates, places, max(counts))
            is_promising = estimates > self.floor - (0.01 if self.exact else model.pruning_margin)  # type: ignore[operator]
            if min(counts) < max(counts):
                limits = number_table([[float(count)] for count in counts], estimates.device)[..., None]
                is_promising &= torch.arange(estimates.shape[2], device=estimates.device) < limits
            windows = windows[is_promising]
            scores, displacements = model(pyramid, windows)
            table = {"scores": scores, "images": windows[:, 0], "labels": torch.full_like(windows[:, 0], label)}
            table["boxes"] = model.object_boxes(pyramid, windows, displacements)  # type: ignore[operator]
            if self.parts:
                table["parts"] = model.part_boxes(pyramid, windows, displacements)  # type: ignore[operator]
            tables.append(table)
        return tables

    def _search_images(self, batches: list[Tensor], levels: int, heights: list[HeightRange]) -> list[dict[str, Tensor]]:
        """As `_search_pyramid`, or nothing where the images are too small."""
        first_steps = self.first_steps(levels, heights[0])
        lasts = [self._last_step(one.shape[2], one.shape[3], levels, heights[n]) for n, one in enumerate(batches)]
        if min(lasts) < min(first_steps):
            return torch.jit.annotate(list[dict[str, Tensor]], [])
        return self._search_pyramid(self.feature_pyramid(batches, min(first_steps), lasts, levels), first_steps)

    def _search_view(
        self, batch: Tensor, size: Tensor, tilt: float, angle: float, heights: HeightRange
    ) -> list[dict[str, Tensor]]:
        view = stretch(batch, tilt, angle)
        view_size = torch.tensor([view.shape[3], view.shape[2]], device=view.device)
        tables = self._search_images([view], min(self.levels, self.view_levels), [heights])
        for table in tables:
            for key in ["boxes", "parts"] if self.parts else ["boxes"]:
                table[key] = stretch_boxes(table[key], 1 / tilt, angle, view_size, size)
            centres = (table["boxes"][:, :2] + table["boxes"][:, 2:]) / 2
            outside = ((centres < 0) | (centres > size)).any(1)
            table["scores"] = (table["scores"] - self.view_cost).masked_fill(outside, -float("inf"))
        return tables

    def presence(self, table: dict[str, Tensor], count: int) -> Tensor:
        """`[images, classes]`, from 0 to 1: how sure each class's best detection is."""
        best = self.thresholds.new_full([count * len(self.classes)], self.floor)
        best.scatter_reduce_(0, table["images"] * len(self.classes) + table["labels"], table["scores"], "amax")
        # The paper's σ(x) = 1 / (1 + e⁻²ˣ).
        return (2 * best).sigmoid().view(count, -1)

    def no_candidates(self) -> dict[str, Tensor]:
        table = empty_table(self.thresholds)
        if self.parts:
            table["parts"] = table["boxes"][:, None]
        return table

    def propose(self, batches: list[Tensor], heights: list[HeightRange]) -> dict[str, Tensor]:
        tables = self._search_images(batches, self.levels, heights)
        sizes = number_table([[float(one.shape[3]), float(one.shape[2])] for one in batches], batches[0].device)
        if self.viewpoints:
            for view in self.views:
                tables += self._search_view(batches[0], sizes[0], view[0], view[1], heights[0])
        table = {key: torch.cat([part[key] for part in tables]) for key in tables[0]} if len(tables) > 1 else tables[0]
        layouts = table["images"] % len(batches)
        table["boxes"] = clip_boxes(table["boxes"], sizes[layouts])
        rows = self.in_range(table["boxes"], table["scores"], layouts, heights)
        return {key: value[rows] for key, value in table.items()}

    def rescore(self, table: dict[str, Tensor], count: int) -> Tensor:
        return table["scores"] + (self.presence(table, count) @ self.context.T)[table["images"], table["labels"]]
