"""A study of how recognisers fare on corrupted views, among all objects and among a few."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from visrec_torch._utils.progress import track
from visrec_torch.classifiers import SVM, ImageClassifier, LinearMachines, Tournament
from visrec_torch.data.dataset import Dataset
from visrec_torch.features.corruptions import Corruption
from visrec_torch.tasks.classification.extraction import framed_batches

_DRAWS = 32  # random subsets of the objects, enough for a steady mean


@dataclass
class Robustness:
    """Measures `error/CONDITION`, and for a linear tournament also `error/CONDITION/hardest_32` and `hardest_30`.

    Attributes:
        tables: groups of conditions, named as `Corruption.named` reads them.
        method: the recogniser to test, unless a condition's name holds "size_N", which is then the method.
        players: objects in a subset. A set with fewer than half as many again uses two thirds of its objects.
    """

    tables: Mapping[str, Iterable[str]]
    method: str
    players: int = 32

    def __call__(
        self, models: dict[str, ImageClassifier], dataset: Dataset, rows: Tensor, seed: int
    ) -> tuple[dict[str, float], dict[str, Any]]:
        main = models[self.method]
        device = next(main.buffers()).device
        clean = Corruption()
        views = [clean(images) for _, images in framed_batches(dataset, rows.tolist(), main.frame, device, "Views")]
        labels = dataset.labels[rows].to(device)
        hardest, draws = self._subsets(main, seed)

        metrics: dict[str, float] = {}
        names = ["clean", *(name for table in self.tables.values() for name in table)]
        for name in track(names, "Corruptions", len(names)):
            model = models[size[0] if (size := re.search(r"size_\d+", name)) else self.method]
            spoilt = re.sub(r"size_\d+_?", "", name)  # every size sees the same views
            corrupt = Corruption.named(name, zlib.crc32(f"{seed} {spoilt}".encode()))
            features = torch.cat([model.features(corrupt(batch)) for batch in views])
            if not hardest:
                metrics[f"error/{name}"] = float((model.head(features).argmax(1) != labels).double().mean())
                continue
            assert isinstance(model.head, SVM)
            rule = model.head.rule
            assert isinstance(rule, Tournament)
            decisions = model.head.machines(features)
            metrics[f"error/{name}"] = _error(rule, decisions, labels, torch.arange(rule.class_count, device=device))
            for players in hardest:
                metrics[f"error/{name}/hardest_{len(players)}"] = _error(rule, decisions, labels, players)
            if name == "clean":
                errors = [_error(rule, decisions, labels, players) for players in draws]
                metrics |= {"error/random_draws": sum(errors) / _DRAWS, "perfect_draws": errors.count(0) / _DRAWS}
        return metrics, {"hardest": [players.cpu() for players in hardest]}

    def _subsets(self, model: ImageClassifier, seed: int) -> tuple[list[Tensor], list[Tensor]]:
        """The objects with the narrowest margins, with and without the closest pair, and random draws."""
        machines = getattr(model.head, "machines", None)
        rule = getattr(model.head, "rule", None)
        if not (isinstance(machines, LinearMachines) and isinstance(rule, Tournament) and rule.class_count >= 6):
            return [], []
        count = min(self.players, 2 * rule.class_count // 3)
        device = machines.weights.device
        closest_first = rule.pairs(device).T[machines.weights.norm(dim=1).argsort(descending=True)]
        hardest = torch.tensor(list(dict.fromkeys(closest_first.flatten().tolist()))[:count], device=device)
        noise = torch.rand(_DRAWS, rule.class_count, generator=torch.Generator().manual_seed(seed), device="cpu")
        return [hardest, hardest[2:]], list(noise.argsort(1)[:, :count].to(device))


def _error(rule: Tournament, decisions: Tensor, labels: Tensor, players: Tensor) -> float:
    """Of a tournament among some objects, on their own views."""
    is_player = torch.isin(labels, players)
    wrong = rule.rounds(decisions, players.sort().values)[-1][0] != labels
    return float((wrong & is_player).sum()) / max(1, int(is_player.sum()))
