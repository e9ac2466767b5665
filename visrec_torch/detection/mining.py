"""A bank's training examples: the objects themselves, and the windows that it most nearly takes for one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.detector import padding_for
from visrec_torch.detection.learners import fit_template
from visrec_torch.detection.objects import MARGIN, clear_of_objects, framed_object, loaded, suited
from visrec_torch.detection.peaks import peaks
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, scales_between
from visrec_torch.detection.templates import Bank, Template
from visrec_torch.processes import each_share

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
        search = partial(self._search, scenes, height, seed, variety, share, trained)
        shares = each_share(search, range(len(scenes)))
        for number, kept in enumerate(self.negatives):
            rows, keys = ([part for own in shares for part in own[side][number]] for side in (0, 1))
            first = kept.new_full([len(kept), 2], torch.inf)  # those that shaped the last fit stay
            (self.negatives[number],), _ = self._hardest([kept, *rows], [first, *keys])

    def _search(
        self, scenes: Sequence[Scene], height: float, seed: int, variety: int, share: int, trained: bool, own: list[int]
    ) -> tuple[list[list[Tensor]], list[list[Tensor]]]:
        """For each template: windows, and for each its score and its scene's number."""
        bank = self.bank
        found: list[list[Tensor]] = [[] for _ in self.templates]
        hardness: list[list[Tensor]] = [[] for _ in self.templates]
        for row, pair in zip(own, loaded([scenes[row] for row in own], bank.boxes.device, "Mining"), strict=True):
            (scene, image), generator = _varied(*pair, variety), torch.Generator().manual_seed(1_000_003 * seed + row)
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
                    hardness[number].append(torch.stack([values, torch.full_like(values, row)], 1))
                if sum(map(len, hardness[number])) > 1.25 * self.capacity:
                    found[number], hardness[number] = self._hardest(found[number], hardness[number])
        return found, hardness

    def _hardest(self, rows: list[Tensor], hardness: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Ties go by the scenes' order, so that the result does not depend on how those were shared."""
        keys = torch.cat(hardness)
        order = keys[:, 1].argsort(stable=True)
        order = order[keys[order, 0].argsort(descending=True, stable=True)[: self.capacity]]
        return [torch.cat(rows).index_select(0, order)], [keys[order]]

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
