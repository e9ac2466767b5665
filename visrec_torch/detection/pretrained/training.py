"""Gradient descent on the head."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from visrec_torch._utils.progress import track
from visrec_torch.detection.pretrained.examples import WhitenedMaps, Window, batches_of
from visrec_torch.detection.pretrained.head import DetectionHead
from visrec_torch.detection.pretrained.losses import detection_loss

_HIDDEN_RATE, _OUTPUT_RATE = 0.02, 0.003  # of Muon and of AdamW
_WEIGHT_DECAY, _MOMENTUM = 0.2, 0.9
_WARM_UP = 15  # steps


class Schedule(NamedTuple):
    """So many steps, whose learning rate rises to `peak` times the usual one, and ends by falling to 0."""

    steps: int
    peak: float
    seed: int

    def rate(self, step: int) -> float:
        return self.peak * min((step + 1) / _WARM_UP, 1, (1 - step / self.steps) / 0.7)


def orthogonalised(matrix: Tensor) -> Tensor:
    """A matrix that is no taller than wide, with all its singular values brought near 1 by Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        # Muon's coefficients, which trade exactness for a quick rise of the small values.
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class HeadTrainer:
    """Muon (Jordan et al. 2024) for the hidden layers, and AdamW for the rest.

    Muon moves every direction of a layer alike, and so needs far fewer steps. torch's own takes no convolutions, and
    works in bfloat16, in which most processors are slow.
    """

    def __init__(self, head: DetectionHead) -> None:
        self.head = head
        outputs = head.linear_classifier, head.per_cell, head.per_box
        layers = [layer for layer in head.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        self.hidden = [layer.weight for layer in layers if layer not in outputs]
        self.momenta = [torch.zeros_like(weight) for weight in self.hidden]
        others = [weight for weight in head.parameters() if all(weight is not hidden for hidden in self.hidden)]
        self.adam = torch.optim.AdamW(others, betas=(0.9, 0.95), weight_decay=_WEIGHT_DECAY, foreach=True)

    def state(self) -> dict[str, Any]:
        return {"head": self.head.state_dict(), "momenta": self.momenta, "adam": self.adam.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.head.load_state_dict(state["head"])
        self.momenta = [saved.to(weight) for saved, weight in zip(state["momenta"], self.hidden, strict=True)]
        self.adam.load_state_dict(state["adam"])

    def train(self, maps: WhitenedMaps, windows: Sequence[Window], schedule: Schedule, steps: range) -> float:
        """Take these of the schedule's steps, and return their mean loss."""
        losses = []
        batches: Iterable[list[Window]] = islice(batches_of(windows, schedule.seed), steps.start, steps.stop)
        for step, some in track(zip(steps, batches, strict=True), "Fitting the head", len(steps)):
            generator = torch.Generator().manual_seed(1_000_003 * schedule.seed + step)
            with torch.enable_grad():
                loss = detection_loss(self.head, maps.batch(some, generator), generator)
                self.head.zero_grad()
                loss.backward()
            self._update(schedule.rate(step))
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def _update(self, rate: float) -> None:
        nn.utils.clip_grad_norm_(self.head.parameters(), 5.0, foreach=True)
        self.adam.param_groups[0]["lr"] = _OUTPUT_RATE * rate
        self.adam.step()
        for weight, momentum in zip(self.hidden, self.momenta, strict=True):
            assert weight.grad is not None
            momentum.mul_(_MOMENTUM).add_(weight.grad)
            step = orthogonalised(weight.grad.add(momentum, alpha=_MOMENTUM).flatten(1)).view(weight.shape)
            weight.mul_(1 - _HIDDEN_RATE * rate * _WEIGHT_DECAY).sub_(step, alpha=_HIDDEN_RATE * rate)
