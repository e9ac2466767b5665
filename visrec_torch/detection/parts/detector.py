"""Part models of one class or more, on one pyramid, from pixels to boxes."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch.detection.boxes import clipped
from visrec_torch.detection.finder import BoxFinder, HeightRange
from visrec_torch.detection.parts.maps import CellMaps, build_maps, last_step, step_at
from visrec_torch.detection.parts.model import PartModel, best_windows
from visrec_torch.detection.parts.views import stretch, stretch_boxes
from visrec_torch.errors import InputError


class PartDetector(BoxFinder):
    """A `PartModel` for each class.

    Args:
        context: `[classes, classes]`: what each class gains from each other's presence, as `presence` measures it.
        levels: scales in an octave.
        viewpoints: also search stretched copies of the image, for objects seen up to 60° from their usual side.

    Attributes:
        exact: score every part everywhere, and not only the most promising windows.
        parts: also give `parts`, the boxes `[K, P, 4]` of each detection's parts.
        views: the tilt and the direction, in degrees, of each stretched copy.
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
    ) -> None:
        super().__init__(classes, thresholds, overlap, floor, overlap_measure, longest, trained_side)
        if not (isinstance(levels, int) and 1 <= levels <= 20):
            raise InputError(f"levels must be a whole number from 1 to 20, not {levels!r}.")
        models = list(models)
        self.models, self.levels, self.viewpoints = nn.ModuleList(models), levels, viewpoints
        self.exact, self.parts = False, False
        self.views, self.view_levels, self.view_cost = [[2.0, 36.0 * turn] for turn in range(5)], 3, 0.1
        self.register_buffer("context", thresholds.new_zeros([len(models)] * 2) if context is None else context)
        self.heights = [[8.0 * size[0] for size in model.sizes] for model in models]
        self.zooms, self.own_height = [model.zoom for model in models], min(map(min, self.heights))
        self.default_min_height = max(max(rows) / zoom for rows, zoom in zip(self.heights, self.zooms, strict=True))
        self.search(min_height, max_height)

    def settings(self) -> tuple[Any, ...]:
        """The arguments that `joined` detectors must share."""
        search = self.min_height, self.max_height, self.levels, self.viewpoints
        return *search, self.overlap, self.floor, self.overlap_measure, self.longest, self.trained_side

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

    def _in_maps(self, maps: CellMaps, firsts: list[int]) -> list[dict[str, Tensor]]:
        """For each class, a table of its candidates before suppression."""
        found: list[dict[str, Tensor]] = []
        for label, model in enumerate(self.models):
            skipped = min(firsts[label] - maps.first, len(maps.shapes) - 1)
            count = 256 + sum([shape[0] * shape[1] for shape in maps.shapes[skipped:]]) // 16
            rough, places = model.scan(maps, skipped, self.exact)  # type: ignore[operator]
            rough, windows = best_windows(rough, places, count // rough.shape[1])
            hopeful = rough > self.floor - (0.01 if self.exact else model.doubt)  # type: ignore[operator]
            windows = windows[hopeful & (windows[..., 2] + maps.first >= firsts[label])]
            scores, moves = model(maps, windows)
            own = {"scores": scores, "images": windows[:, 0], "labels": torch.full_like(windows[:, 0], label)}
            own["boxes"] = model.object_boxes(maps, windows, moves)  # type: ignore[operator]
            if self.parts:
                own["parts"] = model.part_boxes(maps, windows, moves)  # type: ignore[operator]
            found.append(own)
        return found

    def _in_images(self, batch: Tensor, levels: int, heights: HeightRange) -> list[dict[str, Tensor]]:
        """As `_in_maps`, or nothing where the images are too small."""
        firsts, last = self.first_steps(levels, heights), last_step(batch.shape[2], batch.shape[3], levels)
        if heights.most < float("inf"):
            last = min(last, step_at(self.own_height / heights.most, levels))
        if last < min(firsts):
            return torch.jit.annotate(list[dict[str, Tensor]], [])
        return self._in_maps(build_maps(batch, min(firsts), last, levels), firsts)

    def _in_view(
        self, batch: Tensor, size: Tensor, tilt: float, angle: float, heights: HeightRange
    ) -> list[dict[str, Tensor]]:
        view = stretch(batch, tilt, angle)
        frame = torch.tensor([view.shape[3], view.shape[2]], device=view.device)
        found = self._in_images(view, min(self.levels, self.view_levels), heights)
        for own in found:
            for key in ["boxes", "parts"] if self.parts else ["boxes"]:
                own[key] = stretch_boxes(own[key], 1 / tilt, angle, frame, size)
            centres = (own["boxes"][:, :2] + own["boxes"][:, 2:]) / 2
            outside = ((centres < 0) | (centres > size)).any(1)
            own["scores"] = (own["scores"] - self.view_cost).masked_fill(outside, -float("inf"))
        return found

    def presence(self, table: dict[str, Tensor], count: int) -> Tensor:
        """`[images, classes]`, from 0 to 1: how sure each class's best detection is."""
        best = self.thresholds.new_full([count * len(self.classes)], self.floor)
        best.scatter_reduce_(0, table["images"] * len(self.classes) + table["labels"], table["scores"], "amax")
        return (2 * best).sigmoid().view(count, -1)

    def propose(self, batch: Tensor, heights: HeightRange) -> dict[str, Tensor]:
        found = self._in_images(batch, self.levels, heights)
        if len(found) == 0:
            empty = self.nothing()
            if self.parts:
                empty["parts"] = empty["boxes"][:, None]
            return empty
        size = torch.tensor([batch.shape[3], batch.shape[2]], device=batch.device).float()
        if self.viewpoints:
            for view in self.views:
                found += self._in_view(batch, size, view[0], view[1], heights)
        table = {key: torch.cat([part[key] for part in found]) for key in found[0]}
        table["boxes"] = clipped(table["boxes"], size)
        rows = self.wanted(table["boxes"], table["scores"], heights)
        return {key: value[rows] for key, value in table.items()}

    def rescore(self, table: dict[str, Tensor], count: int) -> Tensor:
        return table["scores"] + (self.presence(table, count) @ self.context.T)[table["images"], table["labels"]]
