"""Images with boxes, as every reader for detectors returns them."""

import copy
import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.depth import FULL_RANGE, PixelRange, identity_of
from visrec_torch.data.folds import assign_folds
from visrec_torch.data.images import image_size, read_image
from visrec_torch.data.skipped import Skipped, describe_skipped
from visrec_torch.errors import InputError

SMALLEST_SIDE = 4  # of a box, in pixels
MOST_BOXES = 10_000  # in one image
Marked = tuple[str, Sequence[float], bool]  # a class, its box, and whether it is difficult
# Names for the folder of scenes with no object. Beside one of the first kind, "empty" is a class, as in a car park.
_BACKGROUND = [
    re.compile(rf"({names})([ _-]?(images?|imgs?|photos?|samples?|scenes?|google|\d+))?", re.IGNORECASE)
    for names in ("backgrounds?|bg|neg|negs|negatives?", "empty|none")
]


def names_background(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _BACKGROUND)


@dataclass
class Scene:
    """An image and its objects.

    Attributes:
        difficult: objects that neither train nor count, found or not.
        crop: whether it is a cut-out of one object, in which any other is unmarked.
        group: shared by relatives, or cut-outs of one photo, which stay on one side of every split.
        part: "train", "val" or "test", where the set says.
    """

    source: Path | Tensor
    boxes: Tensor
    names: list[str]
    difficult: Tensor
    crop: bool = False
    group: str | None = None
    part: str | None = None
    pixel_range: PixelRange = FULL_RANGE

    @classmethod
    def of(
        cls, source: Path | Tensor, objects: Sequence[Marked] = (), crop: bool = False, group: str | None = None
    ) -> "Scene":
        if len(objects) > MOST_BOXES:
            raise InputError(f"{source} has {len(objects)} boxes, and the limit is {MOST_BOXES}.")
        boxes = torch.tensor([list(box) for _, box, _ in objects], dtype=torch.float32).view(-1, 4)
        if not boxes.isfinite().all():
            raise InputError(f"A box of {source} is NaN or infinite.")
        if not all(name for name, _, _ in objects):
            raise InputError(f"A box of {source} has a class without a name.")
        boxes = boxes.view(-1, 2, 2).sort(1).values.flatten(1)  # a box may be drawn from any corner
        difficult = torch.tensor([hard for _, _, hard in objects], dtype=torch.bool)
        names = [unicodedata.normalize("NFC", name) for name, _, _ in objects]  # accents compare as they look
        return cls(source, boxes, names, difficult, crop, group)

    @cached_property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return (
            (self.source.shape[2], self.source.shape[1]) if isinstance(self.source, Tensor) else image_size(self.source)
        )

    @cached_property
    def digest(self) -> str:
        content = self.source.numpy().tobytes() if isinstance(self.source, Tensor) else self.source.read_bytes()
        return hashlib.sha256(content).hexdigest()

    @property
    def label(self) -> str:
        return "" if isinstance(self.source, Tensor) else self.source.name

    def load(self) -> Tensor:
        return self.source if isinstance(self.source, Tensor) else read_image(self.source, self.pixel_range)

    def mirrored(self) -> "Scene":
        """With the boxes of its mirror image."""
        x1, y1, x2, y2 = self.boxes.T
        return self.changed(boxes=torch.stack([self.size[0] - x2, y1, self.size[0] - x1, y2], 1))

    def changed(self, **changes: Any) -> "Scene":
        """A copy that keeps its size and its digest, which would each take a reading of the file."""
        scene = copy.copy(self)
        vars(scene).update(changes)
        return scene

    def only(self, classes: set[str]) -> "Scene":
        rows = [row for row, name in enumerate(self.names) if name in classes]
        if len(rows) == len(self.names):
            return self.changed()
        return self.changed(
            boxes=self.boxes[rows], names=[self.names[row] for row in rows], difficult=self.difficult[rows]
        )


def split_scenes(scenes: Sequence[Scene], seed: int, parts: int = 5) -> tuple[list[Scene], list[Scene]]:
    """The rest, and one of so many `parts`: alike in their rarest classes, with groups and copies kept together."""
    counts = Counter(name for scene in scenes for name in scene.names)
    usable = [[name for name, hard in zip(s.names, s.difficult.tolist(), strict=True) if not hard] for s in scenes]
    kinds = [min(names, key=counts.__getitem__, default="") for names in usable]
    groups = [scene.group or scene.digest for scene in scenes]
    numbers = [dict(zip(sorted(set(keys)), range(len(keys)), strict=False)) for keys in (kinds, groups)]
    labels, keys = (
        torch.tensor([number[key] for key in keys]) for number, keys in zip(numbers, (kinds, groups), strict=True)
    )
    folds = assign_folds(labels, keys, parts, seed)
    held = (folds == folds.max()).tolist()
    rest = [scene for scene, is_held in zip(scenes, held, strict=True) if not is_held]
    return rest, [scene for scene, is_held in zip(scenes, held, strict=True) if is_held]


@dataclass
class SceneSet:
    """Scenes to train and to test on. Without `test`, training holds out a fifth.

    Attributes:
        rule: how boxes are matched and AP is summed: "voc07", "voc" or "uiuc".
        mirrored: whether each object comes with its mirror image already.
        heights: the least and the most that objects measure, in a set that is known to be of one scale.
        relatives: each image's group, where relatives or subjects were found. It is part of the fingerprint.
    """

    name: str
    train: list[Scene]
    test: list[Scene] = field(default_factory=list)
    rule: str = "voc"
    mirrored: bool = False
    heights: tuple[float, float] | None = None
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    relatives: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.train) + len(self.test)

    @property
    def pixel_range(self) -> PixelRange:
        return self.train[0].pixel_range if self.train else FULL_RANGE

    @classmethod
    def from_crops(cls, dataset: Dataset) -> "SceneSet":
        """From a folder for each class of tight cut-outs, beside one of scenes without any, such as "background"."""
        named = ([name for name in dataset.classes if pattern.fullmatch(name)] for pattern in _BACKGROUND)
        empty = next(filter(None, named), [])
        if dataset.holds_vectors or not empty:
            raise InputError(
                f"A detector needs boxes (data=voc, coco, yolo, labelme or csv), or cut-outs beside a folder named "
                f"background. {dataset.name} has neither."
            )
        parts: tuple[list[Scene], list[Scene]] = [], []
        for row, (item, name) in enumerate(zip(dataset.items, dataset.targets, strict=True)):
            scene = Scene.of(item)
            scene = scene if name in empty else Scene.of(item, [(name, (0, 0, *scene.size), False)], crop=True)
            scene.group = f"copy {int(dataset.groups[row])}"
            scene.pixel_range = dataset.pixel_range
            scene.part = dataset.parts[row] if dataset.parts else None
            parts[dataset.test is not None and bool(dataset.test[row])].append(scene)
        return cls(dataset.name, *parts, notes=dataset.notes, skipped=dataset.skipped, relatives=dataset.relatives)

    @cached_property
    def classes(self) -> list[str]:
        return sorted({name for scene in self.train + self.test for name in scene.names})

    @cached_property
    def fingerprint(self) -> str:
        parts = [
            [(s.digest, s.boxes.tolist(), s.names, s.difficult.tolist()) for s in part]
            for part in (self.train, self.test)
        ]
        seen = repr(parts) + identity_of(self.pixel_range) + ("" if self.relatives is None else repr(self.relatives))
        return hashlib.sha256(seen.encode()).hexdigest()

    def select(self, classes: Sequence[object] | None) -> "SceneSet":
        """Only the boxes of these classes, cut to their images. Those that are then too small count as difficult."""
        wanted = set(self.classes if classes is None else map(str, classes))
        if unknown := sorted(wanted - set(self.classes)):
            raise InputError(f"{self.name} has no class {unknown[0]!r}. It has {', '.join(self.classes)}.")
        reasons: Counter[str] = Counter()

        def tidy(scene: Scene) -> Scene:
            scene = scene.only(wanted)
            if scene.names and self.rule != "uiuc":  # its rule goes by the corner, which may lie outside
                inside = scene.boxes.clamp(min=0).minimum(torch.tensor(scene.size * 2))
                small, lost = ((b[:, 2:] - b[:, :2]).amin(1) < SMALLEST_SIDE for b in (scene.boxes, inside))
                reasons["marked as difficult or as a crowd"] += int(scene.difficult.sum())
                reasons[f"under {SMALLEST_SIDE} pixels on a side"] += int((small & ~scene.difficult).sum())
                reasons["outside their image"] += int((lost & ~small & ~scene.difficult).sum())
                scene.boxes, scene.difficult = inside, scene.difficult | lost
            return scene

        train, test = ([s for s in map(tidy, part) if s.names or not s.crop] for part in (self.train, self.test))
        notes = [f"{count} boxes are not used: {reason}." for reason, count in reasons.items() if count]
        return replace(self, train=train, test=test, notes=list(dict.fromkeys(self.notes + notes)))

    def summary(self) -> list[str]:
        counts = Counter(name for scene in self.train + self.test for name in scene.names)
        boxes = ", ".join(f"{name}: {counts[name]}" for name in self.classes[:20])
        if len(counts) > 20:
            boxes += ", …"
        tested = f", of which {len(self.test)} are for testing" if self.test else ""
        return [
            f"{self.name}: {len(self)} images{tested}, with {counts.total()} boxes ({boxes}).",
            *describe_skipped(self.skipped),
            *self.notes,
        ]
