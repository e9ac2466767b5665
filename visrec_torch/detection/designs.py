"""What sets one kind of detector apart: its templates, and how the trained ones become scorers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.boxes import log_shapes
from visrec_torch.detection.components import Components
from visrec_torch.detection.learners import fit_linear
from visrec_torch.detection.objects import Scorer
from visrec_torch.detection.pyramid import Pyramid
from visrec_torch.detection.templates import Bank, BoostedTemplate, LinearTemplate, QuadraticTemplate, Template
from visrec_torch.detection.windows import WindowScores
from visrec_torch.errors import InputError, check_positive
from visrec_torch.features import HOG, Haar, TexturedHOG


@dataclass
class Methods:
    """Scorers to compare. `curves` turns the raw `windows` scores `[n, M]` into one for each method or part."""

    scorers: dict[str, Scorer]
    windows: WindowScores
    curves: Callable[[Tensor], dict[str, Tensor]]

    @classmethod
    def single(cls, name: str, scorer: Scorer, classes: Sequence[str]) -> "Methods":
        windows = WindowScores(
            scorer, classes, lambda pyramid: scorer(pyramid)[:, None], isinstance(scorer, Components)
        )
        return cls({name: scorer}, windows, lambda scores: {name: scores[:, 0]})


@dataclass(kw_only=True)
class Design(ABC):
    """How every detector is trained.

    Attributes:
        C, positive_weight: the cost of a mistake, and how many times more an object's counts.
        rounds: of mining hard negatives.
        megabytes: for the negatives' features.
        refit: once the thresholds are chosen, train on the validation images too.
        mirror: whether an object's mirror image is one too. `None` lets validation decide for each class.
        false_rate: at which the detection rate is given.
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
        """With filters of zeros."""

    @abstractmethod
    def methods(self, banks: Sequence[Bank], validation: Sequence[Scene], classes: Sequence[str]) -> Methods:
        """Scorers from trained banks. Where `learns_from_validation`, they are fitted to these scenes."""


def usable_boxes(scenes: Sequence[Scene], name: str | None = None) -> Tensor:
    """`[K, 8]`: each box, and how far it is from the left, top, right and bottom of its image."""
    rows = [
        torch.cat([box, box[:2], torch.tensor(scene.size) - box[2:]])
        for scene in scenes
        for box, own, difficult in zip(scene.boxes, scene.names, scene.difficult, strict=True)
        if not difficult and name in (None, own)
    ]
    return torch.stack(rows) if rows else torch.zeros(0, 8)


def shape_groups(shapes: Tensor, most: int, span: float) -> tuple[Tensor, ...]:
    """Rows in equal groups by their log aspect ratio. Each holds 25 or more, and covers about `span` or more."""
    spread = float(shapes.quantile(0.9) - shapes.quantile(0.1))
    return shapes.argsort().tensor_split(max(1, min(most, len(shapes) // 25, math.ceil(spread / span))))


@dataclass(kw_only=True)
class HOGDesign(Design):
    """Linear templates on HOG, whose shapes follow the boxes.

    Attributes:
        texture: use `TexturedHOG`, and not plain HOG.
        cells: about how many an object covers. Small objects get fewer, so that they are enlarged less.
        margin: cells of context on each side, where the training images have it.
        shapes: the most templates for a class. It gets several where its boxes are many and differ in shape.
    """

    texture: bool = True
    cells: int = 60
    margin: int = 1
    shapes: int = 3

    @property
    def _features(self) -> HOG | Haar:
        return TexturedHOG(8) if self.texture else HOG(8)

    def banks(self, scenes: Sequence[Scene], classes: Sequence[str]) -> list[Bank]:
        templates = [
            t for label, name in enumerate(classes) for t in self._templates(usable_boxes(scenes, name), label)
        ]
        return [Bank(self._features, templates)]

    def _templates(self, boxes: Tensor, label: int) -> Iterator[Template]:
        sizes = boxes[:, 2:4] - boxes[:, :2]
        shapes = log_shapes(boxes)
        cells = min(self.cells, max(self.cells / 2, float(sizes.prod(1).quantile(0.2)) / 64))
        for rows in shape_groups(shapes, self.shapes, 0.5):
            shape = float(shapes[rows].median().exp().clamp(1 / 16, 16))
            width, height = 8 * math.sqrt(cells * shape), 8 * math.sqrt(cells / shape)
            context = float((boxes[rows, 4:] / sizes[rows, 1:] * height).median())
            margin = self.margin if context >= 4 else 0
            window = [8 * (max(2, round(side / 8)) + 2 * margin) for side in (height, width)]
            left, top = (window[1] - width) / 2, (window[0] - height) / 2
            yield self._template(window, [left, top, left + width, top + height], label)

    def _template(self, window: list[int], box: list[float], label: int) -> Template:
        filters = torch.zeros(1, self._features.channels, window[0] // 8, window[1] // 8)
        return LinearTemplate(filters, torch.zeros(()), window, box, label)

    def methods(self, banks: Sequence[Bank], validation: Sequence[Scene], classes: Sequence[str]) -> Methods:
        return Methods.single("hog", banks[0], classes)


@dataclass(kw_only=True)
class BoostDesign(HOGDesign):
    """The same windows, with AdaBoost of so many `stumps` on Haar features. It has no use for `C`."""

    C: float = 1.0
    stumps: int = 300

    @property
    def _features(self) -> Haar:
        return Haar(4)

    def _template(self, window: list[int], box: list[float], label: int) -> Template:
        filters, zeros = torch.zeros(1, self._features.channels, window[0] // 4 - 1, window[1] // 4 - 1), torch.zeros
        count = self.stumps
        return BoostedTemplate(
            filters, zeros(count, 3).long(), zeros(count), zeros(count), zeros(()), window, box, label
        )


_WINDOW = (128, 64)
_ABSENT = -1.1  # just beyond a component's margin. INRIA's validation images did best here when covered
COMPONENTS = {
    "head": (8, 16, 32, 32),
    "legs": (68, 16, 48, 32),
    "left_arm": (24, 4, 48, 32),
    "right_arm": (24, 28, 48, 32),
}


def _places(reach: int) -> Tensor:
    """For each component: one level up or down, and steps of four pixels up to `reach`."""
    shifts = torch.arange(-reach, reach + 1, 4)
    return torch.cartesian_prod(torch.arange(-1, 2), shifts, shifts).repeat(len(COMPONENTS), 1, 1)


@dataclass(kw_only=True)
class ComponentDesign(Design):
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
        half = min(32.0, 48 * float(((boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])).median()))

        def template(cell: int, top: int, left: int, height: int, width: int) -> QuadraticTemplate:
            filters = torch.zeros(self.rank + 2, 15, height // cell - 1, width // cell - 1)
            box = [32 - half - left, 16 - top, 32 + half - left, 112 - top]
            return QuadraticTemplate(filters, torch.zeros(self.rank), torch.zeros(()), (height, width), box, 0)

        return [
            Bank(Haar(4), [template(4, *place) for place in COMPONENTS.values()]),
            Bank(Haar(8), [template(8, 0, 0, *_WINDOW)]),
        ]

    def methods(self, banks: Sequence[Bank], validation: Sequence[Scene], classes: Sequence[str]) -> Methods:
        parts, body = banks
        none, zero = parts.boxes.new_zeros(0), parts.boxes.new_zeros(())

        def components(places: Tensor, weights: Tensor = none, bias: Tensor = zero) -> Components:
            return Components(parts, _WINDOW, body.boxes[0].tolist(), places.to(none.device), weights, bias, _ABSENT)

        voting = components(
            _learnt_places(components(_places(12)), validation, classes) if self.learn_geometry else _places(4)
        )

        def score(pyramid: Pyramid) -> Tensor:
            return torch.cat([voting.component_scores(pyramid), body(pyramid)], 1)[:, :, None]

        windows = WindowScores(voting, classes, score, neighbours=True)
        objects, background = windows.on_objects(validation)[0][:, :-1], windows.on_background(validation, 1.44)[:, :-1]
        if len(background) == 0:
            raise InputError("The validation images hold no window of background. Add some scenes with nobody in them.")
        background = background[background.sum(1).topk(min(len(background), 20_000)).indices]
        costs = torch.cat([torch.ones_like(objects[:, 0]), -0.1 * torch.ones_like(background[:, 0])])
        combined = components(
            voting.places, *fit_linear(torch.cat([objects, background]).clamp(min=voting.floor), costs)
        )

        def curves(scores: Tensor) -> dict[str, Tensor]:
            own = scores[:, :-1, None, None]
            named = {"combined": combined.combine(own).flatten(), "voting": voting.combine(own).flatten()}
            return named | {"full_body": scores[:, -1]} | dict(zip(COMPONENTS, scores.T, strict=False))

        return Methods({"combined": combined, "voting": voting, "full_body": body}, windows, curves)


def _learnt_places(wide: Components, scenes: Sequence[Scene], classes: Sequence[str]) -> Tensor:
    def chosen(pyramid: Pyramid) -> Tensor:
        """In place of scores: which place wins, for every window of the middle level."""
        rows, columns = (pyramid.owner[1:-1, 1:-1] == 1).nonzero().T
        places = wide.best(pyramid, wide.bank(pyramid), rows, columns)[1].mT
        table = places.new_zeros(*places.shape[:2], 1, *pyramid.owner.shape)
        table[:, :, 0, rows, columns] = places
        return table

    winners = WindowScores(wide, classes, chosen, neighbours=True).on_objects(scenes)[0]
    counts = torch.nn.functional.one_hot(winners, wide.places.shape[1]).sum(0) - 1e-3 * wide.places.abs().sum(2)
    return wide.places.take_along_dim(counts.topk(_places(4).shape[1]).indices[..., None], 1)
