"""What the head is asked to give. A score's target is how well its box fits, so the best box ranks first."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.detection.ops import iou_and_iomin
from visrec_torch.detection.pretrained.head import DetectionHead, cell_centres

IGNORED = -1  # the label of a box that is neither an object nor background
_SPREAD = 0.14  # of an object's Gaussian, as a share of its size. Cells further out place its far edges badly.
_BOX_WEIGHT = 2.0  # of the boxes' loss against the scores', as in Generalized Focal Loss (Li et al. 2020)
_MATCH_IOU = 0.35  # from which the second stage learns to move a box onto an object
_BOXES_PER_CELL = 1 / 12  # on which the second stage trains


class Batch(NamedTuple):
    maps: Tensor  # [N, C, rows, columns]
    boxes: Tensor  # [N, K, 4] in cells, filled up with empty ones
    labels: Tensor  # [N, K]


def iou_and_giou(boxes: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """Of each box with its own truth. Generalised IoU also falls with their distance (Rezatofighi et al. 2019)."""

    def area(top_left: Tensor, bottom_right: Tensor) -> Tensor:
        sides = (bottom_right - top_left).clamp(min=0)
        return sides[..., 0] * sides[..., 1]

    (start, end), (true_start, true_end) = boxes.chunk(2, -1), truths.chunk(2, -1)
    intersection = area(start.maximum(true_start), end.minimum(true_end))
    union = (area(start, end) + area(true_start, true_end) - intersection).clamp(min=1e-6)
    hull = area(start.minimum(true_start), end.maximum(true_end)).clamp(min=1e-6)
    iou = intersection / union
    return iou, iou - 1 + union / hull


def assign_cells(maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`[N, cells]` each: how central a cell is in its object, from 0 to 1; which object; and that one's sum of those.

    An object is a Gaussian whose nearest cell counts as 1, so the smallest has one too. Where objects overlap, a
    small one is favoured, since a large one has other cells.
    """
    sizes = boxes[..., 2:] - boxes[..., :2]
    offsets = cell_centres(maps) - (boxes[..., :2] + sizes / 2)[:, :, None]
    exponents = -(offsets / (_SPREAD * sizes).clamp(min=0.5)[:, :, None]).square().sum(3) / 2
    centrality = (exponents - exponents.amax(2, keepdim=True)).clamp(min=-9).exp()
    centrality = centrality * ((centrality > 0.05) & (sizes[..., :1] > 0))
    objects = (centrality / sizes.prod(2, keepdim=True).clamp(min=1e-3) ** 0.25).max(1).indices
    return centrality.gather(1, objects[:, None])[:, 0], objects, centrality.sum(2).gather(1, objects)


def _quality_focal_loss(log_odds: Tensor, labels: Tensor, qualities: Tensor) -> Tensor:
    """Cross-entropy that fades as the target nears (Li et al. 2020), so that the hard negatives are what counts."""
    targets = torch.zeros_like(log_odds).scatter_(2, labels.clamp(min=0)[..., None], qualities[..., None])
    entropy = F.binary_cross_entropy_with_logits(log_odds, targets, reduction="none")
    return (entropy * (log_odds.sigmoid() - targets).square()).sum(2)


def detection_loss(head: DetectionHead, batch: Batch, generator: torch.Generator) -> Tensor:
    """Of both stages."""
    log_odds, boxes, last_layer = head(batch.maps)
    centrality, objects, mass = assign_cells(batch.maps, batch.boxes)
    labels = batch.labels.gather(1, objects)
    # An object counts by the square root of its cells, so that large ones do not drown the small.
    weights = torch.where(centrality > 0, (2 / mass.clamp(min=1)).sqrt() * (labels != IGNORED), 1)
    iou, giou = iou_and_giou(boxes, batch.boxes.take_along_dim(objects[..., None], 1))
    losses = _quality_focal_loss(log_odds, labels, centrality.sqrt() * iou.detach().clamp(min=0.1))
    losses = losses + _BOX_WEIGHT * centrality * (1 - giou)
    first_stage = (weights * losses).sum() / (weights * centrality).sum().clamp(min=1)
    promise = (log_odds.detach().amax(2).sigmoid() + centrality) * weights.square()
    return first_stage + _second_stage_loss(head, last_layer, _mine_boxes(boxes.detach(), promise, generator), batch)


def _mine_boxes(boxes: Tensor, promise: Tensor, generator: torch.Generator) -> Tensor:
    """Boxes on objects and hard negatives, drawn in proportion to `promise`. Each is shaken a little."""
    count = max(1, int(_BOXES_PER_CELL * boxes.shape[1]))
    waits = -torch.rand(promise.shape, generator=generator, device="cpu").to(promise).log()
    chosen = boxes.take_along_dim((promise / waits).topk(count).indices[..., None], 1)
    shake = 0.07 * torch.randn(chosen.shape, generator=generator, device="cpu").to(chosen)
    return chosen + shake * (chosen[..., 2:] - chosen[..., :2]).tile([2])


def _second_stage_loss(head: DetectionHead, last_layer: Tensor, proposals: Tensor, batch: Batch) -> Tensor:
    overlaps, objects = iou_and_iomin(proposals, batch.boxes)[0].max(2)
    labels, is_near = batch.labels.gather(1, objects), overlaps > _MATCH_IOU
    is_object = is_near & (labels != IGNORED)
    log_odds, boxes = head.refine(last_layer, proposals)
    iou, giou = iou_and_giou(boxes, batch.boxes.take_along_dim(objects[..., None], 1))
    qualities = is_object * ((iou.detach() - 0.3) / 0.6).clamp(0, 1)  # nothing at an IoU of 0.3, and all from 0.9
    losses = _quality_focal_loss(log_odds, labels, qualities) * (is_object | ~is_near)
    return (losses + _BOX_WEIGHT * is_object * (1 - giou)).sum() / is_object.sum().clamp(min=1)
