"""The settings of rigid detectors: which templates a kind has, and how the trained ones become scorers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.feature_map import FeatureMap, as_feature_map, border_cells
from visrec_torch.detection.ground_truth import aspect_ratio_groups, usable_boxes
from visrec_torch.detection.linear_svm import fit_linear_svm
from visrec_torch.detection.ops import log_aspect_ratios
from visrec_torch.detection.pyramid import Pyramid
from visrec_torch.detection.rigid.bank import Bank
from visrec_torch.detection.rigid.components import Components
from visrec_torch.detection.rigid.templates import BoostedTemplate, LinearTemplate, QuadraticTemplate, Template
from visrec_torch.detection.rigid.window_scores import SCALE_STEP, WindowScores
from visrec_torch.detection.rigid.windows import Scorer
from visrec_torch.errors import InputError, check_positive
from visrec_torch.features import HOG, Haar, TexturedHOG


@dataclass
class Methods:
    """Scorers to compare. `curves` turns the raw `windows` scores `[n, M]` into one for each method or component."""

    scorers: dict[str, Scorer]
    windows: WindowScores
    curves: Callable[[Tensor], dict[str, Tensor]]

    @classmethod
    def single(cls, name: str, scorer: Scorer, classes: Sequence[str]) -> "Methods":
        return cls({name: scorer}, WindowScores.of(scorer, classes), lambda scores: {name: scores[:, 0]})


@dataclass(kw_only=True)
class RigidConfig(ABC):
    """How every rigid detector is trained.

    Attributes:
        C: the SVM's cost of a mistake.
        positive_weight: how many times more a mistake on an object counts.
        rounds: of hard-negative mining.
        megabytes: for the negatives' features.
        refit: once the thresholds are chosen, train on the validation images too.
        mirror: whether an object's mirror image is one too. `None` lets validation decide for each class.
        false_rate: the false positives per window at which the detection rate is given.
        occlusion: whether to measure it with the lower 40% covered too.
        min_height, max_height, step: as for `Detector`. Heights that are not given follow the training boxes.
    """

    learns_from_validation: ClassVar[bool] = False

    C: float
    positive_weight: float = 1.0
    rounds: int = 3
    megabytes: float = 512
    refit: bool = False
    mirror: bool | None = None
    false_rate: float = 1e-4
    occlusion: bool = False
    min_height: float | None = None
    max_height: float | None = None
    step: float = 1.15

    def __post_init__(self) -> None:
        check_positive(C=self.C, positive_weight=self.positive_weight, megabytes=self.megabytes, rounds=self.rounds)
        check_positive(min_height=self.min_height, max_height=self.max_height)

    @abstractmethod
    def banks(self, scenes: Sequence[Scene], classes: Sequence[str]) -> list[Bank]:
        """Untrained banks, whose templates suit the boxes of these scenes."""

    @abstractmethod
    def methods(self, banks: Sequence[Bank], validation: Sequence[Scene], classes: Sequence[str]) -> Methods:
        """Scorers from trained banks. Where `learns_from_validation`, they are fitted to these scenes."""


@dataclass(kw_only=True)
class HOGConfig(RigidConfig):
    """Linear templates whose aspect ratios follow the boxes, on HOG or on any other feature map.

    Attributes:
        features: a `FeatureMap` in place of HOG.
        texture: without `features`, use `TexturedHOG` and not plain HOG.
        cells: about how many an object covers. Small objects get fewer, so that they are enlarged less.
            Where the stride is under 8 pixels, this and `margin` count squares of 8 pixels or just over.
        margin: cells of context on each side, where the training images have it.
        shapes: the most templates for a class. It gets several where its boxes are many and differ in aspect ratio.
    """

    features: FeatureMap | None = None
    texture: bool = True
    cells: int = 60
    margin: int = 1
    shapes: int = 3

    def _default_features(self) -> FeatureMap:
        return TexturedHOG(8) if self.texture else HOG(8)

    def banks(self, scenes: Sequence[Scene], classes: Sequence[str]) -> list[Bank]:
        features = self._default_features() if self.features is None else as_feature_map(self.features)
        # Cells that lie between those of the pixel grid, as Haar's do, are one fewer in a window.
        stride, fewer = features.stride, border_cells(features) % 2
        templates = []
        for label, name in enumerate(classes):
            for window, box in self._windows(usable_boxes(scenes, name), stride * math.ceil(8 / stride)):
                filters = torch.zeros(1, features.channels, window[0] // stride - fewer, window[1] // stride - fewer)
                templates.append(self._template(filters, window, box, label))
        return [Bank(features, templates)]

    def _windows(self, boxes: Tensor, cell: int) -> Iterator[tuple[list[int], list[float]]]:
        """For each group of aspect ratios: a window's height and width in pixels, and the object's box in it."""
        sizes, ratios = boxes[:, 2:4] - boxes[:, :2], log_aspect_ratios(boxes)
        # Four in five objects are at least as large as the template, as in Felzenszwalb et al. (2010).
        cells = min(self.cells, max(self.cells / 2, float(sizes.prod(1).quantile(0.2)) / cell**2))
        for rows in aspect_ratio_groups(ratios, self.shapes, span=0.5):
            ratio = float(ratios[rows].median().exp().clamp(1 / 16, 16))
            width = cell * math.sqrt(cells * ratio)
            height = cell * math.sqrt(cells / ratio)
            context = float((boxes[rows, 4:] / sizes[rows, 1:] * height).median())  # pixels, at the template's scale
            margin = self.margin if context >= cell / 2 else 0
            window = [cell * (max(2, round(side / cell)) + 2 * margin) for side in (height, width)]
            left, top = (window[1] - width) / 2, (window[0] - height) / 2
            yield window, [left, top, left + width, top + height]

    def _template(self, filters: Tensor, window: list[int], box: list[float], label: int) -> Template:
        return LinearTemplate(filters, torch.zeros(()), window, box, label)

    def methods(self, banks: Sequence[Bank], validation: Sequence[Scene], classes: Sequence[str]) -> Methods:
        return Methods.single("hog", banks[0], classes)


@dataclass(kw_only=True)
class BoostConfig(HOGConfig):
    """The same windows, with AdaBoost of so many `stumps`, by default on Haar features. It has no use for `C`."""

    C: float = 1.0
    stumps: int = 300

    def _default_features(self) -> FeatureMap:
        return Haar(4)

    def _template(self, filters: Tensor, window: list[int], box: list[float], label: int) -> Template:
        places = torch.zeros(self.stumps, 3, dtype=torch.int64)
        thresholds, steps = torch.zeros(self.stumps), torch.zeros(self.stumps)
        return BoostedTemplate(filters, places, thresholds, steps, torch.zeros(()), window, box, label)


_WINDOW = (128, 64)  # height and width of Mohan et al.'s window, in which a person is 96 pixels tall
# Top, left, height and width of each component in the window.
COMPONENTS = {
    "head": (8, 16, 32, 32),
    "legs": (68, 16, 48, 32),
    "left_arm": (24, 4, 48, 32),
    "right_arm": (24, 28, 48, 32),
}
_ABSENT = -1.1  # just beyond a component's margin. INRIA's validation images did best here when covered
_COMBINER_NEGATIVES = 20_000  # the hardest windows; the others lie far outside its margin


def _displacements(max_shift: int) -> Tensor:
    """For each component: one level up or down, and steps of four pixels up to `max_shift`."""
    shifts = torch.arange(-max_shift, max_shift + 1, 4)
    return torch.cartesian_prod(torch.arange(-1, 2), shifts, shifts).repeat(len(COMPONENTS), 1, 1)


@dataclass(kw_only=True)
class ComponentsConfig(RigidConfig):
    """Quadratic SVMs on Haar features for a person's head, legs and arms, and for the whole body.

    Attributes:
        rank: eigenvectors that each keeps.
        learn_geometry: allow each component the places where it most often is on the validation objects, out of
            ±12 pixels, and not the nearest ones.
    """

    learns_from_validation: ClassVar[bool] = True

    rank: int = 62
    learn_geometry: bool = False

    def banks(self, scenes: Sequence[Scene], classes: Sequence[str]) -> list[Bank]:
        if len(classes) > 1:
            raise InputError(
                f"This detector is for one class of upright figures. Choose it, as in data.classes=[{classes[0]}]."
            )
        boxes = usable_boxes(scenes)
        half_width = min(32.0, 48 * float(((boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])).median()))

        def template(cell: int, top: int, left: int, height: int, width: int) -> QuadraticTemplate:
            filters = torch.zeros(self.rank + 2, Haar(cell).channels, height // cell - 1, width // cell - 1)
            box = [32 - half_width - left, 16 - top, 32 + half_width - left, 112 - top]
            return QuadraticTemplate(filters, torch.zeros(self.rank), torch.zeros(()), (height, width), box, 0)

        return [
            Bank(Haar(4), [template(4, *place) for place in COMPONENTS.values()]),
            Bank(Haar(8), [template(8, 0, 0, *_WINDOW)]),
        ]

    def methods(self, banks: Sequence[Bank], validation: Sequence[Scene], classes: Sequence[str]) -> Methods:
        parts, body = banks
        no_weights, no_bias = parts.boxes.new_zeros(0), parts.boxes.new_zeros(())

        def components(places: Tensor, weights: Tensor = no_weights, bias: Tensor = no_bias) -> Components:
            return Components(parts, _WINDOW, body.boxes[0].tolist(), places.to(bias.device), weights, bias, _ABSENT)

        places = _displacements(4)
        if self.learn_geometry:
            places = commonest_places(components(_displacements(12)), validation, classes, places.shape[1])
        voting = components(places)

        def score(pyramid: Pyramid) -> Tensor:
            return torch.cat([voting.component_scores(pyramid), body(pyramid)], 1)[:, :, None]

        windows = WindowScores(voting, classes, score, neighbours=True)
        objects = windows.on_objects(validation)[0][:, :-1]
        background = windows.on_background(validation, largest=SCALE_STEP**2)[:, :-1]
        if len(background) == 0:
            raise InputError("The validation images hold no window of background. Add some scenes with nobody in them.")
        background = background[background.sum(1).topk(min(len(background), _COMBINER_NEGATIVES)).indices]
        # A negative costs a tenth of a positive, since there are so many more.
        costs = torch.cat([torch.ones_like(objects[:, 0]), -0.1 * torch.ones_like(background[:, 0])])
        weights, bias = fit_linear_svm(torch.cat([objects, background]).clamp(min=voting.floor), costs)
        combined = components(voting.places, weights, bias)

        def curves(scores: Tensor) -> dict[str, Tensor]:
            of_parts = scores[:, :-1, None, None]
            named = {"combined": combined.combine(of_parts).flatten(), "voting": voting.combine(of_parts).flatten()}
            return named | {"full_body": scores[:, -1]} | dict(zip(COMPONENTS, scores.T, strict=False))

        return Methods({"combined": combined, "voting": voting, "full_body": body}, windows, curves)


def commonest_places(scorer: Components, scenes: Sequence[Scene], classes: Sequence[str], count: int) -> Tensor:
    """Of the scorer's places, the `count` at which each component most often scores best on these objects."""

    def best_places(pyramid: Pyramid) -> Tensor:
        """In place of scores: which place wins, for every window of the middle level."""
        rows, columns = (pyramid.owner[0, 1:-1, 1:-1] == 1).nonzero().T
        places = scorer.best(pyramid, scorer.bank(pyramid), torch.zeros_like(rows), rows, columns)[1].mT
        table = places.new_zeros(*places.shape[:2], 1, *pyramid.owner.shape[1:])
        table[:, :, 0, rows, columns] = places
        return table

    winners = WindowScores(scorer, classes, best_places, neighbours=True).on_objects(scenes)[0]
    wins = torch.nn.functional.one_hot(winners, scorer.places.shape[1]).sum(0)
    nearest_first = 1e-3 * scorer.places.abs().sum(2)  # breaks ties
    return scorer.places.take_along_dim((wins - nearest_first).topk(count).indices[..., None], 1)
