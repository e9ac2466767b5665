"""The latent SVM of one class: it chooses each object's window and parts, mines negatives, and fits to both."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.boxes import clipped, overlaps
from visrec_torch.detection.designs import shape_groups
from visrec_torch.detection.mining import MARGIN, near_objects
from visrec_torch.detection.parts.component import Component, assemble, describe, face_one_way
from visrec_torch.detection.parts.maps import CellMaps, step_at
from visrec_torch.detection.parts.model import PartModel, best_windows
from visrec_torch.errors import InputError, check_positive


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
        levels, viewpoints, min_height, max_height: as for `PartDetector`.
    """

    C: float = 0.003
    positive_weight: float = 2.0
    components: int = 3
    parts: int = 8
    root_rounds: int = 3
    part_rounds: int = 4
    images: int = 800
    megabytes: float = 2048
    cache: bool = True
    levels: int = 5
    viewpoints: bool = False
    min_height: float | None = None
    max_height: float | None = None

    def __post_init__(self) -> None:
        check_positive(**{name: value for name, value in vars(self).items() if name not in ("cache", "viewpoints")})
        for name in ("components", "parts", "root_rounds", "part_rounds", "images", "levels"):
            if not isinstance(getattr(self, name), int):
                raise InputError(f"{name} must be a whole number, not {getattr(self, name)}.")


@dataclass
class _Pool:
    """Examples, of which the `capacity` with the highest scores stay. A key's newest example replaces its older."""

    capacity: int
    pieces: list[tuple[Tensor, Tensor, Tensor]]  # examples, scores and keys

    def add(self, examples: Tensor, scores: Tensor, keys: Tensor) -> None:
        self.pieces.append((examples, scores, keys))
        if sum(len(piece[1]) for piece in self.pieces) > 1.5 * self.capacity:
            self.settle()

    def settle(self) -> tuple[Tensor, Tensor, Tensor]:
        examples, scores, keys = map(torch.cat, zip(*self.pieces, strict=True))
        distinct, which = keys.unique(return_inverse=True)
        rows = torch.zeros_like(distinct).scatter_reduce(0, which, torch.arange(len(keys), device=keys.device), "amax")
        rows = rows[scores[rows].topk(min(len(rows), self.capacity)).indices]
        self.pieces.clear()
        self.pieces.append((examples.index_select(0, rows), scores[rows], keys[rows]))
        return self.pieces[0]


class LatentSVM:
    """`boxes` `[K, 4]` are the class's own, and set the roots' shapes and the scales. `budget` is in bytes."""

    def __init__(self, design: PartDesign, boxes: Tensor, budget: float) -> None:
        self.design, self.budget = design, budget
        sizes = boxes[:, 2:4] - boxes[:, :2]
        areas, shapes = sizes.prod(1), (sizes[:, 0] / sizes[:, 1]).log()
        # Enlarge where many objects are smaller than a root, and shrink where next to none is that small.
        zoom = max((1500 / float(areas.quantile(0.2))) ** 0.5, min(1, (5000 / float(areas.quantile(0.02))) ** 0.5))
        self.zoom = 2 ** (-step_at(min(zoom, 4), design.levels) / design.levels)
        self.components = []
        for rows in shape_groups(shapes, design.components):
            cells = float((areas[rows].quantile(0.2) * self.zoom**2).clamp(3000, 5000)) / 64
            shape = float(shapes[rows].median().exp().clamp(1 / 10, 10))
            height, width = (max(3, round(math.sqrt(cells * ratio))) for ratio in (1 / shape, shape))
            self.components.append(Component.blank(height, width, boxes.device))
        self.regression = boxes.new_zeros(2 * len(self.components), 3, 4)
        self.forget_negatives()

    def model(self) -> PartModel:
        return assemble(self.components, self.regression, self.zoom)

    def forget_negatives(self) -> None:
        self.negatives = [self._pool(0.7) for _ in self.components]

    def _pool(self, share: float) -> _Pool:
        """A value takes two bytes in its pool, half again while that fills, and ten in the one SVM being fitted."""
        widths = [component.width for component in self.components]
        return _Pool(max(16, min(12_000, int(share * self.budget / (3 * sum(widths) + 10 * max(widths))))), [])

    def place_parts(self) -> None:
        self.components = [component.with_parts(self.design.parts) for component in self.components]
        self.regression = self.regression.new_zeros(len(self.regression), 2 * self.design.parts + 3, 4)
        self.forget_negatives()

    def _windows(
        self, model: PartModel, scene: Scene, maps: CellMaps, count: int, luck: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`[objects, tries, 5]`, the most promising that fit each object; and up to `count` that are clear of all."""
        skipped = min(step_at(self.zoom, maps.levels) - maps.first, len(maps.shapes) - 1)
        rough, places = model.scan(maps, skipped, False)
        if luck is not None:
            rough += luck.to(rough)[torch.arange(rough.numel(), device=rough.device) % len(luck)].view_as(rough)
        truths = scene.boxes[~scene.difficult].to(rough)
        hardest = best_windows(rough, places, count * (1 + 4 * len(scene.boxes)))
        negatives = hardest[1][hardest[0].isfinite()]
        clear = ~near_objects(clipped(model.root_boxes(maps, negatives), maps.size), scene).any(1)
        negatives = negatives[clear][: 0 if scene.crop else count]
        if len(truths) == 0:
            return negatives.new_zeros(0, 1, 5), negatives

        # Mirror images share their boxes, so half of the components are enough to find the overlaps.
        spots = rough[0, 0].isfinite()
        pairs, rough, places = len(self.components), rough[0][:, spots], places[:, spots].T
        kinds = torch.arange(0, 2 * pairs, 2, device=places.device).repeat_interleave(len(places))[:, None]
        boxes = model.root_boxes(maps, torch.cat([0 * kinds, kinds, places.repeat(pairs, 1)], 1))
        fits = overlaps(truths, boxes if luck is not None else clipped(boxes, maps.size))[0].view(
            len(truths), pairs, 1, -1
        )
        best = fits.flatten(1).amax(1)[:, None, None, None]
        allowed = (fits >= (best if luck is not None else (best - 0.05).clamp(max=0.7))) & (best > 0.6)
        values, order = rough.view(pairs, 2, -1).where(allowed, -torch.inf).flatten(1).topk(min(8, rough.numel()))
        order = order.where(values.isfinite(), order[:, :1])[..., None]
        positives = torch.cat([0 * order, order // len(places), places[order[..., 0] % len(places)]], 2)
        return positives.masked_fill(~values[:, :1, None].isfinite(), -1), negatives

    def train(self, scenes: Iterable[tuple[int, Scene, CellMaps]], count: int, generator: torch.Generator) -> None:
        """One round, on `count` numbered scenes that hold only this class's boxes.

        While the roots are blank, an object's window is the one that fits it best, and negatives are random.
        """
        model, blank = self.model(), not any(own.root.any() for own in self.components)
        positives, arranged = [self._pool(0.3) for _ in self.components], []
        room = len(self.components) * min(self.negatives[0].capacity, 1500 if blank else 10**9)
        fresh = not self.negatives[0].pieces  # then the scores say little of what is hard
        share = max(2, min(room, 12_000) // count if fresh else 3 * room // count)
        share = min(share, 24 if fresh else 64)
        for number, scene, maps in scenes:
            luck = torch.rand(20_011, generator=generator, device="cpu") if blank else None
            tries, windows = self._windows(model, scene, maps, share, luck)
            found = tries[:, 0, 0] >= 0
            tries = tries[found]
            windows, start = torch.cat([tries.flatten(0, 1), windows]), tries[..., 0].numel()
            scores, moves = model(maps, windows)
            own = (
                scores[:start].view(tries.shape[:2]).argmax(1)
                + torch.arange(len(tries), device=scores.device) * tries.shape[1]
            )
            hard = start + (scores[start:] > (-torch.inf if fresh else MARGIN)).nonzero()[:, 0]
            windows, scores, moves = (values[torch.cat([own, hard])] for values in (windows, scores, moves))
            if len(own):
                truths = scene.boxes[~scene.difficult].to(scores)[found]
                arranged.append(
                    (windows[: len(own), 1], truths, *model.arrangement(maps, windows[: len(own)], moves[: len(own)]))
                )
            keys = (windows * windows.new_tensor([0, 1, 2**5, 2**13, 2**26])).sum(1) + number * 2**39
            for pair, (rows, examples) in enumerate(describe(model, maps, windows, moves)):
                split = int((rows < len(own)).sum())
                if split:  # past its capacity, a pool of positives keeps a random share
                    order = torch.rand(split, generator=generator, device="cpu").to(scores)
                    positives[pair].add(examples[:split].clone(), order, keys[rows[:split]])
                self.negatives[pair].add(examples[split:], scores[rows[split:]], keys[rows[split:]])
        self._fit(positives, blank)
        if arranged:
            self.regression = fit_regression(len(model.sizes), *map(torch.cat, zip(*arranged, strict=True)))

    def _fit(self, positives: list[_Pool], blank: bool) -> None:
        for pair, (component, own, pool) in enumerate(zip(self.components, positives, self.negatives, strict=True)):
            negatives, _, keys = pool.settle()
            if not own.pieces or len(negatives) == 0:
                if blank:
                    component.bias -= 10  # no object chose this shape
                continue
            objects = face_one_way(own.settle()[0], component.root.shape) if blank else own.settle()[0]
            costs = torch.full([len(objects) + len(negatives)], -self.design.C, device=keys.device)
            costs[: len(objects)] *= -self.design.positive_weight
            self.components[pair], scores = component.fitted(torch.cat([objects, negatives]), costs)
            scores = scores[len(objects) :]
            kept = scores.topk(max(int((scores > MARGIN - 0.1).sum()), min(len(scores), 50))).indices
            pool.pieces = [(negatives[kept], scores[kept], keys[kept])]

    def state(self) -> dict[str, Any]:
        components, negatives = [vars(own) for own in self.components], [pool.pieces for pool in self.negatives]
        return {"components": components, "regression": self.regression, "negatives": negatives}

    def restore(self, state: dict[str, Any], device: torch.device) -> None:
        self.components = [Component(**{k: v.to(device) for k, v in own.items()}) for own in state["components"]]
        self.regression = state["regression"].to(device)
        self.forget_negatives()
        for pool, pieces in zip(self.negatives, state["negatives"], strict=True):
            pool.pieces = [(rows.to(device), scores.to(device), keys.to(device)) for rows, scores, keys in pieces]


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
