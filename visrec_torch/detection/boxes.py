"""Overlaps and suppression. Boxes are `[K, 4]`: x1, y1, x2, y2. It is plain torch, so an export needs nothing else."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.tensors import tile_rows


def clipped(boxes: Tensor, size: Tensor) -> Tensor:
    """Within an image of this width and height."""
    return boxes.clamp(min=0.0).minimum(size.tile([2]))


def log_shapes(boxes: Tensor) -> Tensor:
    """The logarithm of each box's width over its height."""
    return ((boxes[..., 2] - boxes[..., 0]) / (boxes[..., 3] - boxes[..., 1])).log()


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """`[..., A, B]` intersections: over the union, and over the smaller area."""
    a, b = first.movedim(-1, 0).contiguous().unsqueeze(-1), second.movedim(-1, 0).contiguous().unsqueeze(-2)
    shared = (a[2].minimum(b[2]) - a[0].maximum(b[0])).clamp_(min=0.0) * (
        a[3].minimum(b[3]) - a[1].maximum(b[1])
    ).clamp_(min=0.0)
    own, other = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return shared / (own + other - shared).clamp_(min=1e-9), shared / own.minimum(other).clamp_(min=1e-9)


def _greedy(boxes: Tensor, alive: Tensor, overlap: float, by_union: bool) -> Tensor:
    """Ones for those of the `alive` `[G, K]` boxes, best first in each row, that no better one which stays covers."""
    union, smaller = overlaps(boxes, boxes)
    beats = (union if by_union else smaller).gt_(overlap).triu_(1)
    # Each pass settles at least one more box, and usually a few passes settle all.
    stays, before = alive[:, None], -torch.ones_like(alive[:, None])
    while not torch.equal(stays, before):
        for _ in range(3):  # a test waits on the device
            stays, before = (stays @ beats).eq_(0).mul_(alive[:, None]), stays
    return stays[:, 0]


def _suppress_rows(boxes: Tensor, scores: Tensor, alive: Tensor, overlap: float, by_union: bool) -> Tensor:
    """Clears in `alive` the boxes that go, and gives where the others move. Only the few that stay meet all others."""
    moved, size = boxes.clone(), max(64, int(math.sqrt(tile_rows(boxes, 16 * len(boxes)))))
    for start in range(0, boxes.shape[1], size):
        end = start + size
        stays = _greedy(boxes[:, start:end], alive[:, start:end], overlap, by_union)
        alive[:, start:end] = stays
        stays, rows = stays.topk(max(1, int(stays.sum(1).max())))
        rows += start
        union, smaller = overlaps(boxes.take_along_dim(rows[..., None], 1), boxes)
        covered = (union.clone() if by_union else smaller).gt_(overlap)
        alive[:, end:] *= (stays[:, None] @ covered)[:, 0, end:] == 0
        votes = (scores[:, None] - scores.gather(1, rows)[..., None]).clamp_(-20.0, 0.0).mul_(3).exp_()
        votes.mul_(union.gt_(0.55))
        moved.scatter_(1, rows[..., None].expand(-1, -1, 4), votes @ boxes / votes.sum(2, keepdim=True))
    return moved


def ranked(scores: Tensor, groups: Tensor) -> Tensor:
    """The rows by group, and best first within each."""
    order = scores.argsort(descending=True, stable=True)
    return order[groups[order].argsort(stable=True)]


def _ranks(sorted_groups: Tensor) -> Tensor:
    return torch.arange(len(sorted_groups), device=sorted_groups.device) - torch.searchsorted(
        sorted_groups, sorted_groups
    )


def best_of_groups(scores: Tensor, groups: Tensor, most: int) -> Tensor:
    """The `ranked` rows of the `most` best in each group."""
    order = ranked(scores, groups)
    return order[_ranks(groups[order]) < most]


def suppress(
    boxes: Tensor, scores: Tensor, groups: Tensor, overlap: float, most: int, by_union: bool = False
) -> tuple[Tensor, Tensor]:
    """Non-maximum suppression among the `most` best of each group: the `ranked` rows that stay, and their boxes.

    A box goes when a better one of its group, which stays, shares more than `overlap` of the smaller of the two
    or, `by_union`, of their union.
    One that stays moves to the mean of its near copies, by score, which places it between strides and scales.
    """
    order = ranked(scores, groups)
    if len(order) == 0:
        return order, boxes
    groups = groups[order]
    ranks = _ranks(groups)
    last: list[int] = torch.stack([groups[-1], ranks.max()]).tolist()
    table = order.new_full([last[0] + 1, last[1] + 1], len(order)).index_put_([groups, ranks], order)[:, :most]
    boxes, scores = F.pad(boxes, [0, 0, 0, 1]), F.pad(scores, [0, 1])  # an empty box
    alive = (table < len(order)).float()
    moved = _suppress_rows(boxes[table], scores[table], alive, overlap, by_union)
    kept = alive.flatten().nonzero()[:, 0]
    return table.take(kept), moved.flatten(0, 1)[kept]
