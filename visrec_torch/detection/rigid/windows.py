"""A scene's objects beside a scorer's windows: which window stands for each object, and which are negatives."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.ground_truth import near_objects
from visrec_torch.detection.ops import log_aspect_ratios
from visrec_torch.detection.pyramid import Pyramid, crop_and_resize, locate, to_input
from visrec_torch.detection.rigid.bank import Bank
from visrec_torch.detection.rigid.components import Components

Scorer = Bank | Components


def assign_templates(
    scorer: Scorer, scene: Scene, classes: Sequence[str], all_ties: bool = False
) -> Iterator[tuple[Tensor, int]]:
    """Each usable box, with the template of its class that is nearest in aspect ratio.

    The components of one object all have its box, and with `all_ties` each of them is given.
    """
    labels = scene.boxes.new_tensor(scorer.label_list)
    ratios = log_aspect_ratios(scene.boxes.new_tensor(scorer.box_list))
    for box, name, difficult in zip(scene.boxes, scene.names, scene.difficult, strict=True):
        if not difficult:
            templates = (labels == classes.index(name)).nonzero()[:, 0]
            distances = (ratios[templates] - log_aspect_ratios(box)).abs()
            nearest = templates[distances <= distances.min() + 1e-4].tolist()
            for template in nearest if all_ties else nearest[:1]:
                yield box, template


def object_window(scorer: Scorer, template: int, image: Tensor, box: Tensor, margin: int) -> Tensor:
    """The pixels of the template's window around an object, with `margin` more on each side."""
    height, width = scorer.windows[template]
    target = box.new_tensor(scorer.box_list[template]) + margin
    return crop_and_resize(image, box, target, height + 2 * margin, width + 2 * margin)


def is_negative(scorer: Scorer, pyramid: Pyramid, scene: Scene, classes: Sequence[str], windows: Tensor) -> Tensor:
    """Which `windows` `[K, 3]` (template, row, column) are plainly not an object of their class."""
    if len(scene.boxes) == 0:
        return torch.ones_like(windows[:, 0], dtype=torch.bool)
    levels, corners = locate(pyramid, scorer.stride, windows[:, 1], windows[:, 2])
    boxes = to_input(pyramid, levels, corners, scorer.boxes[windows[:, 0]])
    labels = windows.new_tensor([classes.index(name) for name in scene.names])
    return ~(near_objects(boxes, scene) & (scorer.labels[windows[:, 0], None] == labels)).any(1)
