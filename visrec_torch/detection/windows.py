"""The scores of single windows, on objects and on background, for rates of false positives a window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.detector import padding_for
from visrec_torch.detection.objects import Scorer, clear_of_objects, framed_object, loaded, suited
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, locate, scales_between

STEP = 1.2  # between the scales that are counted
_MARGIN = 32  # pixels of context around an object's window
_COVERED = 0.4


@dataclass
class WindowScores:
    """`score` gives M scores for each of the scorer's windows, as `[N, M, templates, rows, columns]`.

    `neighbours` says that it looks at the next larger and smaller level, which the pyramids then include.
    """

    scorer: Scorer
    classes: Sequence[str]
    score: Callable[[Pyramid], Tensor]
    neighbours: bool = False

    def _pyramid(self, batch: Tensor, scales: list[float], pad: int) -> Pyramid:
        return build_pyramid(batch, [scales[0] * STEP, *scales, scales[-1] / STEP] if self.neighbours else scales, pad)

    def on_objects(self, scenes: Sequence[Scene], covered: bool = False) -> tuple[Tensor, Tensor]:
        """`[objects, M]` for the window that fits each object, and its class. `covered` greys its lower 40%."""
        windows: dict[int, list[Tensor]] = {}
        order: list[int] = []
        for scene, image in loaded([scene for scene in scenes if scene.names], self.scorer.boxes.device, "Objects"):
            for box, template in suited(self.scorer, scene, self.classes):
                window = framed_object(self.scorer, template, image, box, _MARGIN)
                if covered:
                    window[:, _MARGIN + round((1 - _COVERED) * self.scorer.windows[template][0]) :] = 128
                order.append(template)
                windows.setdefault(template, []).append(window)
        scores = []
        for template, own in sorted(windows.items()):
            for batch in torch.stack(own).split(8):
                pyramid = self._pyramid(batch, [1.0], 0)
                column, row = (
                    (pyramid.origins[int(self.neighbours)].long() + _MARGIN) // self.scorer.stride - 1
                ).tolist()
                scores.append(self.score(pyramid)[:, :, template, row, column])
        templates = self.scorer.labels.new_tensor(order)
        return torch.cat(scores)[templates.argsort(stable=True).argsort()], self.scorer.labels[templates]

    def on_background(self, scenes: Sequence[Scene], largest: float = 1.0) -> Tensor:
        """`[windows, M]` for all that lie within a scene and clear of its objects, from the scale `largest` down."""
        scorer, pad, scores = self.scorer, padding_for(self.scorer), []
        sizes = scorer.boxes.new_tensor(scorer.windows).flip(1)
        for scene, image in loaded([scene for scene in scenes if not scene.crop], sizes.device, "Background"):
            smallest = min(largest, float((sizes / sizes.new_tensor(scene.size)).amax(1).min()))
            scales = [largest / STEP**level for level in range(len(scales_between(largest, smallest, STEP)))]
            pyramid = self._pyramid(image[None], scales, pad)
            every = self.score(pyramid)[0]
            windows = every.isfinite().all(0).nonzero()
            levels, corners = locate(pyramid, scorer.stride, windows[:, 1], windows[:, 2])
            room = pyramid.size * pyramid.scales[levels] - sizes[windows[:, 0]] + 0.5
            counted = (
                ((corners >= 0) & (corners <= room)).all(1)
                & (levels >= self.neighbours)
                & (levels < len(scales) + self.neighbours)
            )
            windows = windows[counted & clear_of_objects(scorer, pyramid, scene, self.classes, windows)]
            scores.append(every[:, windows[:, 0], windows[:, 1], windows[:, 2]].T)
        return torch.cat(scores) if scores else sizes.new_zeros(0, 1)
