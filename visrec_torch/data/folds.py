"""The one way in which examples are split."""

import numpy as np
import torch
from torch import Tensor


def assign_folds(labels: Tensor, groups: Tensor, count: int, seed: int) -> Tensor:
    """A fold for each example, such that a group stays together and each class is spread evenly.

    With fewer groups than `count`, each group is a fold.
    """
    label = labels.cpu().numpy()
    group = groups.unique(return_inverse=True)[1].cpu().numpy()
    sizes = np.zeros((group.max() + 1, label.max() + 1))
    np.add.at(sizes, (group, label), 1)
    shares = sizes / np.maximum(sizes.sum(0), 1)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(-sizes[order].sum(1), kind="stable")]
    held = np.zeros((min(count, len(sizes)), sizes.shape[1]))
    total = np.zeros(min(count, len(sizes)))
    fold_of_group = np.zeros(len(sizes), np.int64)
    for number, share, size in zip(order, shares[order], 1e-12 * sizes.sum(1)[order], strict=True):
        # Largest first, each to the fold that has least of its classes, and then least of anything.
        fold_of_group[number] = fold = (held @ share + total).argmin()
        held[fold] += share
        total[fold] += size
    return torch.from_numpy(fold_of_group[group]).to(labels.device)
