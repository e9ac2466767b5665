"""NMS and `peaks` of `ops` as fused CPU loops."""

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


@compile_loop
def _mark_peaks(scores: np.ndarray, floor: float, is_peak: np.ndarray) -> None:
    planes, rows, columns = scores.shape
    for plane in range(planes):
        for row in range(rows):
            for column in range(columns):
                score = scores[plane, row, column]
                if score > np.float32(floor):
                    is_peak[plane, row, column] = True
                    for y in range(max(0, row - 1), min(rows, row + 2)):
                        for x in range(max(0, column - 1), min(columns, column + 2)):
                            is_peak[plane, row, column] &= scores[plane, y, x] <= score


def peaks(scores: Tensor, floor: float) -> Tensor:
    is_peak = np.zeros(scores.shape, bool)
    lowest = np.finfo(np.float32).min  # the loops are compiled for finite numbers
    _mark_peaks(np.maximum(as_array(scores), lowest), max(floor, float(lowest)), is_peak)
    return torch.from_numpy(np.stack(np.unravel_index(np.flatnonzero(is_peak), is_peak.shape), 1))
