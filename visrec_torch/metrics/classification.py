"""How good class scores are."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import multiclass_confusion_matrix


class MeanRank(Metric):
    """The mean place of the true class when classes are sorted by score, from 1. Ties share their places.

    Shape:
        `update` takes scores `[N, classes]` and labels `[N]`. `compute` gives a scalar.

    Example:
        >>> import torch
        >>> from visrec_torch import metrics
        >>> float(metrics.MeanRank()(torch.tensor([[0.9, 0.1], [0.8, 0.2]]), torch.tensor([0, 1])))
        1.5
    """

    higher_is_better = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, scores: Tensor, labels: Tensor) -> None:
        true_scores = scores.gather(1, labels[:, None])
        self.total += (scores > true_scores).sum() + ((scores == true_scores).sum() + len(labels)) / 2
        self.count += len(labels)

    def compute(self) -> Tensor:
        return self.total / self.count


def confusion(scores: Tensor, labels: Tensor) -> Tensor:
    """The confusion matrix.

    Args:
        scores: `[N, classes]`, whose argmax is the answer.
        labels: `[N]`, the true classes.

    Returns:
        Counts `[classes, classes]`, with a row for each true class and a column for each answer.

    Example:
        >>> import torch
        >>> from visrec_torch import metrics
        >>> metrics.confusion(torch.tensor([[0.9, 0.1], [0.8, 0.2]]), torch.tensor([0, 1])).tolist()
        [[1, 0], [1, 0]]
    """
    return multiclass_confusion_matrix(scores.argmax(1), labels, scores.shape[1])


def classification_metrics(
    scores: Tensor, labels: Tensor, classes: Sequence[str], method: str = ""
) -> dict[str, float]:
    """A classifier's figures, as a run's `metrics.json` has them.

    Args:
        scores: `[N, classes]`, whose argmax is the answer.
        labels: `[N]`, the true classes.
        classes: their names.
        method: a name to put in every key, as in `error/METHOD`.

    Returns:
        `accuracy`, `error`, their `balanced_` forms, `mean_rank` and `class_error/CLASS`.

    Example:
        >>> import torch
        >>> from visrec_torch import metrics
        >>> scores = torch.tensor([[0.9, 0.1], [0.8, 0.2]])
        >>> metrics.classification_metrics(scores, torch.tensor([0, 1]), ["cat", "dog"])["class_error/dog"]
        1.0
    """
    counts, suffix = confusion(scores, labels), f"/{method}" if method else ""
    right, sizes = counts.diagonal().tolist(), counts.sum(1).tolist()
    recalls = [count / size for count, size in zip(right, sizes, strict=True) if size]
    return {
        f"balanced_accuracy{suffix}": fmean(recalls),
        f"balanced_error{suffix}": 1 - fmean(recalls),
        f"error{suffix}": (len(labels) - sum(right)) / len(labels),
        f"accuracy{suffix}": sum(right) / len(labels),
        f"mean_rank{suffix}": float(MeanRank()(scores, labels)),
        **{f"class_error{suffix}/{name}": (n - r) / n for name, r, n in zip(classes, right, sizes, strict=True) if n},
    }
