"""A bank's training examples: the objects themselves, and the windows that it most nearly takes for one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from visrec_torch.data.images import in_threads
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.detector import padding_for
from visrec_torch.detection.learners import fit_template
from visrec_torch.detection.mining import MARGIN, mine
from visrec_torch.detection.objects import clear_of_objects, framed_object, suited
from visrec_torch.detection.peaks import peaks
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, scales_between
from visrec_torch.detection.templates import Bank, Template
from visrec_torch.tensors import large_empty

_Scored = tuple[Tensor, Tensor]
_MOST_PIXELS = 2_000_000  # of a level that is mined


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

    def mine(self, scenes: Sequence[Scene], height: float, seed: int, variety: int = 0) -> None:
        """Add the hardest windows of the scenes, for objects from `height` up. Untrained, it draws at random.

        Each `variety` sees the scenes mirrored or overturned in another way.
        """
        trained = any(template.filters.any() for template in self.templates)
        share = max(2, 2 * self.capacity // len(scenes) if trained else min(self.capacity, 3000) // len(scenes))
        # For each template, windows and their scores. Those that shaped the last fit stay.
        found = [[(kept, kept.new_full([len(kept)], torch.inf))] for kept in self.negatives]

        # By size, so that the processes of a wave have equal work.
        order = sorted(range(len(scenes)), key=lambda row: math.prod(scenes[row].size))

        def search(numbers: list[int]) -> list[list[_Scored]]:
            own = [order[number] for number in numbers]
            images = in_threads(lambda row: scenes[row].load(), own, 2)
            return [
                self._search(*_varied(scenes[row], image, variety), height, 1_000_003 * seed + row, share, trained)
                for row, image in zip(own, images, strict=True)
            ]

        def keep(_: int, catch: list[_Scored]) -> None:
            for parts, part in zip(found, catch, strict=True):
                parts.append(part)

        def prune() -> None:
            for parts in found:
                if sum(len(scores) for _, scores in parts) > 1.25 * self.capacity:
                    parts[:] = [self._hardest(parts)]

        mine(len(scenes), max(1, min(32, self.capacity // (4 * share))), search, keep, prune)
        self.negatives = [self._hardest(parts)[0] for parts in found]

    def _search(
        self, scene: Scene, image: Tensor, height: float, seed: int, share: int, trained: bool
    ) -> list[_Scored]:
        """Each template's `share` hardest windows."""
        bank, generator, found = self.bank, torch.Generator().manual_seed(seed), []
        pyramid = self._pyramid(image.to(bank.boxes.device), height, generator)
        maps = bank.maps(pyramid.canvas)
        scores = bank.score(pyramid, maps)[0]
        if not trained:
            scores += torch.rand(scores.shape, generator=generator, device="cpu").to(scores)
        windows = peaks(scores, MARGIN)
        windows = windows[clear_of_objects(bank, pyramid, scene, self.classes, windows)]
        for number, (tall, wide) in enumerate(bank.cells):
            _, rows, columns = windows[windows[:, 0] == number].T
            values, order = scores[number, rows, columns].topk(min(share, len(rows)))
            if len(order) == 0:  # the map may be smaller than the template
                found.append((maps.new_zeros(0, len(maps[0]) * tall * wide), values))
                continue
            every = maps[0].unfold(1, tall, 1).unfold(2, wide, 1).permute(1, 2, 0, 3, 4)
            found.append((every[rows[order], columns[order]].flatten(1), values))
        return found

    def _hardest(self, parts: list[_Scored]) -> _Scored:
        """Each window is copied once, straight to its place. Those that do not fit all land in one spare row."""
        scores, order = torch.cat([own for _, own in parts]).sort(descending=True, stable=True)
        count, like = min(len(scores), self.capacity), parts[0][0]
        hardest = large_empty((count + 1, like.shape[1]), like.dtype, like.device)
        places = order.argsort().clamp_(max=count).split([len(own) for _, own in parts])
        for (rows, _), own in zip(parts, places, strict=True):
            hardest.index_copy_(0, own, rows)
        return hardest[:count], scores[:count]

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


def _varied(scene: Scene, image: Tensor, number: int) -> tuple[Scene, Tensor]:
    """A mirror image is as good as a new scene. So is an overturned one, where it holds no object."""
    if not scene.names and number % 4 >= 2:
        image = image.mT if number % 4 == 2 and max(scene.size) < 2 * min(scene.size) else image.flip(1)
    return (scene.mirrored(), image.flip(2)) if number % 2 else (scene, image)
