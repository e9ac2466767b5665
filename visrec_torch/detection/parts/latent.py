"""The latent SVM of one class: it chooses each object's window and parts, mines negatives, and fits to both."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from visrec_torch import processes
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.boxes import log_shapes
from visrec_torch.detection.designs import shape_groups
from visrec_torch.detection.mining import MARGIN, mine
from visrec_torch.detection.parts.component import Component, assemble, face_one_way
from visrec_torch.detection.parts.maps import CellMaps, step_at
from visrec_torch.detection.parts.model import PartModel
from visrec_torch.detection.parts.search import Catch, Search
from visrec_torch.errors import InputError, check_positive

_FEW = 300  # objects of a pair, below which each counts for more
_EASY = 600  # negatives of a pair that are kept beyond the margin
_KEPT = 12  # negatives that a pair may keep from one scene


@dataclass(kw_only=True)
class PartDesign:
    """How part models are trained.

    Attributes:
        C, positive_weight: the cost of a mistake, and how many times more an object's counts.
        components: the most aspect ratios of a class. Each comes with its mirror image.
        parts: of each component.
        root_rounds, part_rounds: of choosing windows and mining, before and after the parts are placed.
        images: the most that a round searches, with objects and without. The last two rounds search all.
        megabytes: for the examples, with the solver's copies of them.
        cache: keep each image's features on disk.
        mirror: whether an object's mirror image is one too. `None` lets validation decide for each class.
        levels, viewpoints, min_height, max_height: as for `PartDetector`.
    """

    C: float = 0.002
    positive_weight: float = 6.0
    components: int = 3
    parts: int = 8
    root_rounds: int = 2
    part_rounds: int = 3
    images: int = 800
    megabytes: float = 2048
    cache: bool = True
    mirror: bool | None = None
    levels: int = 5
    viewpoints: bool = False
    min_height: float | None = None
    max_height: float | None = None

    def __post_init__(self) -> None:
        check_positive(**{name: value for name, value in vars(self).items() if not isinstance(value, bool)})
        for name in ("components", "parts", "root_rounds", "part_rounds", "images", "levels"):
            if not isinstance(getattr(self, name), int):
                raise InputError(f"{name} must be a whole number, not {getattr(self, name)}.")


@dataclass
class _Examples:
    """Those of one pair of components. A window's or an object's newest example replaces its older one."""

    objects: dict[int, Tensor] = field(default_factory=dict)
    negatives: dict[int, Tensor] = field(default_factory=dict)
    unseen_loss: float = 0.0  # of the examples that came after the last fit


class LatentSVM:
    """`boxes` `[K, 4]` are the class's own, and set the roots' shapes and the scales. `budget` is in bytes."""

    def __init__(self, design: PartDesign, boxes: Tensor, budget: float) -> None:
        self.design, self.budget = design, budget
        self.mirror = True  # whether an object's mirror image is an object too
        areas, shapes = (boxes[:, 2:4] - boxes[:, :2]).prod(1), log_shapes(boxes)
        # Enlarge where many objects are smaller than a root, and shrink where next to none is that small.
        zoom = max((1500 / float(areas.quantile(0.2))) ** 0.5, min(1, (5000 / float(areas.quantile(0.02))) ** 0.5))
        self.zoom = 2 ** (-step_at(min(zoom, 4), design.levels) / design.levels)
        self.components, groups = [], shape_groups(shapes, design.components, 0.3)
        self.borders = torch.tensor([float(shapes[rows[0]]) for rows in groups[1:]])
        for rows in groups:
            cells = float((areas[rows].quantile(0.2) * self.zoom**2).clamp(3000, 5000)) / 64
            shape = float(shapes[rows].median().exp().clamp(1 / 10, 10))
            height, width = (max(3, round(math.sqrt(cells * ratio))) for ratio in (1 / shape, shape))
            self.components.append(Component.blank(height, width, boxes.device))
        self.regression = boxes.new_zeros(2 * len(self.components), 3, 4)
        self._forget()

    def model(self) -> PartModel:
        return assemble(self.components, self.regression, self.zoom, self.mirror)

    def _searcher(self, starting: bool) -> PartModel:
        """Mining needs only some of the hardest windows, so its estimates are rougher. New parts only echo the root."""
        model = self.model()
        model.rank, model.doubt = 0 if starting else 8, 0.5
        return model

    def _forget(self) -> None:
        """A value takes two bytes to keep, and ten more in the one SVM that is being fitted."""
        widths = [component.width for component in self.components]
        self.examples = [_Examples() for _ in widths]
        self.capacity = max(48, int(self.budget / (2 * sum(widths) + 10 * max(widths))))

    def place_parts(self) -> None:
        self.components = [component.with_parts(self.design.parts) for component in self.components]
        self.regression = self.regression.new_zeros(len(self.regression), 2 * self.design.parts + 3, 4)
        self._forget()

    def train(
        self,
        numbers: Sequence[int],
        read: Callable[[int], tuple[Scene, CellMaps]],
        generator: torch.Generator,
        regress: bool,
    ) -> None:
        """One round on some scenes, which `read` gives with this class's boxes alone.

        A pair is fitted again as soon as its new examples matter: many small steps settle where a few large ones
        swing. The first round of a stage only gathers examples. While the roots are blank, an object's window is the
        one that fits it best, and negatives are random. To `regress` is to fit the boxes' regression too.
        """
        starting, count, arranged = not any(own.objects for own in self.examples), len(numbers), []
        model, blank = self._searcher(starting), not any(own.root.any() for own in self.components)
        share = min(_KEPT, -(-min(1000, self.capacity // 3) // count)) if starting else _KEPT
        # Until their scores compare, the pairs keep to their own shapes.
        borders = None if model.parts.numel() and not starting else self.borders.to(model.bias)
        wave, luck = 1, generator
        if processes.count() > 1:  # every process must draw alike from `generator`, to fit alike
            seed = int(torch.randint(2**31, (), generator=generator, device="cpu")) + processes.rank()
            wave, luck = 4, torch.Generator().manual_seed(seed)

        def look(done: int) -> tuple[Catch | None, Catch | None]:
            search = Search(model, *read(numbers[done]), blank, luck)
            objects, edges = search.objects(borders), min(-(-300 // count), share) * (done < 300)
            if starting and done * share >= self.capacity // 3:
                return objects, None
            return objects, search.negatives(share, edges, -torch.inf if starting else MARGIN)

        def keep(done: int, catch: tuple[Catch | None, Catch | None]) -> None:
            objects, negatives = catch
            if objects is not None:
                self._add_objects(objects, numbers[done])
                arranged.append(objects.arrangement)
            if negatives is not None:
                self._add_negatives(negatives, numbers[done])

        def refit() -> None:
            nonlocal model
            due = [] if starting else [pair for pair, own in enumerate(self.examples) if self._is_due(own)]
            for pair in due:
                self._fit(pair, blank, generator)
            model = self._searcher(starting) if due else model

        mine(count, wave, lambda own: list(map(look, own)), keep, refit)
        for pair in range(len(self.components)):
            self._fit(pair, blank, generator)
        if arranged and regress:
            self.regression = fit_regression(len(model.sizes), *map(torch.cat, zip(*arranged, strict=True)))

    def _add_objects(self, found: Catch, number: int) -> None:
        keys = found.keys + number * 2**20
        new = ~keys.new_tensor(
            [any(key in own.objects for own in self.examples) for key in keys.tolist()], dtype=torch.bool
        )
        for own, (rows, examples) in zip(self.examples, found.examples, strict=True):
            for key in keys.tolist():
                own.objects.pop(key, None)
            rows = rows[: self.capacity // 3 - len(own.objects)]
            own.objects.update(_by_key(keys[rows], examples[: len(rows)]))
            own.unseen_loss += self._weight(own) * float((1 - found.scores[rows[new[rows]]]).clamp(min=0).sum())

    def _add_negatives(self, found: Catch, number: int) -> None:
        keys = found.keys + number * 2**40
        for own, (rows, examples) in zip(self.examples, found.examples, strict=True):
            new = ~rows.new_tensor([key in own.negatives for key in keys[rows].tolist()], dtype=torch.bool)
            own.unseen_loss += float((found.scores[rows[new]] + 1).clamp(min=0).sum())
            own.negatives.update(_by_key(keys[rows], examples))

    def _weight(self, own: _Examples) -> float:
        """Of an object against a negative. Where they are few, an SVM would rather give them all up."""
        return self.design.positive_weight * max(1, _FEW / max(1, len(own.objects))) ** 0.5

    def _is_due(self, own: _Examples) -> bool:
        full = len(own.objects) + len(own.negatives) >= self.capacity
        return full or own.unseen_loss > 0.3 * max(500, 2 * len(own.objects))

    def _fit(self, pair: int, blank: bool, generator: torch.Generator) -> None:
        component, own, design = self.components[pair], self.examples[pair], self.design
        own.unseen_loss, count = 0.0, len(own.objects)
        if not (own.objects and own.negatives):
            if not own.objects:  # no object has this shape
                self.components[pair] = replace(component, bias=torch.full_like(component.bias, -10.0))
            own.negatives.clear()
            return
        examples = torch.stack([*own.objects.values(), *own.negatives.values()])
        if blank and self.mirror:
            examples[:count] = face_one_way(examples[:count], component.root.shape)
            own.objects = dict(zip(own.objects, examples[:count].clone(), strict=True))
        costs = torch.full([len(examples)], -design.C, device=examples.device)
        costs[:count] *= -self._weight(own)
        self.components[pair], scores = component.fitted(examples, costs)
        # Those near the margin stay, and some easy ones too: without them, the next fit may swing their way.
        scores, keys = scores[count:].cpu(), list(own.negatives)
        near = scores > MARGIN
        ranks = scores + torch.where(near, 2, torch.rand(len(keys), generator=generator, device="cpu"))
        kept = ranks.topk(min(len(keys), self.capacity // 2, int(near.sum()) + _EASY)).indices.tolist()
        own.negatives = {keys[row]: own.negatives[keys[row]] for row in kept}

    def state(self) -> dict[str, Any]:
        def packed(examples: dict[int, Tensor]) -> tuple[list[int], Tensor]:
            return list(examples), torch.stack(list(examples.values())) if examples else torch.zeros(0)

        examples = [(packed(own.objects), packed(own.negatives)) for own in self.examples]
        return {
            "components": [vars(own) for own in self.components],
            "regression": self.regression,
            "examples": examples,
        }

    def restore(self, state: dict[str, Any], device: torch.device) -> None:
        self.components = [Component(**{k: v.to(device) for k, v in own.items()}) for own in state["components"]]
        self.regression = state["regression"].to(device)
        self._forget()
        for own, sides in zip(self.examples, state["examples"], strict=True):
            own.objects, own.negatives = (dict(_by_key(torch.tensor(keys), rows.to(device))) for keys, rows in sides)


def _by_key(keys: Tensor, examples: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Copies, so that one row which stays does not hold on to all the others."""
    return zip(keys.tolist(), map(Tensor.clone, examples), strict=True)


def fit_regression(count: int, components: Tensor, truths: Tensor, boxes: Tensor, features: Tensor) -> Tensor:
    """`PartModel.regression` for `count` components in mirrored pairs, each of which learns from its twin too."""
    shifts = (truths - boxes) / (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).tile([2])
    signs = torch.ones_like(features[0])
    signs[:-1:2] = -1
    features, components = torch.cat([features, features * signs]), torch.cat([components, components ^ 1])
    shifts = torch.cat([shifts, shifts[:, [2, 1, 0, 3]] * shifts.new_tensor([-1, 1, -1, 1])])
    own = features * (components == torch.arange(count, device=components.device)[:, None])[..., None]
    ridge = 0.3 * torch.eye(len(signs), device=signs.device)
    return torch.linalg.solve(own.mT @ own + ridge, own.mT @ shifts)
