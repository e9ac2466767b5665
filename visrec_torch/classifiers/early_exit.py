"""Early exit from one-vs-one voting: the winner among linear machines, without evaluating every pair."""

import torch
from torch import Tensor

from visrec_torch._utils.tensors import inner_products, take
from visrec_torch.classifiers.rules import OneVsOne
from visrec_torch.classifiers.svm import LinearMachines, centred

_CHALLENGES = 4  # candidates in turn; the few rows that are left then play every pair


def early_exit_winners(machines: LinearMachines, vote: OneVsOne, x: Tensor) -> Tensor:
    """For each row, the class that beats all others and so wins the vote, or -1 where none was found.

    A candidate plays only its own matches. If it loses one, the class that beat it most clearly goes next.
    """
    x, classes = (
        centred(x, machines.origin, machines.weights),
        torch.arange(vote.class_count, device=x.device),
    )
    margins = inner_products(x, vote.class_sums(machines.weights), vote.class_sums(machines.bias[:, None])[:, 0])
    candidates = margins.argmax(1)
    winners = torch.full_like(candidates, -1)
    rows = torch.arange(len(x), device=x.device)
    for _ in range(_CHALLENGES):
        candidates, order = candidates.sort()
        rows = rows[order]
        players, counts = candidates.unique_consecutive(return_counts=True)
        decisions = [
            torch.addmm(machines.bias[pairs], take(x, group), take(machines.weights, pairs).T)
            for pairs, group in zip(vote.pair_of[players], rows.split(counts.tolist()), strict=True)
        ]
        sides = (classes - candidates[:, None]).sign()
        worst, rivals = (torch.cat(decisions) * sides).masked_fill_(sides == 0, torch.inf).min(1)
        won = worst > 0
        winners[rows[won]] = candidates[won]
        rows, candidates = rows[~won], rivals[~won]
        if len(rows) == 0:
            break
    return winners
