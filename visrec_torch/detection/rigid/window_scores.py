"""The scores of single windows, on objects and on background, for the rate of false positives per window (FPPW)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.ground_truth import with_images
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, locate, scales_between
from visrec_torch.detection.rigid.components import Components
from visrec_torch.detection.rigid.detector import pyramid_padding
from visrec_torch.detection.rigid.windows import Scorer, assign_templates, is_negative, object_window

SCALE_STEP = 1.2  # between the scales that are counted, as in Dalal and Triggs (2005)
_CONTEXT = 32  # pixels around an object's window, in which components can move
_OCCLUDED_SHARE = 0.4  # of a window, from the bottom: a figure's legs


@dataclass
class WindowScores:
    """`score` gives M scores for each of the scorer's windows, as `[N, M, templates, rows, columns]`.

    `neighbours` says that it looks at the next larger and smaller level, which the pyramids then include.
    """

    scorer: Scorer
    classes: Sequence[str]
    score: Callable[[Pyramid], Tensor]
    neighbours: bool = False

    @classmethod
    def of(cls, scorer: Scorer, classes: Sequence[str]) -> "WindowScores":
        """With the scorer's own score alone."""
        return cls(scorer, classes, lambda pyramid: scorer(pyramid)[:, None], isinstance(scorer, Components))

    def _pyramid(self, batch: Tensor, scales: list[float], pad: int) -> Pyramid:
        if self.neighbours:
            scales = [scales[0] * SCALE_STEP, *scales, scales[-1] / SCALE_STEP]
        return build_pyramid(batch, scales, pad)

    def on_objects(self, scenes: Sequence[Scene], occluded: bool = False) -> tuple[Tensor, Tensor]:
        """`[objects, M]` for the window that fits each object, and its class. `occluded` greys its lower 40%."""
        scorer, stride = self.scorer, self.scorer.stride
        margin = stride * math.ceil(max(_CONTEXT, scorer.padding) / stride)
        crops: dict[int, list[Tensor]] = {}
        order: list[int] = []
        for scene, image in with_images([scene for scene in scenes if scene.names], scorer.boxes.device, "Objects"):
            for box, template in assign_templates(scorer, scene, self.classes):
                crop = object_window(scorer, template, image, box, margin)
                if occluded:
                    crop[:, margin + round((1 - _OCCLUDED_SHARE) * scorer.windows[template][0]) :] = 128
                order.append(template)
                crops.setdefault(template, []).append(crop)
        scores = []
        for template in sorted(crops):
            for batch in torch.stack(crops[template]).split(8):
                pyramid = self._pyramid(batch, [1.0], 0)
                origin = pyramid.origins[1 if self.neighbours else 0].long()
                column, row = ((origin + margin) // stride - 1).tolist()
                scores.append(self.score(pyramid)[:, :, template, row, column])
        templates = scorer.labels.new_tensor(order)
        return torch.cat(scores)[templates.argsort(stable=True).argsort()], scorer.labels[templates]

    def on_background(self, scenes: Sequence[Scene], largest: float = 1.0) -> Tensor:
        """`[windows, M]` for all that lie within a scene and clear of its objects, from the scale `largest` down."""
        scorer, pad, scores = self.scorer, pyramid_padding(self.scorer), []
        sizes = scorer.boxes.new_tensor(scorer.windows).flip(1)
        first_level = 1 if self.neighbours else 0
        for scene, image in with_images([scene for scene in scenes if not scene.crop], sizes.device, "Background"):
            smallest = min(largest, float((sizes / sizes.new_tensor(scene.size)).amax(1).min()))
            level_count = len(scales_between(largest, smallest, SCALE_STEP))
            pyramid = self._pyramid(image[None], [largest / SCALE_STEP**level for level in range(level_count)], pad)
            maps = self.score(pyramid)[0]
            windows = maps.isfinite().all(0).nonzero()
            levels, corners = locate(pyramid, scorer.stride, windows[:, 1], windows[:, 2])
            last_corners = pyramid.size * pyramid.scales[levels] - sizes[windows[:, 0]] + 0.5
            is_inside = ((corners >= 0) & (corners <= last_corners)).all(1)
            is_counted = is_inside & (levels >= first_level) & (levels < first_level + level_count)
            windows = windows[is_counted & is_negative(scorer, pyramid, scene, self.classes, windows)]
            scores.append(maps[:, windows[:, 0], windows[:, 1], windows[:, 2]].T)
        return torch.cat(scores) if scores else sizes.new_zeros(0, 1)
