"""Class probabilities from decision values, which never contradict the predicted class."""

import torch
from torch import Tensor

from visrec_torch.classifiers.rules import Pairwise, Rule
from visrec_torch.sparse import SparseRows


def fit_slopes(problems: SparseRows, decisions: Tensor) -> Tensor:
    """For each machine, the a > 0 for which sigmoid(a·f) best predicts the side of held-out examples.

    This is Platt's scaling with his softened targets. It has no intercept, so even odds stay at f = 0.

    Args:
        problems: `[P, N]`, each example's side times its weight.
        decisions: a held-out decision value for each of their entries.
    """
    machine, weights = problems.row_of_value, problems.values.abs()
    margins = decisions.double() * problems.values.sign()

    def per_machine(values: Tensor) -> Tensor:
        return torch.segment_reduce(values, "sum", offsets=problems.offsets)

    side = 2 * machine + (problems.values > 0)
    counts = torch.bincount(side, weights.sign(), 2 * len(problems))[side]
    targets = (counts + 1) / (counts + 2)
    # The likelihood's derivative rises with a, so bisect on log a.
    log_slopes = margins.new_zeros(len(problems))
    for halving in range(24):
        derivative = per_machine(weights * margins * ((log_slopes.exp()[machine] * margins).sigmoid() - targets))
        log_slopes -= derivative.sign() * 8 / 2**halving
    return log_slopes.exp()


def probabilities(rule: Rule, decisions: Tensor, slopes: Tensor, predicted: Tensor) -> Tensor:
    """`[N, classes]`, with its largest entry at `predicted`."""
    logits = decisions.double() * slopes[:, None]
    shares = _couple(rule, logits) if isinstance(rule, Pairwise) else rule(logits).sigmoid().clamp(min=1e-300)
    own = shares.gather(1, predicted[:, None])
    # Where another class comes out ahead, the evidence is divided: level it with the predicted one.
    level = (own + shares.amax(1, keepdim=True)) / 2
    shares = shares.minimum(level * (1 - 1e-6)).scatter(1, predicted[:, None], level)
    return shares / shares.sum(1, keepdim=True)


def _couple(rule: Pairwise, logits: Tensor) -> Tensor:
    """The second method of Wu, Lin and Weng (2004): minimise Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)², given pairwise odds r."""
    classes = torch.arange(rule.class_count, device=logits.device)
    sides = (classes - classes[:, None]).sign()
    beats = (logits.T[:, rule.pair_of] * sides).sigmoid().clamp(1e-7, 1 - 1e-7) * sides.abs()
    form = torch.diag_embed(beats.square().sum(1)) - beats * beats.mT
    # Adding 11ᵀ leaves the minimum on Σp = 1 where it is, and makes the system regular.
    shares = torch.linalg.solve(form + 1, torch.ones_like(beats[..., :1]))[..., 0]
    return shares.clamp(min=1e-300)
