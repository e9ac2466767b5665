"""Class probabilities from decision values."""

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.classifiers.rules import Pairwise, Rule
from visrec_torch.sparse import SparseRows


def fit_sigmoids(problems: SparseRows, decisions: Tensor) -> tuple[Tensor, Tensor]:
    """For each machine, the a ≥ 0 and b for which sigmoid(a·f + b) best predicts the side of held-out examples.

    This is Platt's scaling with his softened targets, by Newton's method as in Lin, Lin and Weng (2007).

    Args:
        problems: `[P, N]`, each example's side times its weight.
        decisions: a held-out decision value for each of their entries.
    """
    machine = problems.row_of_value
    weights = problems.values.abs()
    positive = problems.values > 0
    inputs = torch.stack([decisions.double(), torch.ones_like(weights)], 1)

    def per_machine(values: Tensor) -> Tensor:
        return torch.segment_reduce(values, "sum", offsets=problems.offsets)

    def logits(parameters: Tensor) -> Tensor:
        return (parameters[machine] * inputs).sum(1)

    def loss(parameters: Tensor) -> Tensor:
        return per_machine(F.binary_cross_entropy_with_logits(logits(parameters), targets, weights, reduction="none"))

    side = 2 * machine + positive
    counts = torch.bincount(side, weights.sign(), 2 * len(problems))[side]
    targets = torch.where(positive, counts + 1, 1) / (counts + 2)
    prior = (per_machine(weights * targets) / per_machine(weights)).nan_to_num(0.5).logit()
    parameters = uninformed = torch.stack([torch.zeros_like(prior), prior], 1)
    ridge = 1e-12 * torch.eye(2, device=prior.device)
    lengths = 0.5 ** torch.arange(8, device=prior.device)
    for _ in range(100):
        shares = logits(parameters).sigmoid()
        gradient = per_machine(inputs * (weights * (shares - targets))[:, None])
        curvature = (weights * shares * (1 - shares))[:, None, None] * inputs[:, :, None] * inputs[:, None]
        step = torch.linalg.solve_ex(per_machine(curvature) + ridge, gradient).result.nan_to_num(0, 0, 0)
        before = loss(parameters)
        gained = torch.zeros_like(prior, dtype=torch.bool)
        promising = (step * gradient).sum(1) > 1e-10 * before
        for length in lengths:
            better = promising & ~gained & (loss(parameters - length * step) < before)
            parameters = torch.where(better[:, None], parameters - length * step, parameters)
            gained = gained | better
            if (gained == promising).all():
                break
        if not gained.any():
            break
    slopes, intercepts = torch.where(parameters[:, :1] > 0, parameters, uninformed).T
    return slopes, intercepts


def probabilities(rule: Rule, logits: Tensor, predicted: Tensor | None) -> Tensor:
    """`[N, classes]` from each machine's log odds `[P, N]`. If `predicted` is given, its entry is the largest."""
    shares = _couple(rule, logits) if isinstance(rule, Pairwise) else rule(logits).sigmoid().clamp(min=1e-300)
    if predicted is None:
        return shares / shares.sum(1, keepdim=True)
    predicted_share = shares.gather(1, predicted[:, None])
    # Where another class comes out ahead, the evidence is divided: level it with the predicted one.
    level = (predicted_share + shares.amax(1, keepdim=True)) / 2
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
