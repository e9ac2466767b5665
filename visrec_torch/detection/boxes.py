"""Overlaps and suppression. Boxes are `[K, 4]`: x1, y1, x2, y2. It is plain torch, so an export needs nothing else."""

import torch
from torch import Tensor


def clipped(boxes: Tensor, size: Tensor) -> Tensor:
    """Within an image of this width and height."""
    return boxes.clamp(min=0.0).minimum(size.tile([2]))


def log_shapes(boxes: Tensor) -> Tensor:
    """The logarithm of each box's width over its height."""
    return ((boxes[..., 2] - boxes[..., 0]) / (boxes[..., 3] - boxes[..., 1])).log()


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """`[A, B]` intersections: over the union, and over the smaller area."""
    a, b = first.T.contiguous()[:, :, None], second.T.contiguous()[:, None]
    shared = (a[2].minimum(b[2]) - a[0].maximum(b[0])).clamp_(min=0.0) * (
        a[3].minimum(b[3]) - a[1].maximum(b[1])
    ).clamp_(min=0.0)
    own, other = (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])
    return shared / (own + other - shared).clamp_(min=1e-9), shared / own.minimum(other).clamp_(min=1e-9)


def suppress(boxes: Tensor, scores: Tensor, labels: Tensor, overlap: float) -> tuple[Tensor, Tensor]:
    """Greedy suppression of boxes that come best first: the rows that stay, and their boxes.

    A box goes when a better one of its class, which stays, covers more than `overlap` of the smaller of the two.
    One that stays moves to the mean of its near copies, by score, which places it between strides and scales.
    """
    union, smaller = overlaps(boxes, boxes)
    same = labels[:, None] == labels
    beats = ((smaller > overlap) & same).float().triu_(1)
    # Each pass settles at least one more box, and usually a few passes settle all.
    stays, before = torch.ones_like(scores), torch.zeros_like(scores)
    while not torch.equal(stays, before):
        stays, before = (stays @ beats == 0).float(), stays
    rows = stays.nonzero()[:, 0]
    votes = (3 * (scores - scores[rows, None]).clamp(max=0.0)).exp() * ((union[rows] > 0.55) & same[rows])
    return rows, votes @ boxes / votes.sum(1, keepdim=True)
