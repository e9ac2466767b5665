"""Making every class count, however few examples it has."""

import torch
from torch import Tensor
from torch.nn import functional as F

_SLOPE = 3  # log odds for each standard deviation of the scores; 8 did a little worse on six sets of photos


def equal_shares(labels: Tensor) -> Tensor:
    """Weights that sum to one, and give each class that occurs the same total."""
    sizes = labels.bincount()
    return 1 / (sizes[labels] * (sizes > 0).sum())


def fit_offsets(scores: Tensor, labels: Tensor) -> Tensor:
    """What to add to each class's held-out scores `[settings, N, classes]`, so that none is favoured.

    Class weights alone do nothing where an SVM separates its examples, as it does with many features: a rare class
    still scores too low on new images. These offsets make each class the answer equally often, among examples that
    are weighed by `equal_shares`. They are found by iterative scaling.
    """
    weights = equal_shares(labels).to(scores.dtype)
    wanted = weights @ F.one_hot(labels, scores.shape[2]).to(scores.dtype)
    deviations = scores - (weights @ scores)[:, None]
    unit = (weights @ deviations.square()).mean(1, keepdim=True).sqrt().clamp(min=1e-6) / _SLOPE
    logits, offsets = scores / unit[:, None], torch.zeros_like(scores[:, 0])
    for _ in range(100):
        answered = weights @ (logits + offsets[:, None]).softmax(2)
        offsets += torch.where(wanted > 0, (wanted / answered.clamp(min=1e-6)).log(), 0)
    return (offsets - offsets.mean(1, keepdim=True)) * unit
