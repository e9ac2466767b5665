"""The labelled boxes of training scenes, as every detector's training reads them."""

import math
from collections.abc import Generator, Sequence

import torch
from torch import Tensor

from visrec_torch._utils.progress import track
from visrec_torch.data.images import in_threads
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.ops import iou_and_iomin

_NEGATIVE_IOU = 0.3  # the most that a negative window overlaps an object, as in R-CNN (Girshick et al. 2014)
_MIN_GROUP = 25  # boxes, under which a template of their own would overfit


def with_images(
    scenes: Sequence[Scene], device: torch.device, description: str
) -> Generator[tuple[Scene, Tensor], None, None]:
    """Each scene and its pixels, which are decoded ahead. `description` titles the progress."""
    images = in_threads(lambda scene: scene.load(), scenes, 2)
    for scene, image in track(zip(scenes, images, strict=True), description, len(scenes)):
        yield scene, image.to(device)


def usable_boxes(scenes: Sequence[Scene], name: str | None = None) -> Tensor:
    """`[K, 8]`: each box that is not difficult, and how far it is from its image's left, top, right and bottom."""
    rows = [
        torch.cat([box, box[:2], torch.tensor(scene.size) - box[2:]])
        for scene in scenes
        for box, box_name, difficult in zip(scene.boxes, scene.names, scene.difficult, strict=True)
        if not difficult and name in (None, box_name)
    ]
    return torch.stack(rows) if rows else torch.zeros(0, 8)


def aspect_ratio_groups(log_ratios: Tensor, max_groups: int, span: float) -> tuple[Tensor, ...]:
    """Indices in equal groups by log aspect ratio. Each group covers about `span` or more, and has enough boxes."""
    spread = float(log_ratios.quantile(0.9) - log_ratios.quantile(0.1))
    count = min(max_groups, len(log_ratios) // _MIN_GROUP, math.ceil(spread / span))
    return log_ratios.argsort().tensor_split(max(1, count))


def near_objects(boxes: Tensor, scene: Scene) -> Tensor:
    """`[K, objects]`: too near to be a negative. A difficult box may be a crowd, and anything within it an object."""
    iou, iomin = iou_and_iomin(boxes, scene.boxes.to(boxes))
    return (iou > _NEGATIVE_IOU) | ((iomin > 0.5) & scene.difficult.to(boxes.device))
