"""How good boxes and window scores are."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from visrec_torch.errors import InputError
from visrec_torch.metrics.matching import match


class AveragePrecision(Metric):
    """One class's average precision (AP), as a torchmetrics class.

    Args:
        rule: "voc" matches boxes by their IoU and sums over all points, and "voc07" over 11. "uiuc" matches them by
            that set's own rule.
        iou: the least that makes a match.
        options: those of `torchmetrics.Metric`.

    Shape:
        `update` takes one image's detections, with `boxes` `[K, 4]` and `scores` `[K]`, and its truth, with `boxes` and
        optionally `difficult`. Boxes are x1, y1, x2, y2. `compute` gives a scalar.

    Example:
        >>> import torch
        >>> from visrec_torch import metrics
        >>> boxes = torch.tensor([[50.0, 50, 60, 60], [0, 0, 10, 10]])
        >>> metric = metrics.AveragePrecision()
        >>> metric.update({"boxes": boxes, "scores": torch.tensor([2.0, 1.0])}, {"boxes": boxes[1:]})
        >>> float(metric.compute())
        0.5
    """

    higher_is_better, full_state_update = True, False
    scores: list[Tensor]
    hits: list[Tensor]
    objects: Tensor

    def __init__(self, rule: str = "voc", iou: float = 0.5, **options: Any) -> None:
        super().__init__(**options)
        if rule not in ("voc07", "voc", "uiuc"):
            raise InputError(f"The rule is voc07, voc or uiuc, not {rule!r}.")
        self.rule, self.iou = rule, iou
        self.add_state("scores", [], dist_reduce_fx="cat")
        self.add_state("hits", [], dist_reduce_fx="cat")
        self.add_state("objects", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, detections: Mapping[str, Tensor], truth: Mapping[str, Tensor]) -> None:
        scores, order = detections["scores"].sort(descending=True, stable=True)
        difficult = truth.get("difficult", torch.zeros_like(truth["boxes"][:, 0], dtype=torch.bool))
        outcomes = match(detections["boxes"][order], truth["boxes"], difficult, self.rule, self.iou)[0]
        self.scores.append(scores[outcomes >= 0])
        self.hits.append(outcomes[outcomes >= 0])
        self.objects += (~difficult).sum()

    def curve(self) -> tuple[Tensor, Tensor, Tensor]:
        """Precision, recall and the score, after each detection."""
        scores, order = dim_zero_cat(self.scores).sort(descending=True, stable=True)
        right = dim_zero_cat(self.hits)[order].cumsum(0).double()
        return right / torch.arange(1, len(right) + 1, device=right.device), right / self.objects.clamp(min=1), scores

    def recall_at_equal_precision(self) -> float:
        """They are equal after as many detections as there are objects."""
        recall = self.curve()[1][: int(self.objects)]
        return float(recall[-1]) if len(recall) else 0.0

    def best_threshold(self) -> float | None:
        """Halfway between the two detections where F1 peaks."""
        precision, recall, scores = self.curve()
        if not recall.any():
            return None
        best = int((precision * recall / (precision + recall)).nan_to_num().argmax())
        return float(scores[best] + scores[best + 1]) / 2 if best + 1 < len(scores) else float(scores[best]) - 0.1

    def compute(self) -> Tensor:
        precision, recall, _ = self.curve()
        envelope = torch.cat([precision, precision.new_zeros(1)]).flip(0).cummax(0).values.flip(0)
        if self.rule == "voc07":
            return envelope[torch.searchsorted(recall, torch.arange(11, device=recall.device).double() / 10)].mean()
        return (envelope[:-1] * recall.diff(prepend=recall.new_zeros(1))).sum()


class DetectionRate(Metric):
    """The share of objects that are detected at a rate of false positives per window, as a torchmetrics class.

    Args:
        false_rate: the share of the background windows that may score above the threshold.
        options: those of `torchmetrics.Metric`.

    Shape:
        `update` takes windows' scores `[N]`, and a boolean `[N]` that is true for objects. `compute` gives a scalar.

    Example:
        >>> import torch
        >>> from visrec_torch import metrics
        >>> metric = metrics.DetectionRate(false_rate=0)
        >>> metric.update(torch.tensor([3.0, 2.0, 1.0]), torch.tensor([True, False, True]))
        >>> float(metric.compute())
        0.5
    """

    higher_is_better = True
    objects: list[Tensor]
    background: list[Tensor]

    def __init__(self, false_rate: float = 1e-4, **options: Any) -> None:
        super().__init__(**options)
        self.false_rate = false_rate
        self.add_state("objects", [], dist_reduce_fx="cat")
        self.add_state("background", [], dist_reduce_fx="cat")

    def update(self, scores: Tensor, is_object: Tensor) -> None:
        self.objects.append(scores[is_object])
        self.background.append(scores[~is_object])

    def curve(self, false_rates: Tensor) -> Tensor:
        objects = dim_zero_cat(self.objects)
        background = dim_zero_cat(self.background)
        allowed = (false_rates.double() * len(background) + 1e-9).long()
        background = torch.cat([background, background.new_full([1], -torch.inf)])
        thresholds = background.topk(int(allowed.max()) + 1).values[allowed]
        return (objects > thresholds[:, None]).double().mean(1)

    def compute(self) -> Tensor:
        return self.curve(torch.tensor([self.false_rate], dtype=torch.float64, device=self.device))[0]
