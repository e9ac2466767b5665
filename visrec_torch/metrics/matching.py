"""Which detections are hits."""

import torch
from torch import Tensor
from torchvision.ops import box_iou


def match(
    boxes: Tensor, truths: Tensor, difficult: Tensor, rule: str = "voc", iou: float = 0.5
) -> tuple[Tensor, Tensor]:
    """For one class's boxes, best first: 1 for a hit, 0 for a false one, -1 to ignore; and which truths were found.

    By VOC's rule a box needs this `iou` with its best truth, and a second one there is false. By UIUC's, the
    errors of its centre and width, in quarters of the true size, must lie within the unit ball.
    """
    outcomes = torch.zeros_like(boxes[:, 0], dtype=torch.int64)
    is_found = torch.zeros_like(difficult)
    if len(boxes) == 0 or len(truths) == 0:
        return outcomes, is_found
    if rule == "uiuc":
        errors = boxes[:, None] - truths
        sizes = (truths[:, 2:] - truths[:, :2]) / 4
        apart = ((errors[..., :2] + errors[..., 2:]) / 2 / sizes).square().sum(2)
        quality, best = (1 + iou - apart - ((errors[..., 2] - errors[..., 0]) / sizes[:, 0]).square()).max(1)
    else:
        quality, best = box_iou(boxes, truths).max(1)
    close = (quality >= iou).nonzero()[:, 0]
    first = torch.full_like(difficult, len(boxes), dtype=torch.int64).scatter_reduce(0, best[close], close, "amin")
    is_found = first < len(boxes)
    outcomes[first[is_found]] = 1
    outcomes[close[difficult[best[close]]]] = -1
    return outcomes, is_found
