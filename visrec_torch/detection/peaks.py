"""The local maxima of score maps."""

import torch
from torch import Tensor
from torch.nn import functional as F


def is_peak(scores: Tensor) -> Tensor:
    """Which of `[..., rows, columns]` are no lower than their eight neighbours."""
    padded = F.pad(scores, [1, 1, 1, 1], value=-float("inf"))
    across = padded[..., :-2].maximum(padded[..., 1:-1]).maximum(padded[..., 2:])
    return scores >= across[..., :-2, :].maximum(across[..., 1:-1, :]).maximum(across[..., 2:, :])


def peaks(scores: Tensor, floor: float) -> Tensor:
    """`[K, 3]`: the template, row and column of each peak of `[T, rows, columns]` that is above `floor`."""
    return (is_peak(scores) & (scores > floor)).nonzero()


def peak_offsets(scores: Tensor, templates: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`[K, 2]`, along x and y: from each peak to the top of the parabola through it and its two neighbours."""
    padded, steps = F.pad(scores, [1, 1, 1, 1], value=-float("inf")), torch.eye(2, device=rows.device).long()
    drops = [
        scores[templates, rows, columns, None]
        - padded[templates[:, None], rows[:, None] + 1 + side * steps[1], columns[:, None] + 1 + side * steps[0]]
        for side in [-1, 1]
    ]
    return ((drops[0] - drops[1]) / (2 * (drops[0] + drops[1]))).nan_to_num(0.0)
