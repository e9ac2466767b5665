"""`ops.batched_nms` as a fused CPU loop."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.loops import as_array, compile_loop
from visrec_torch.detection.ops import VOTING_DECAY, VOTING_IOU

_LEAST_AREA = np.float32(1e-9)


@compile_loop
def _suppress(
    boxes: np.ndarray, scores: np.ndarray, overlap: float, by_union: bool, alive: np.ndarray, voted: np.ndarray
) -> None:
    """One group, best first."""
    for kept in range(len(boxes)):
        if not alive[kept]:
            continue
        left, top, right, bottom = boxes[kept]
        area, weights, sums = (right - left) * (bottom - top), 0.0, np.zeros(4)
        for other in range(len(boxes)):
            x1, y1, x2, y2 = boxes[other, 0], boxes[other, 1], boxes[other, 2], boxes[other, 3]
            width, height = min(right, x2) - max(left, x1), min(bottom, y2) - max(top, y1)
            if width <= 0 or height <= 0:
                continue
            intersection, other_area = width * height, (x2 - x1) * (y2 - y1)
            union = max(area + other_area - intersection, _LEAST_AREA)
            measure = union if by_union else max(min(area, other_area), _LEAST_AREA)
            if other > kept and intersection / measure > np.float32(overlap):
                alive[other] = False
            if intersection / union > np.float32(VOTING_IOU):
                weight = np.exp(VOTING_DECAY * min(max(scores[other] - scores[kept], -20), 0))
                weights += weight
                for edge in range(4):
                    sums[edge] += weight * boxes[other, edge]
        for edge in range(4):
            voted[kept, edge] = sums[edge] / weights if weights > 0 else boxes[kept, edge]


def batched_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, overlap: float, top_k: int, by_union: bool
) -> tuple[Tensor, Tensor]:
    order = np.lexsort((-as_array(scores), as_array(groups)))
    sorted_boxes, sorted_scores, sorted_groups = (as_array(column)[order] for column in (boxes, scores, groups))
    alive, voted, start = np.zeros(len(order), bool), np.empty_like(sorted_boxes), 0
    while start < len(order):
        end = int(sorted_groups.searchsorted(sorted_groups[start], "right"))
        best = slice(start, min(end, start + top_k))
        alive[best] = True
        _suppress(sorted_boxes[best], sorted_scores[best], overlap, by_union, alive[best], voted[best])
        start = end
    return torch.from_numpy(order[alive]), torch.from_numpy(voted[alive])
