"""A bank's training examples: the objects themselves, and the windows that it most nearly takes for one."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch import processes
from visrec_torch.data.images import in_threads
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.detector import padding_for
from visrec_torch.detection.learners import fit_template
from visrec_torch.detection.mining import MARGIN, mine
from visrec_torch.detection.objects import clear_of_objects, framed_object, suited
from visrec_torch.detection.peaks import peaks
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, scales_between
from visrec_torch.detection.templates import Bank, LinearTemplate, QuadraticTemplate, Template

_MOST_PIXELS = 2_000_000  # of a level that is mined
_WAVE = 8  # scenes that are searched between two checks of the budget
_RANDOM_SCENES = 48  # that give the first, random negatives


@dataclass
class Examples:
    """One bank's windows of features: for each template, float16 `[n, values]`.

    Attributes:
        budget: bytes for the negatives.
        cost, positive_weight: the SVM's C, and how many times more an object's mistake counts.
    """

    bank: Bank
    classes: Sequence[str]
    budget: int
    cost: float
    positive_weight: float

    def __post_init__(self) -> None:
        self.templates = [template for template in self.bank.templates if isinstance(template, Template)]
        widths = [template.filters[0].numel() for template in self.templates]
        self.positives = [self.bank.boxes.new_zeros(0, width, dtype=torch.float16) for width in widths]
        self.negatives = list(self.positives)
        self.counts = [self.bank.boxes.new_zeros(0) for _ in widths]  # how many windows each negative stands for
        boxes = torch.tensor(self.bank.box_list, device="cpu")
        self.sizes, self.pad = boxes[:, 2:] - boxes[:, :2], max(24, padding_for(self.bank))
        # From which a window is more likely an object than not. A single component's score never says that.
        self.object_score = torch.inf if isinstance(self.templates[0], QuadraticTemplate) else 0.0
        self.capacity = max(16, self.budget // (2 * (sum(widths) + max(widths))))  # the one being fitted is copied

    def to(self, device: torch.device) -> None:
        self.bank.to(device)
        self.positives, self.negatives, self.counts = (
            [rows.to(device) for rows in side] for side in (self.positives, self.negatives, self.counts)
        )

    def restore(self, state: dict[str, Tensor], negatives: list[Tensor], counts: list[Tensor] | None) -> None:
        """From a checkpoint. One of version 0.3 has no `counts`."""
        self.bank.load_state_dict(state)
        self.negatives = [rows.half() for rows in negatives]
        self.counts = counts or [torch.ones(len(rows)) for rows in negatives]

    def add_objects(
        self, scenes: Iterable[tuple[Scene, Tensor]], mirrored: Collection[str], negative: bool = False
    ) -> None:
        """The window of each box that is not difficult, as a positive or as a `negative`.

        Objects of the `mirrored` classes give their mirror images too.
        """
        bank = self.bank
        waiting: list[list[Tensor]] = [[] for _ in self.templates]
        described = [[rows[:0]] for rows in self.positives]

        def describe(number: int) -> None:
            rows, columns = self.templates[number].filters.shape[2:]
            maps = bank.features(waiting[number])[:, :, bank.reach :, bank.reach :]
            described[number].append(maps[:, :, :rows, :columns].flatten(1).half())
            waiting[number].clear()

        for scene, image in scenes:
            for view, pixels in (scene, image), (scene.only(set(mirrored)).mirrored(), image.flip(2)):
                for box, number in suited(bank, view, self.classes, every=True):
                    waiting[number].append(framed_object(bank, number, pixels, box, (1 + bank.reach) * bank.stride))
                    if len(waiting[number]) >= 64:
                        describe(number)
        for number, windows in enumerate(waiting):
            if windows:
                describe(number)
            if negative:
                self._add_negatives(number, described[number])
            else:
                self.positives[number] = torch.cat([self.positives[number], *described[number]])

    def _add_negatives(self, number: int, parts: list[Tensor]) -> None:
        self.negatives[number] = torch.cat([self.negatives[number], *parts])
        self.counts[number] = F.pad(self.counts[number], [0, sum(map(len, parts))], value=1.0)

    def mine(self, scenes: Sequence[Scene], height: Callable[[Scene], float], seed: int, variety: int = 0) -> None:
        """Add each scene's hardest windows, for objects from its `height` up. Untrained, it draws at random.

        A template whose negatives fill their room is fitted at once. That drops those which it has learnt to reject,
        and the scenes that follow are searched for new mistakes only. Each `variety` sees the scenes mirrored or
        overturned in another way.
        """
        trained = any(template.filters.any() for template in self.templates)
        order = torch.randperm(len(scenes), generator=torch.Generator().manual_seed(seed), device="cpu").tolist()
        if trained:
            share = max(2, 2 * self.capacity // len(order), min(32, self.capacity // (2 * _WAVE)))
        else:
            order = order[:_RANDOM_SCENES]
            share = max(2, min(self.capacity, 3000) // len(order))
        share = min(share, max(2, self.capacity // min(_WAVE, len(order))))
        fresh: list[list[Tensor]] = [[] for _ in self.templates]

        def search(numbers: list[int]) -> list[list[Tensor]]:
            rows = [order[number] for number in numbers]
            images = in_threads(lambda row: scenes[row].load(), rows, 2)
            return [
                self._search(
                    *_varied(scenes[row], image, variety, self.object_score),
                    height(scenes[row]),
                    1_000_003 * seed + row,
                    share,
                    trained,
                )
                for row, image in zip(rows, images, strict=True)
            ]

        def keep(_: int, mined: list[Tensor]) -> None:
            for parts, part in zip(fresh, mined, strict=True):
                parts.append(part)

        def fit_the_full() -> None:
            for number, parts in enumerate(fresh):
                if trained and len(self.negatives[number]) + sum(map(len, parts)) > self.capacity:
                    self._add_negatives(number, parts)
                    parts.clear()
                    self._fit(number)

        mine(len(order), -(-_WAVE // processes.count()), search, keep, fit_the_full)
        for number, parts in enumerate(fresh):
            self._add_negatives(number, parts)

    def _search(
        self, scene: Scene, image: Tensor, ceiling: float, height: float, seed: int, share: int, trained: bool
    ) -> list[Tensor]:
        """Each template's `share` hardest windows that score under `ceiling`."""
        bank, generator, found = self.bank, torch.Generator().manual_seed(seed), []
        pyramid = self._pyramid(image.to(bank.boxes.device), height, generator)
        maps = bank.maps(pyramid.canvas)
        scores = bank.score(pyramid, maps)[0]
        if not trained:
            scores += torch.rand(scores.shape, generator=generator, device="cpu").to(scores)
        windows = peaks(scores, MARGIN)
        windows = windows[
            (scores[windows.unbind(1)] < ceiling) & clear_of_objects(bank, pyramid, scene, self.classes, windows)
        ]
        for number, (tall, wide) in enumerate(bank.cells):
            _, rows, columns = windows[windows[:, 0] == number].T
            order = scores[number, rows, columns].topk(min(share, len(rows))).indices
            if len(order) == 0:  # the map may be smaller than the template
                found.append(self.negatives[number][:0])
                continue
            every = maps[0].unfold(1, tall, 1).unfold(2, wide, 1).permute(1, 2, 0, 3, 4)
            found.append(every[rows[order], columns[order]].flatten(1).half())
        return found

    def _pyramid(self, image: Tensor, height: float, generator: torch.Generator) -> Pyramid:
        """Scales that start at random, so that each round sees new windows. A small scene is enlarged to hold some."""
        smallest = float((self.sizes / torch.tensor([image.shape[2], image.shape[1]])).amax(1).min())
        largest = max(float(self.sizes[:, 1].min()) / height, 2 * smallest)
        largest = min(largest, 4.0, (_MOST_PIXELS / image[0].numel()) ** 0.5)
        luck = 1.3 ** -float(torch.rand((), generator=generator, device="cpu"))
        scales = [scale * luck for scale in scales_between(largest, min(largest, smallest / luck), 1.3)]
        return build_pyramid(image[None], scales, self.pad)

    def fit(self) -> int:
        """Train each template, drop the negatives that no longer matter, and return how many are left."""
        for number in range(len(self.templates)):
            self._fit(number)
        return sum(map(len, self.negatives))

    def _fit(self, number: int) -> None:
        template, positives, negatives = self.templates[number], self.positives[number], self.negatives[number]
        counts = self.counts[number]
        costs = self.cost * torch.cat([counts.new_full([len(positives)], self.positive_weight), -counts])
        scores = fit_template(template, torch.cat([positives, negatives]), costs)[len(positives) :]
        hard = scores.topk(max(int((scores > MARGIN - 0.1).sum()), min(len(scores), 50))).indices
        room = self.capacity // 2
        if len(hard) > room and isinstance(template, LinearTemplate):
            self.negatives[number], self.counts[number] = merge_hardest(negatives, counts, hard, room)
        else:
            self.negatives[number], self.counts[number] = negatives[hard[:room]], counts[hard[:room]]


def _varied(scene: Scene, image: Tensor, variety: int, object_score: float) -> tuple[Scene, Tensor, float]:
    """A mirror image is as good as a new scene. So is an overturned one, where it holds no object.

    Overturning may make an object, as of an arrow that pointed down. So it also gives the most that a negative scores.
    """
    overturned = not scene.names and variety % 4 >= 2
    if overturned:
        image = image.mT if variety % 4 == 2 and max(scene.size) < 2 * min(scene.size) else image.flip(1)
    ceiling = object_score if overturned else torch.inf
    return (scene.mirrored(), image.flip(2), ceiling) if variety % 2 else (scene, image, ceiling)


def merge_hardest(windows: Tensor, counts: Tensor, hardest_first: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """These rows of `windows` as `room` rows, and how many windows each of those stands for.

    Inside the margin the hinge loss is linear, so a group of negatives there acts on a linear SVM exactly as their
    mean does, counted once for each. Dropping them instead would make the SVM forget, and find them all again.
    Those nearest to the margin may leave it at the next fit, so they stay as they are.
    """
    merged, single = hardest_first[: len(hardest_first) - room // 2], hardest_first[len(hardest_first) - room // 2 :]
    group_count = room - len(single)
    groups = torch.arange(len(merged), device=merged.device) * group_count // len(merged)
    totals = counts.new_zeros(group_count).index_add_(0, groups, counts[merged])
    means = counts.new_zeros(group_count, windows.shape[1])
    for rows, targets in zip(merged.split(256), groups.split(256), strict=True):
        means.index_add_(0, targets, windows[rows] * (counts[rows] / totals[targets])[:, None])
    return torch.cat([means.half(), windows[single]]), torch.cat([totals, counts[single]])
