"""The latent SVM of one class (Felzenszwalb et al. 2010, section 4).

It is coordinate descent. `SceneMiner` fixes the latent values: each object's component, window and part displacements.
`LatentSVM._update` then solves the convex SVM on those positives and on the hard negatives.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from visrec_torch._utils import processes
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.dpm.component import Component, align_orientations, assemble
from visrec_torch.detection.dpm.config import DPMConfig
from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid, mirrored_channels_of, step_at
from visrec_torch.detection.dpm.mining import MinedWindows, SceneMiner
from visrec_torch.detection.dpm.model import PartModel
from visrec_torch.detection.ground_truth import aspect_ratio_groups
from visrec_torch.detection.mining import HARD_NEGATIVE_SCORE, mine_hard_negatives
from visrec_torch.detection.ops import log_aspect_ratios
from visrec_torch.features import HOG

# A pair is a component and its mirror image, which share their weights and their examples.
_ROOT_CELLS = 3000 / 64, 5000 / 64  # the least and the most: voc-release5's areas in pixels, for cells of 8 × 8
_FEW_POSITIVES = 300  # of a pair, below which each counts for more
_EASY_NEGATIVES = 600  # of a pair, that are kept outside the margin
_NEGATIVES_PER_SCENE = 12  # of a pair; more would be near copies of each other
_FIRST_NEGATIVES, _EDGE_NEGATIVES = 1000, 300  # of a pair: for a stage's first fit, and on the images' edges
_REFIT_LOSS = 0.3  # new hinge loss for each example, from which a pair is fitted again within a round
_OBJECT_KEYS, _WINDOW_KEYS = 2**20, 2**40  # more than one scene has, so that a key tells the scene too
_Mined = tuple[MinedWindows | None, MinedWindows | None]  # a scene's positives and negatives


@dataclass
class _ExampleCache:
    """The examples of one pair of components, by key. A window's or an object's newest replaces its older one."""

    positives: dict[int, Tensor] = field(default_factory=dict)
    negatives: dict[int, Tensor] = field(default_factory=dict)
    new_loss: float = 0.0  # the hinge loss of those that came after the last fit


class LatentSVM:
    """Trains the `PartModel` of one class.

    Args:
        boxes: `[K, 4]`, the class's training boxes, which set the roots' sizes and the scales.
        budget: bytes for the examples.
    """

    def __init__(self, config: DPMConfig, boxes: Tensor, budget: float) -> None:
        self.config, self.budget = config, budget
        self.mirror = True  # whether an object's mirror image is an object too
        features = HOG() if config.features is None else config.features
        self.mirrored_channels = mirrored_channels_of(features)
        areas = (boxes[:, 2:4] - boxes[:, :2]).prod(1) / features.stride**2  # in cells
        ratios, (min_cells, max_cells) = log_aspect_ratios(boxes), _ROOT_CELLS
        # Enlarge where many objects are under half a root's area, and shrink where next to none is as small as a root.
        enlargement = (min_cells / 2 / float(areas.quantile(0.2))) ** 0.5
        reduction = min(1, (max_cells / float(areas.quantile(0.02))) ** 0.5)
        self.zoom = 2 ** (-step_at(min(max(enlargement, reduction), 4), config.levels) / config.levels)
        groups = aspect_ratio_groups(ratios, config.components, span=0.3)
        self.ratio_borders = torch.tensor([float(ratios[rows[0]]) for rows in groups[1:]])
        self.components = []
        for rows in groups:
            cells = float((areas[rows].quantile(0.2) * self.zoom**2).clamp(min_cells, max_cells))
            ratio = float(ratios[rows].median().exp().clamp(1 / 10, 10))
            height, width = (max(3, round(math.sqrt(cells * factor))) for factor in (1 / ratio, ratio))
            self.components.append(Component.untrained(height, width, features.channels + 1, boxes.device))
        self.regression = boxes.new_zeros(2 * len(self.components), 3, 4)
        self._clear_caches()

    def model(self) -> PartModel:
        return assemble(self.components, self.regression, self.zoom, self.mirrored_channels, self.mirror)

    def _mining_model(self, starts_stage: bool) -> PartModel:
        """Mining needs only some of the hardest windows, so its estimates are rougher. New parts only echo the root."""
        model = self.model()
        model.rank = 0 if starts_stage else max(1, 2 * model.rank // 3)
        model.pruning_margin = 0.5
        return model

    def _clear_caches(self) -> None:
        widths = [component.width for component in self.components]
        self.caches = [_ExampleCache() for _ in widths]
        # Examples for each pair. A value takes two bytes to keep, and ten more in the one SVM that is being fitted.
        self.capacity = max(48, int(self.budget / (2 * sum(widths) + 10 * max(widths))))

    def place_parts(self) -> None:
        """End the stage of roots alone."""
        self.components = [component.with_parts(self.config.parts) for component in self.components]
        self.regression = self.regression.new_zeros(len(self.regression), 2 * self.config.parts + 3, 4)
        self._clear_caches()

    def train(
        self,
        scene_numbers: Sequence[int],
        read: Callable[[int], tuple[Scene, FeaturePyramid]],
        generator: torch.Generator,
        fit_regression: bool,
    ) -> None:
        """One round on some scenes, which `read` gives with this class's boxes alone.

        A pair is updated as soon as its new examples matter: many small steps settle where a few large ones swing.
        The first round of a stage only gathers examples, and is fitted at its end.
        """
        scene_count, regression_data = len(scene_numbers), []
        starts_stage = not any(cache.positives for cache in self.caches)
        untrained = not any(component.root.any() for component in self.components)
        model, per_scene = self._mining_model(starts_stage), _NEGATIVES_PER_SCENE
        if starts_stage:
            per_scene = min(per_scene, math.ceil(min(_FIRST_NEGATIVES, self.capacity // 3) / scene_count))
        # Until their scores compare, the pairs keep to their own aspect ratios.
        ratio_borders = None if model.parts.numel() and not starts_stage else self.ratio_borders.to(model.bias)
        batch_size, mining_generator = 1, generator
        if processes.count() > 1:  # every process must draw alike from `generator`, to fit alike
            seed = int(torch.randint(2**31, (), generator=generator, device="cpu")) + processes.rank()
            batch_size, mining_generator = 4, torch.Generator().manual_seed(seed)

        def search(position: int) -> _Mined:
            scene, pyramid = read(scene_numbers[position])
            miner = SceneMiner(model, scene, pyramid, self.mirrored_channels, untrained, mining_generator)
            positives = miner.latent_positives(ratio_borders)
            if starts_stage and position * per_scene >= self.capacity // 3:
                return positives, None
            # They are spread evenly. Where the scenes outnumber them, the first scenes give one each.
            edge_count = min(math.ceil(_EDGE_NEGATIVES / scene_count), per_scene) if position < _EDGE_NEGATIVES else 0
            min_score = -torch.inf if starts_stage else HARD_NEGATIVE_SCORE
            return positives, miner.hard_negatives(per_scene, edge_count, min_score)

        def keep(position: int, mined: _Mined) -> None:
            positives, negatives = mined
            if positives is not None:
                self._add_positives(positives, scene_numbers[position])
                regression_data.append(positives.regression_data)
            if negatives is not None:
                self._add_negatives(negatives, scene_numbers[position])

        def update_where_due() -> None:
            nonlocal model
            due = [] if starts_stage else [pair for pair, cache in enumerate(self.caches) if self._is_due(cache)]
            for pair in due:
                self._update(pair, untrained, generator)
            if due:
                model = self._mining_model(starts_stage)

        mine_hard_negatives(scene_count, batch_size, lambda batch: list(map(search, batch)), keep, update_where_due)
        for pair in range(len(self.components)):
            self._update(pair, untrained, generator)
        if regression_data and fit_regression:
            columns = map(torch.cat, zip(*regression_data, strict=True))
            self.regression = fit_box_regression(len(model.sizes), *columns)

    def _add_positives(self, mined: MinedWindows, scene_number: int) -> None:
        keys = mined.keys + scene_number * _OBJECT_KEYS
        is_known = [any(key in cache.positives for cache in self.caches) for key in keys.tolist()]
        is_new = ~keys.new_tensor(is_known, dtype=torch.bool)
        for cache, (rows, examples) in zip(self.caches, mined.examples, strict=True):
            for key in keys.tolist():  # the object may have moved to another pair
                cache.positives.pop(key, None)
            rows = rows[: self.capacity // 3 - len(cache.positives)]
            cache.positives.update(_by_key(keys[rows], examples[: len(rows)]))
            hinge_loss = float((1 - mined.scores[rows[is_new[rows]]]).clamp(min=0).sum())
            cache.new_loss += self._positive_weight(cache) * hinge_loss

    def _add_negatives(self, mined: MinedWindows, scene_number: int) -> None:
        keys = mined.keys + scene_number * _WINDOW_KEYS
        for cache, (rows, examples) in zip(self.caches, mined.examples, strict=True):
            is_new = ~rows.new_tensor([key in cache.negatives for key in keys[rows].tolist()], dtype=torch.bool)
            cache.new_loss += float((mined.scores[rows[is_new]] + 1).clamp(min=0).sum())
            cache.negatives.update(_by_key(keys[rows], examples))

    def _positive_weight(self, cache: _ExampleCache) -> float:
        """Against a negative. Where the positives are few, an SVM would rather give them all up."""
        return self.config.positive_weight * max(1, _FEW_POSITIVES / max(1, len(cache.positives))) ** 0.5

    def _is_due(self, cache: _ExampleCache) -> bool:
        is_full = len(cache.positives) + len(cache.negatives) >= self.capacity
        return is_full or cache.new_loss > _REFIT_LOSS * max(500, 2 * len(cache.positives))

    def _update(self, pair: int, untrained: bool, generator: torch.Generator) -> None:
        """The latent SVM's update of one pair: fit its weights to its cache, and drop the negatives that got easy."""
        component, cache = self.components[pair], self.caches[pair]
        cache.new_loss, positive_count = 0.0, len(cache.positives)
        if not (cache.positives and cache.negatives):
            if not cache.positives:  # no object has this aspect ratio, so the pair is switched off
                self.components[pair] = replace(component, bias=torch.full_like(component.bias, -10.0))
            cache.negatives.clear()
            return
        examples = torch.stack([*cache.positives.values(), *cache.negatives.values()])
        if untrained and self.mirror:
            aligned = align_orientations(examples[:positive_count], component.root.shape, self.mirrored_channels)
            examples[:positive_count] = aligned
            cache.positives = dict(zip(cache.positives, aligned, strict=True))
        # A cost has its example's label as its sign.
        costs = torch.full([len(examples)], -self.config.C, device=examples.device)
        costs[:positive_count] *= -self._positive_weight(cache)
        self.components[pair], scores = component.fitted(examples, costs)
        # The hard ones stay, and a random choice of easy ones too: without those, the next fit may swing their way.
        scores, keys = scores[positive_count:].cpu(), list(cache.negatives)
        is_hard = scores > HARD_NEGATIVE_SCORE
        priorities = scores + torch.where(is_hard, 2, torch.rand(len(keys), generator=generator, device="cpu"))
        kept = priorities.topk(min(len(keys), self.capacity // 2, int(is_hard.sum()) + _EASY_NEGATIVES)).indices
        cache.negatives = {keys[row]: cache.negatives[keys[row]] for row in kept.tolist()}

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""

        def packed(examples: dict[int, Tensor]) -> tuple[list[int], Tensor]:
            return list(examples), torch.stack(list(examples.values())) if examples else torch.zeros(0)

        return {
            "components": [vars(component) for component in self.components],
            "regression": self.regression,
            "examples": [(packed(cache.positives), packed(cache.negatives)) for cache in self.caches],
        }

    def restore(self, state: dict[str, Any], device: torch.device) -> None:
        self.components = [
            Component(**{name: tensor.to(device) for name, tensor in tensors.items()})
            for tensors in state["components"]
        ]
        self.regression = state["regression"].to(device)
        self._clear_caches()
        for cache, packed in zip(self.caches, state["examples"], strict=True):
            cache.positives, cache.negatives = (
                dict(_by_key(torch.tensor(keys), rows.to(device))) for keys, rows in packed
            )


def _by_key(keys: Tensor, examples: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Copies, so that one row which stays does not hold on to all the others."""
    return zip(keys.tolist(), map(Tensor.clone, examples), strict=True)


def fit_box_regression(count: int, components: Tensor, truths: Tensor, boxes: Tensor, features: Tensor) -> Tensor:
    """`PartModel.regression` by ridge regression, for `count` components. Each learns from its mirror image too."""
    shifts = (truths - boxes) / (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).tile([2])
    mirror_signs = torch.ones_like(features[0])
    mirror_signs[:-1:2] = -1  # of every x
    twins = components.bitwise_xor(1)
    features = torch.cat([features, features * mirror_signs])
    components = torch.cat([components, twins])
    shifts = torch.cat([shifts, shifts[:, [2, 1, 0, 3]] * shifts.new_tensor([-1, 1, -1, 1])])
    design = features * (components == torch.arange(count, device=components.device)[:, None])[..., None]
    ridge = 0.3 * torch.eye(len(mirror_signs), device=features.device)
    return torch.linalg.solve(design.mT @ design + ridge, design.mT @ shifts)
