"""IoU, non-maximum suppression (NMS) with box voting, and the peaks of score maps.

Boxes are `[..., 4]`: x1, y1, x2, y2 in pixels. All of it is plain torch, so an exported detector needs nothing else.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import tile_rows

# A copy of a kept box needs this IoU to vote, a little more than makes a hit. It counts e⁻³ times as much for each unit
# of score that it lies lower, so a window on the SVM's margin hardly moves a sure one.
VOTING_IOU, VOTING_DECAY = 0.55, 3.0


def clip_boxes(boxes: Tensor, size: Tensor) -> Tensor:
    """Cut boxes to an image whose width and height are `size`."""
    return boxes.clamp(min=0.0).minimum(torch.cat([size, size], -1))


def log_aspect_ratios(boxes: Tensor) -> Tensor:
    """The logarithm of each box's width over its height."""
    return ((boxes[..., 2] - boxes[..., 0]) / (boxes[..., 3] - boxes[..., 1])).log()


def iou_and_iomin(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """For all pairs of `[..., A, 4]` and `[..., B, 4]`: the intersection over the union, and over the minimum area."""
    a = first.movedim(-1, 0).contiguous().unsqueeze(-1)
    b = second.movedim(-1, 0).contiguous().unsqueeze(-2)
    sides = a[2:].minimum(b[2:]).sub_(a[:2].maximum(b[:2])).clamp_(min=0.0)
    intersection, area_a, area_b = sides[0] * sides[1], (a[2:] - a[:2]).prod(0), (b[2:] - b[:2]).prod(0)
    union = area_a + area_b - intersection
    return intersection / union.clamp_(min=1e-9), intersection / area_a.minimum(area_b).clamp_(min=1e-9)


def _greedy_nms(overlaps: Tensor, alive: Tensor, overlap: float) -> Tensor:
    """NMS of boxes that are sorted by score, from their `overlaps` `[G, K, K]`. `alive` and the result are 0 or 1.

    A box is kept if no better box that is kept covers it. Repeating that rule for all boxes at once settles at least
    one more in each pass, and usually all in a few (Cluster-NMS, Zheng et al. 2020).
    """
    # A box that is not alive has a cover that nothing lifts.
    covers, dead = overlaps.gt_(overlap).triu_(1), 1 - alive[:, None]
    kept, previous, is_settled = alive[:, None], alive[:, None], False
    while not is_settled:
        for _ in range(4):  # passes between two comparisons, each of which waits for a GPU
            kept, previous = torch.baddbmm(dead, kept, covers).eq_(0), kept
        is_settled = torch.equal(kept, previous)
    return kept[:, 0]


def _box_voting(
    boxes: Tensor,
    scores: Tensor,
    kept_scores: Tensor,
    iou: Tensor,
    least_iou: float = VOTING_IOU,
    decay: float = VOTING_DECAY,
) -> Tensor:
    """Move each kept box to the weighted mean of its near copies (Gidaris and Komodakis 2015). Overwrites `iou`."""
    weights = (scores[:, None] - kept_scores[..., None]).clamp_(-20.0, 0.0).mul_(decay).exp_()
    weights.mul_(iou.gt_(least_iou))
    return weights @ boxes / weights.sum(2, keepdim=True)


def _nms_in_blocks(boxes: Tensor, scores: Tensor, alive: Tensor, overlap: float, by_union: bool) -> Tensor:
    """Clear the suppressed boxes in `alive`, and return the voted boxes.

    Only a block's few survivors are compared with all boxes, so memory does not grow with the square of their number.
    """
    block = max(64, int(math.sqrt(tile_rows(boxes, 16 * len(boxes)))))
    if boxes.shape[1] <= block:
        iou, iomin = iou_and_iomin(boxes, boxes)
        alive.copy_(_greedy_nms(iou.clone() if by_union else iomin, alive, overlap))
        return _box_voting(boxes, scores, scores, iou)
    voted = boxes.clone()
    for start in range(0, boxes.shape[1], block):
        end = start + block
        iou, iomin = iou_and_iomin(boxes[:, start:end], boxes[:, start:end])
        kept = _greedy_nms(iou if by_union else iomin, alive[:, start:end], overlap)
        alive[:, start:end] = kept
        kept, columns = kept.topk(max(1, int(kept.sum(1).max())))
        columns += start
        iou, iomin = iou_and_iomin(boxes.take_along_dim(columns[..., None], 1), boxes)
        covered = (iou.clone() if by_union else iomin).gt_(overlap)
        alive[:, end:] *= (kept[:, None] @ covered)[:, 0, end:] == 0
        means = _box_voting(boxes, scores, scores.gather(1, columns), iou)
        voted.scatter_(1, columns[..., None].expand(-1, -1, 4), means)
    return voted


def sort_by_group(scores: Tensor, groups: Tensor) -> Tensor:
    """The indices that sort by group, and by falling score within each. Ties keep their order."""
    order = scores.argsort(descending=True, stable=True)
    return order[groups[order].argsort(stable=True)]


def _rank_in_group(sorted_groups: Tensor) -> Tensor:
    group_starts = torch.searchsorted(sorted_groups, sorted_groups)
    return torch.arange(len(sorted_groups), device=sorted_groups.device) - group_starts


def top_k_per_group(scores: Tensor, groups: Tensor, k: Tensor) -> Tensor:
    """The indices of each group's `k` best, in the order of `sort_by_group`. `k` is given for each score."""
    order = sort_by_group(scores, groups)
    return order[_rank_in_group(groups[order]) < k[order]]


@fused_in("ops_numba", torch.float32)
def batched_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor, overlap: float, top_k: int, by_union: bool
) -> tuple[Tensor, Tensor]:
    """Greedy non-maximum suppression with box voting, in all groups at once.

    Args:
        boxes: `[K, 4]`.
        scores: `[K]`.
        groups: `[K]`, such as a number for each image and class. Boxes of different groups never suppress each other.
        overlap: a box is suppressed where it overlaps a better, kept one by more than this.
        top_k: how many of each group's best boxes take part.
        by_union: measure overlap as IoU, and not as the intersection over the smaller box.

    Returns:
        The indices of the kept boxes, in the order of `sort_by_group`, and those boxes after voting, which places
        them between the strides and scales that were searched.
    """
    order = sort_by_group(scores, groups)
    if len(order) == 0:
        return order, boxes
    groups = groups[order]
    ranks = _rank_in_group(groups)
    last: list[int] = torch.stack([groups[-1], ranks.max()]).tolist()
    # A row of indices for each group. Short rows are filled with the index of an empty box that is appended.
    table = order.new_full([last[0] + 1, last[1] + 1], len(order)).index_put_([groups, ranks], order)[:, :top_k]
    boxes, scores = F.pad(boxes, [0, 0, 0, 1]), F.pad(scores, [0, 1])
    alive = (table < len(order)).float()
    voted = _nms_in_blocks(boxes[table], scores[table], alive, overlap, by_union)
    kept = alive.flatten().nonzero()[:, 0]
    return table.take(kept), voted.flatten(0, 1)[kept]


def is_local_maximum(scores: Tensor) -> Tensor:
    """Which of `[..., rows, columns]` are no lower than their eight neighbours."""
    if not scores.is_cpu:  # one launch. A CPU is quicker an axis at a time
        return scores >= F.max_pool2d(scores.flatten(0, -3), 3, 1, 1).view_as(scores)
    padded = F.pad(scores, [1, 1, 1, 1], value=-float("inf"))
    across = padded[..., :-2].maximum(padded[..., 1:-1]).maximum(padded[..., 2:])
    return scores >= across[..., :-2, :].maximum(across[..., 1:-1, :]).maximum(across[..., 2:, :])


@fused_in("ops_numba", torch.float32)
def peaks(scores: Tensor, floor: float) -> Tensor:
    """`[K, 3]`: the template, row and column of each local maximum of `[T, rows, columns]` above `floor`."""
    return (is_local_maximum(scores) & (scores > floor)).nonzero()


def subcell_offsets(scores: Tensor, templates: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`[K, 2]`, along x and y: from each peak to the top of the parabola through it and its two neighbours."""
    padded = F.pad(scores, [1, 1, 1, 1], value=-float("inf"))
    steps = torch.eye(2, device=rows.device).long()
    drops = [
        scores[templates, rows, columns, None]
        - padded[templates[:, None], rows[:, None] + 1 + side * steps[1], columns[:, None] + 1 + side * steps[0]]
        for side in [-1, 1]
    ]
    return ((drops[0] - drops[1]) / (2 * (drops[0] + drops[1]))).nan_to_num(0.0)
