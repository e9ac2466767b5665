"""Training a bank of templates: a cache of positive windows, hard-negative mining, and the refits between."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils import processes
from visrec_torch.data.images import in_threads
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.mining import HARD_NEGATIVE_SCORE, mine_hard_negatives
from visrec_torch.detection.ops import peaks
from visrec_torch.detection.pyramid import Pyramid, build_pyramid, scales_between
from visrec_torch.detection.rigid.bank import Bank
from visrec_torch.detection.rigid.detector import pyramid_padding
from visrec_torch.detection.rigid.fitting import fit_template
from visrec_torch.detection.rigid.templates import BoostedTemplate, LinearTemplate, QuadraticTemplate, Template
from visrec_torch.detection.rigid.windows import assign_templates, is_negative, object_window

_MAX_PIXELS = 2_000_000  # of the largest level that is mined, which bounds a scene's time
_MAX_ZOOM = 4.0  # beyond which a window holds nothing but blur
_SCALE_STEP = 1.3  # coarser than detection's, since each round starts at another scale
_BATCH = 8  # scenes that are searched between two checks of the budget
_RANDOM_SCENES, _RANDOM_NEGATIVES = 48, 3000  # for the first fit, which need only be good enough to mine with
_MIN_NEGATIVES = 50  # that stay however easy they are, so that the next fit has two classes


@dataclass
class WindowCache:
    """The training windows of a bank's templates, as float16 features `[n, values]` for each.

    Attributes:
        budget: bytes for the negatives.
        cost: the SVM's C.
        positive_weight: how many times more a mistake on an object counts.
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
        self.object_sizes = boxes[:, 2:] - boxes[:, :2]
        self.pad = max(24, pyramid_padding(self.bank))
        # The score from which a window is more likely an object than not. A single component's never says that.
        self.object_score = torch.inf if isinstance(self.templates[0], QuadraticTemplate) else 0.0
        # Negatives for each template. A value takes two bytes, and the template that is being fitted has a copy.
        self.capacity = max(16, self.budget // (2 * (sum(widths) + max(widths))))

    def to(self, device: torch.device) -> None:
        self.bank.to(device)
        self.positives = [rows.to(device) for rows in self.positives]
        self.negatives = [rows.to(device) for rows in self.negatives]
        self.counts = [counts.to(device) for counts in self.counts]

    def restore(self, state: dict[str, Tensor], negatives: list[Tensor], counts: list[Tensor] | None) -> None:
        """From a checkpoint. One of version 0.3 has no `counts`."""
        self.bank.load_state_dict(state)
        self.negatives = [rows.half() for rows in negatives]
        self.counts = counts or [torch.ones(len(rows)) for rows in negatives]

    def add_objects(
        self, scenes: Iterable[tuple[Scene, Tensor]], mirrored: Collection[str], negative: bool = False
    ) -> None:
        """Add the window of each box that is not difficult, as a positive or as a `negative`.

        Objects of the `mirrored` classes give their mirror images too.
        """
        bank = self.bank
        crops: list[list[Tensor]] = [[] for _ in self.templates]
        described = [[rows[:0]] for rows in self.positives]

        def describe_crops(number: int) -> None:
            rows, columns = bank.filter_shapes[number]
            maps = bank.aligned_features(torch.stack(crops[number]))[:, :, bank.halo :, bank.halo :]
            described[number].append(maps[:, :, :rows, :columns].flatten(1).half())
            crops[number].clear()

        for scene, image in scenes:
            for view, pixels in (scene, image), (scene.only(set(mirrored)).mirrored(), image.flip(2)):
                for box, number in assign_templates(bank, view, self.classes, all_ties=True):
                    crops[number].append(object_window(bank, number, pixels, box, (1 + bank.halo) * bank.stride))
                    if len(crops[number]) >= 64:
                        describe_crops(number)
        for number in range(len(self.templates)):
            if crops[number]:
                describe_crops(number)
            if negative:
                self._add_negatives(number, described[number])
            else:
                self.positives[number] = torch.cat([self.positives[number], *described[number]])

    def _add_negatives(self, number: int, windows: list[Tensor]) -> None:
        self.negatives[number] = torch.cat([self.negatives[number], *windows])
        self.counts[number] = F.pad(self.counts[number], [0, sum(map(len, windows))], value=1.0)

    def mine(
        self, scenes: Sequence[Scene], min_height: Callable[[Scene], float], seed: int, augmentation: int = 0
    ) -> None:
        """One round of hard-negative mining. Before the first fit, the negatives are random.

        A template whose negatives fill its capacity is fitted at once. That drops the ones that it has learnt to
        reject, and the scenes that follow are searched for new mistakes only.

        Args:
            min_height: gives the height in pixels from which a scene is searched.
            augmentation: each number sees the scenes mirrored or overturned in another way, and 0 as they are.
        """
        is_trained = any(template.filters.any() for template in self.templates)
        order = torch.randperm(len(scenes), generator=torch.Generator().manual_seed(seed), device="cpu").tolist()
        if is_trained:
            per_scene = max(2, 2 * self.capacity // len(order), min(32, self.capacity // (2 * _BATCH)))
        else:
            order = order[:_RANDOM_SCENES]
            per_scene = max(2, min(self.capacity, _RANDOM_NEGATIVES) // len(order))
        per_scene = min(per_scene, max(2, self.capacity // min(_BATCH, len(order))))  # one batch must fit
        pending: list[list[Tensor]] = [[] for _ in self.templates]

        def search_scene(row: int, image: Tensor) -> list[Tensor]:
            scene, image, overturned = _augmented(scenes[row], image, augmentation)
            # Overturning may make an object, as of an arrow that pointed down, so what looks like one is passed over.
            max_score = self.object_score if overturned else torch.inf
            generator = torch.Generator().manual_seed(1_000_003 * seed + row)
            pyramid = self._random_pyramid(image.to(self.bank.boxes.device), min_height(scenes[row]), generator)
            return self._hardest_windows(scene, pyramid, per_scene, max_score, None if is_trained else generator)

        def search(numbers: list[int]) -> list[list[Tensor]]:
            rows = [order[number] for number in numbers]
            return list(map(search_scene, rows, in_threads(lambda row: scenes[row].load(), rows, 2)))

        def keep(_: int, mined: list[Tensor]) -> None:
            for windows, new in zip(pending, mined, strict=True):
                windows.append(new)

        def refit_if_full() -> None:
            for number, windows in enumerate(pending):
                if is_trained and len(self.negatives[number]) + sum(map(len, windows)) > self.capacity:
                    self._add_negatives(number, windows)
                    windows.clear()
                    self._fit(number)

        mine_hard_negatives(len(order), math.ceil(_BATCH / processes.count()), search, keep, refit_if_full)
        for number, windows in enumerate(pending):
            self._add_negatives(number, windows)

    def _hardest_windows(
        self, scene: Scene, pyramid: Pyramid, count: int, max_score: float, noise: torch.Generator | None
    ) -> list[Tensor]:
        """The features of each template's `count` highest-scoring negatives. With `noise`, scores are random."""
        bank = self.bank
        maps = bank.maps(pyramid.canvas)
        scores = bank.score(pyramid, maps)[0]
        if noise is not None:
            scores += torch.rand(scores.shape, generator=noise, device="cpu").to(scores)
        windows = peaks(scores, HARD_NEGATIVE_SCORE)
        is_allowed = scores[windows.unbind(1)] < max_score
        windows = windows[is_allowed & is_negative(bank, pyramid, scene, self.classes, windows)]
        mined = []
        for number, (height, width) in enumerate(bank.filter_shapes):
            _, rows, columns = windows[windows[:, 0] == number].T
            hardest = scores[number, rows, columns].topk(min(count, len(rows))).indices
            if len(hardest) == 0:  # the map may be smaller than the template
                mined.append(self.negatives[number][:0])
                continue
            all_windows = maps[0].unfold(1, height, 1).unfold(2, width, 1).permute(1, 2, 0, 3, 4)
            mined.append(all_windows[rows[hardest], columns[hardest]].flatten(1).half())
        return mined

    def _random_pyramid(self, image: Tensor, min_height: float, generator: torch.Generator) -> Pyramid:
        """Scales that start at random, so that each round sees new windows. A small scene is enlarged to hold some."""
        smallest = float((self.object_sizes / torch.tensor([image.shape[2], image.shape[1]])).amax(1).min())
        largest = max(float(self.object_sizes[:, 1].min()) / min_height, 2 * smallest)
        largest = min(largest, _MAX_ZOOM, (_MAX_PIXELS / image[0].numel()) ** 0.5)
        jitter = _SCALE_STEP ** -float(torch.rand((), generator=generator, device="cpu"))
        scales = scales_between(largest, min(largest, smallest / jitter), _SCALE_STEP)
        return build_pyramid(image[None], [scale * jitter for scale in scales], self.pad)

    def fit(self) -> int:
        """Train each template, drop the negatives that have become easy, and return how many are left."""
        for number in range(len(self.templates)):
            self._fit(number)
        return sum(map(len, self.negatives))

    def _fit(self, number: int) -> None:
        template, positives = self.templates[number], self.positives[number]
        negatives, counts = self.negatives[number], self.counts[number]
        costs = self.cost * torch.cat([counts.new_full([len(positives)], self.positive_weight), -counts])
        scores = fit_template(template, torch.cat([positives, negatives]), costs)[len(positives) :]
        # A window leaves the cache at a lower score than it enters at, or it would be mined and dropped in turn.
        hard_count = int((scores > HARD_NEGATIVE_SCORE - 0.1).sum())
        if isinstance(template, BoostedTemplate):  # unlike an SVM, it would forget what lies outside its margin
            hard_count = len(scores)
        hard = scores.topk(max(hard_count, min(len(scores), _MIN_NEGATIVES))).indices
        room = self.capacity // 2  # the other half is for the next mistakes
        if len(hard) > room and isinstance(template, LinearTemplate):
            self.negatives[number], self.counts[number] = merge_hardest(negatives, counts, hard, room)
        else:
            self.negatives[number] = negatives[hard[:room]]
            self.counts[number] = counts[hard[:room]]


def _augmented(scene: Scene, image: Tensor, augmentation: int) -> tuple[Scene, Tensor, bool]:
    """A mirror image is as good as a new scene. So is an overturned one that holds no object, and it says which.

    Odd numbers mirror. Of every four, the third transposes and the fourth turns upside down.
    """
    overturned = not scene.names and augmentation % 4 >= 2
    if overturned:
        is_squarish = max(scene.size) < 2 * min(scene.size)
        image = image.mT if augmentation % 4 == 2 and is_squarish else image.flip(1)
    if augmentation % 2:
        scene, image = scene.mirrored(), image.flip(2)
    return scene, image, overturned


def merge_hardest(windows: Tensor, counts: Tensor, hardest_first: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """These rows of `windows` as `room` rows, and how many windows each of those stands for.

    Inside the margin the hinge loss is linear, so a group of negatives there acts on a linear SVM exactly as their
    mean does, counted once for each. Dropping them instead would make the SVM forget, and find them all again.
    Those nearest to the margin may leave it at the next fit, so they stay as they are.
    """
    split = len(hardest_first) - room // 2
    merged, single = hardest_first[:split], hardest_first[split:]
    group_count = room - len(single)
    groups = torch.arange(len(merged), device=merged.device) * group_count // len(merged)
    totals = counts.new_zeros(group_count).index_add_(0, groups, counts[merged])
    means = counts.new_zeros(group_count, windows.shape[1])
    for rows, targets in zip(merged.split(256), groups.split(256), strict=True):
        means.index_add_(0, targets, windows[rows] * (counts[rows] / totals[targets])[:, None])
    return torch.cat([means.half(), windows[single]]), torch.cat([totals, counts[single]])
