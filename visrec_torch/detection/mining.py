"""A bank's training examples: the objects themselves, and the windows that it most nearly takes for one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from visrec_torch.data.images import in_threads
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.boxes import overlaps
from visrec_torch.detection.components import Components
from visrec_torch.detection.detector import padding_for
from visrec_torch.detection.learners import fit_template
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, cut, locate, scales_between, to_input
from visrec_torch.detection.templates import Bank, Template, peaks
from visrec_torch.progress import track

Scorer = Bank | Components
MARGIN = -1.05  # windows that score less do not shape an SVM
_MOST_PIXELS = 2_000_000  # of a level that is mined


def loaded(scenes: Sequence[Scene], device: torch.device, description: str) -> Iterator[tuple[Scene, Tensor]]:
    for scene, image in track(zip(scenes, in_threads(Scene.load, scenes, 2), strict=True), description, len(scenes)):
        yield scene, image.to(device)


def suited(scorer: Scorer, scene: Scene, classes: Sequence[str], every: bool = False) -> Iterator[tuple[Tensor, int]]:
    """Each usable box with the template of its class that is nearest in shape or, with `every`, with all of them."""
    boxes, labels = scene.boxes.new_tensor(scorer.box_list), scene.boxes.new_tensor(scorer.label_list)
    shapes = ((boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])).log()
    for box, name, difficult in zip(scene.boxes, scene.names, scene.difficult, strict=True):
        if not difficult:
            own = (labels == classes.index(name)).nonzero()[:, 0]
            apart = (shapes[own] - ((box[2] - box[0]) / (box[3] - box[1])).log()).abs()
            yield from (
                (box, template) for template in own[apart <= apart.min() + 1e-4].tolist()[: None if every else 1]
            )


def framed_object(scorer: Scorer, template: int, image: Tensor, box: Tensor, margin: int) -> Tensor:
    """The template's window around an object, with `margin` more pixels on each side."""
    height, width = scorer.windows[template]
    return cut(image, box, box.new_tensor(scorer.box_list[template]) + margin, height + 2 * margin, width + 2 * margin)


def near_objects(boxes: Tensor, scene: Scene) -> Tensor:
    """`[K, objects]`: too near to be a negative. A difficult box may be a crowd, and anything within it an object."""
    union, smaller = overlaps(boxes, scene.boxes.to(boxes))
    return (union > 0.3) | ((smaller > 0.5) & scene.difficult.to(boxes.device))


def clear_of_objects(scorer: Scorer, pyramid: Pyramid, scene: Scene, classes: Sequence[str], windows: Tensor) -> Tensor:
    """Which `windows` `[K, 3]` (template, row, column) are plainly not an object of their class."""
    if len(scene.boxes) == 0:
        return torch.ones_like(windows[:, 0], dtype=torch.bool)
    boxes = to_input(
        pyramid, *locate(pyramid, scorer.stride, windows[:, 1], windows[:, 2]), scorer.boxes[windows[:, 0]]
    )
    labels = windows.new_tensor([classes.index(name) for name in scene.names])
    return ~(near_objects(boxes, scene) & (scorer.labels[windows[:, 0], None] == labels)).any(1)


@dataclass
class Examples:
    """One bank's windows of features: for each template, `[n, values]`. Negatives stay within `budget` bytes."""

    bank: Bank
    classes: Sequence[str]
    budget: int

    def __post_init__(self) -> None:
        self.templates = [template for template in self.bank.templates if isinstance(template, Template)]
        self.positives = [template.filters.new_zeros(0, template.filters[0].numel()) for template in self.templates]
        self.negatives = list(self.positives)
        boxes = torch.tensor(self.bank.box_list, device="cpu")
        self.sizes, self.pad = boxes[:, 2:] - boxes[:, :2], max(24, padding_for(self.bank))
        self.capacity = max(16, self.budget // sum(4 * rows.shape[1] for rows in self.positives))

    def to(self, device: torch.device) -> None:
        self.bank.to(device)
        self.positives, self.negatives = (
            [rows.to(device) for rows in side] for side in (self.positives, self.negatives)
        )

    def add_objects(self, scenes: Iterable[tuple[Scene, Tensor]], mirror: bool, negative: bool = False) -> None:
        """The window of each box that is not difficult, as a positive or as a `negative`."""
        bank = self.bank
        waiting: list[list[Tensor]] = [[] for _ in self.templates]
        side = self.negatives if negative else self.positives
        found = [[rows] for rows in side]

        def describe(number: int) -> None:
            rows, columns = self.templates[number].filters.shape[2:]
            maps = bank.features(waiting[number])[:, :, bank.reach :, bank.reach :]
            found[number].append(maps[:, :, :rows, :columns].flatten(1))
            waiting[number].clear()

        for scene, image in scenes:
            views = [(scene, image), (scene.mirrored(), image.flip(2))] if mirror else [(scene, image)]
            for view, box, number in (
                (i, *pair) for s, i in views for pair in suited(bank, s, self.classes, every=True)
            ):
                waiting[number].append(framed_object(bank, number, view, box, (1 + bank.reach) * bank.stride))
                if len(waiting[number]) >= 64:
                    describe(number)
        for number, windows in enumerate(waiting):
            if windows:
                describe(number)
        side[:] = [torch.cat(parts) for parts in found]

    def mine(
        self, scenes: Iterable[tuple[Scene, Tensor]], count: int, height: float, generator: torch.Generator
    ) -> None:
        """Add the hardest windows of `count` scenes, for objects from `height` up. Untrained, it draws at random."""
        bank, trained = self.bank, any(template.filters.any() for template in self.templates)
        share = max(2, 2 * self.capacity // count if trained else min(self.capacity, 3000) // count)
        found = [[rows] for rows in self.negatives]
        hardness = [[rows.new_full([len(rows)], torch.inf)] for rows in self.negatives]
        for scene, image in scenes:
            pyramid = self._pyramid(image, height, generator)
            maps = bank.maps(pyramid.canvas)
            scores = bank.score(pyramid, maps)[0]
            if not trained:
                scores += torch.rand(scores.shape, generator=generator, device="cpu").to(scores)
            windows = peaks(scores, MARGIN)
            windows = windows[clear_of_objects(bank, pyramid, scene, self.classes, windows)]
            for number, template in enumerate(self.templates):
                _, rows, columns = windows[windows[:, 0] == number].T
                values, order = scores[number, rows, columns].topk(min(share, len(rows)))
                if len(order):
                    every = maps[0].unfold(1, template.filters.shape[2], 1).unfold(2, template.filters.shape[3], 1)
                    found[number].append(every.permute(1, 2, 0, 3, 4)[rows[order], columns[order]].flatten(1))
                    hardness[number].append(values)
                if sum(map(len, hardness[number])) > 1.25 * self.capacity:
                    found[number], hardness[number] = self._hardest(found[number], hardness[number])
        self.negatives = [self._hardest(*pair)[0][0] for pair in zip(found, hardness, strict=True)]

    def _hardest(self, rows: list[Tensor], hardness: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        values, order = torch.cat(hardness).topk(min(self.capacity, sum(map(len, hardness))))
        return [torch.cat(rows)[order]], [values]

    def _pyramid(self, image: Tensor, height: float, generator: torch.Generator) -> Pyramid:
        """Scales that start at random, so that each round sees new windows. A small scene is enlarged to hold some."""
        smallest = float((self.sizes / torch.tensor([image.shape[2], image.shape[1]])).amax(1).min())
        largest = max(float(self.sizes[:, 1].min()) / height, 2 * smallest)
        largest = min(largest, 4.0, (_MOST_PIXELS / image[0].numel()) ** 0.5)
        luck = 1.3 ** -float(torch.rand((), generator=generator, device="cpu"))
        scales = [scale * luck for scale in scales_between(largest, min(largest, smallest / luck), 1.3)]
        return build_pyramid(image[None], scales, self.pad)

    def fit(self, cost: float, positive_weight: float) -> int:
        """Train each template, drop the negatives that no longer matter, and return how many are left."""
        for number, template in enumerate(self.templates):
            positives, negatives = self.positives[number], self.negatives[number]
            costs = cost * torch.cat(
                [torch.full_like(positives[:, 0], positive_weight), -torch.ones_like(negatives[:, 0])]
            )
            scores = fit_template(template, torch.cat([positives, negatives]), costs)[len(positives) :]
            count = max(int((scores > MARGIN - 0.1).sum()), min(len(scores), 50))
            self.negatives[number] = negatives[scores.topk(min(count, self.capacity * 3 // 4)).indices]
        return sum(map(len, self.negatives))
