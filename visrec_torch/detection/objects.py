"""A scene's objects beside a scorer's windows: which window stands for each, and which are clear of them all."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from visrec_torch.data.images import in_threads
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.boxes import log_shapes, overlaps
from visrec_torch.detection.components import Components
from visrec_torch.detection.pyramid import Pyramid, cut, locate, to_input
from visrec_torch.detection.templates import Bank
from visrec_torch.progress import track

Scorer = Bank | Components


def loaded(scenes: Sequence[Scene], device: torch.device, description: str) -> Iterator[tuple[Scene, Tensor]]:
    for scene, image in track(
        zip(scenes, in_threads(lambda scene: scene.load(), scenes, 2), strict=True), description, len(scenes)
    ):
        yield scene, image.to(device)


def suited(scorer: Scorer, scene: Scene, classes: Sequence[str], every: bool = False) -> Iterator[tuple[Tensor, int]]:
    """Each usable box with the template of its class that is nearest in shape or, with `every`, with all of them."""
    boxes, labels = scene.boxes.new_tensor(scorer.box_list), scene.boxes.new_tensor(scorer.label_list)
    shapes = log_shapes(boxes)
    for box, name, difficult in zip(scene.boxes, scene.names, scene.difficult, strict=True):
        if not difficult:
            own = (labels == classes.index(name)).nonzero()[:, 0]
            apart = (shapes[own] - log_shapes(box)).abs()
            yield from (
                (box, template) for template in own[apart <= apart.min() + 1e-4].tolist()[: None if every else 1]
            )


def framed_object(scorer: Scorer, template: int, image: Tensor, box: Tensor, margin: int) -> Tensor:
    """The template's window around an object, with `margin` more pixels on each side."""
    height, width = scorer.windows[template]
    return cut(image, box, box.new_tensor(scorer.box_list[template]) + margin, height + 2 * margin, width + 2 * margin)


def near_objects(boxes: Tensor, scene: Scene) -> Tensor:
    """`[K, objects]`: too near to be a negative. A difficult box may be a crowd, and anything within it an object."""
    union, smaller = overlaps(boxes, scene.boxes.to(boxes))
    return (union > 0.3) | ((smaller > 0.5) & scene.difficult.to(boxes.device))


def clear_of_objects(scorer: Scorer, pyramid: Pyramid, scene: Scene, classes: Sequence[str], windows: Tensor) -> Tensor:
    """Which `windows` `[K, 3]` (template, row, column) are plainly not an object of their class."""
    if len(scene.boxes) == 0:
        return torch.ones_like(windows[:, 0], dtype=torch.bool)
    boxes = to_input(
        pyramid, *locate(pyramid, scorer.stride, windows[:, 1], windows[:, 2]), scorer.boxes[windows[:, 0]]
    )
    labels = windows.new_tensor([classes.index(name) for name in scene.names])
    return ~(near_objects(boxes, scene) & (scorer.labels[windows[:, 0], None] == labels)).any(1)
