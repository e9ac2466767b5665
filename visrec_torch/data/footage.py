"""A fixed camera's frames, from a video file or a folder, and the boxes that a MOT file gives for them."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from visrec_torch.data.images import in_threads, read_image
from visrec_torch.data.scenes import Marked, Scene
from visrec_torch.data.video import count_frames, read_frames
from visrec_torch.errors import InputError
from visrec_torch.files import find_images, read_text


@dataclass
class Footage:
    """Frames, counted from 1, which are read only as they are needed.

    Attributes:
        source: a video file, image files, or uint8 `[N, 3, H, W]`.
        labels: each frame's objects, for measuring alone.
    """

    name: str
    source: Path | list[Path] | Tensor
    train: range
    test: Sequence[int]
    labels: dict[int, list[Marked]] | None = None
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)

    def frames(self, numbers: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Those with these rising numbers."""
        source, shapes = self.source, set()
        if isinstance(source, Path):
            wanted = numbers if isinstance(numbers, range) else set(numbers)
            images = (image for _, image in read_frames(source, lambda frame: frame.number + 1 in wanted))
        elif isinstance(source, Tensor):
            images = (source[number - 1] for number in numbers)
        else:
            images = (image for image in in_threads(read_image, (source[number - 1] for number in numbers), 2))
        for number, image in zip(numbers, images, strict=False):
            shapes.add(image.shape)
            if len(shapes) > 1:
                raise InputError(f"Frame {number} of {self.name} has another size than those before it.")
            yield number, image

    def scenes(self, numbers: Sequence[int], name: str) -> Iterator[Scene]:
        """Frames with their labelled objects, all of the class `name`."""
        for number, image in self.frames(numbers):
            yield Scene.of(image, [(name, box, hard) for _, box, hard in (self.labels or {}).get(number, ())])

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.train, self.test, self.labels)).encode())
        if isinstance(self.source, Tensor):
            digest.update(self.source.numpy().tobytes())
        else:
            for path in [self.source] if isinstance(self.source, Path) else self.source:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def select(self, classes: Sequence[object] | None) -> "Footage":
        if classes is not None:
            raise InputError("A video has no classes to select. Name what moves in it with model.name=NAME.")
        return self

    def summary(self) -> list[str]:
        line = f"{self.name}: frames {self.train[0]} to {self.train[-1]} train"
        if self.labels is not None:
            boxes = sum(len(self.labels.get(number, ())) for number in self.test)
            line += f", and {len(self.test)} frames with {boxes} boxes test"
        return [line + ".", *self.notes]


def spread_over[Item](numbers: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of them, evenly apart."""
    count = min(count, len(numbers))
    return [numbers[place * len(numbers) // count] for place in range(count)]


def read_mot(path: Path) -> dict[int, list[Marked]]:
    """Lines of frame, id, left, top, width, height, and perhaps a 0 for "ignore". Frames and pixels count from 1."""
    labels: dict[int, list[Marked]] = defaultdict(list)
    for number, line in enumerate(read_text(path, 512).splitlines(), 1):
        fields = [text.strip('"') for text in re.split(r"\s*[,;]\s*|\s+", line.strip().rstrip(",;"))]
        if fields == [""] or fields[0].startswith("#") or (not labels and fields[0].lower().startswith("frame")):
            continue
        try:
            frame, _, left, top, width, height, *rest = values = [float(text) for text in fields]
        except ValueError:
            values = []
        if not (6 <= len(values) <= 10 and all(map(math.isfinite, values))) or (";" in line and "," in line):
            raise InputError(
                f"Line {number} of {path} is not 6 to 10 numbers, starting with frame, id, left, top, width and height."
            )
        if frame < 1 or frame % 1:
            raise InputError(f"Line {number} of {path} is of frame {frame:g}, but frames are whole numbers from 1.")
        if min(width, height) <= 0:
            raise InputError(f"Line {number} of {path} has a box with no area.")
        labels[int(frame)].append(("", (left - 1, top - 1, left - 1 + width, top - 1 + height), rest[:1] == [0]))
    return dict(labels)


def _in_counting_order(path: Path) -> list[Any]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _span(key: str, ends: Any, count: int, name: str) -> range:
    if not (isinstance(ends, list) and len(ends) == 2 and all(isinstance(end, int) for end in ends)):
        raise InputError(f"data.{key} is the first and the last frame, as in [1,399], and not {ends!r}.")
    if not 1 <= ends[0] <= ends[1] <= count:
        raise InputError(f"data.{key} is {ends}, but {name} has frames 1 to {count}.")
    return range(ends[0], ends[1] + 1)


def read_video(
    root: str | None = None,
    train_frames: list[int] | None = None,
    test_frames: list[int] | None = None,
    labels: str | None = None,
) -> Footage:
    """By default all frames train. Those that do not are the test, or else all are."""
    if root is None:
        raise InputError("data=video needs data.root=PATH: a video file, or a folder of frames.")
    path = Path(root)
    source = sorted(find_images(path), key=_in_counting_order) if path.is_dir() else path
    count = count_frames(source) if isinstance(source, Path) else len(source)
    if count == 0:
        raise InputError(f"{path} holds no frames. Name a video file itself, or a folder of images.")
    every = range(1, count + 1)
    train = every if train_frames is None else _span("train_frames", train_frames, count, path.name)
    others = [number for number in every if number not in train] or every
    test = others if test_frames is None else _span("test_frames", test_frames, count, path.name)
    boxes = None if labels is None else read_mot(Path(labels))
    if boxes is not None and all(hard for number in test for *_, hard in boxes.get(number, ())):
        raise InputError(f"{labels} has no box that counts in the test frames, {test[0]} to {test[-1]}.")
    return Footage(path.name, source, train, test, boxes)
