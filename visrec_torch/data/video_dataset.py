"""A fixed camera's frames, from a video file or a folder, and the boxes that a MOT file gives for them."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from visrec_torch._utils.files import find_images
from visrec_torch.data.depth import FULL_RANGE, PixelRange, identity_of
from visrec_torch.data.formats.mot import read_mot
from visrec_torch.data.images import in_threads, read_image
from visrec_torch.data.scenes import Marked, Scene
from visrec_torch.data.skipped import Skipped, describe_skipped
from visrec_torch.data.survey import range_for, survey_images
from visrec_torch.data.video import count_frames, read_frames
from visrec_torch.errors import InputError


@dataclass
class VideoDataset:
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
    skipped: list[Skipped] = field(default_factory=list)
    pixel_range: PixelRange = FULL_RANGE

    def __len__(self) -> int:
        """The frames that train or test."""
        return len({*self.train, *self.test})

    def frames(self, numbers: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Those with these rising numbers, less any that are damaged."""
        source, shapes = self.source, set()
        images: Iterator[tuple[int, Tensor]]
        if isinstance(source, Path):
            wanted = numbers if isinstance(numbers, range) else set(numbers)
            every = read_frames(source, lambda frame: frame.number + 1 in wanted, max(numbers, default=0))
            images = ((frame.number + 1, image) for frame, image in every)
        elif isinstance(source, Tensor):
            images = ((number, source[number - 1]) for number in numbers)
        else:
            damaged = {one.path for one in self.skipped}
            whole = [number for number in numbers if source[number - 1] not in damaged]
            images = in_threads(lambda number: (number, read_image(source[number - 1], self.pixel_range)), whole, 2)
        for number, image in images:
            shapes.add(image.shape)
            if len(shapes) > 1:
                raise InputError(f"Frame {number} of {self.name} has another size than those before it.")
            yield number, image

    def scenes(self, numbers: Sequence[int], name: str) -> Iterator[tuple[int, Scene]]:
        """`frames`, with their labelled objects, all of the class `name`."""
        for number, image in self.frames(numbers):
            yield number, Scene.of(image, [(name, box, hard) for _, box, hard in (self.labels or {}).get(number, ())])

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.train, self.test, self.labels)).encode())
        digest.update(identity_of(self.pixel_range).encode())
        if isinstance(self.source, Tensor):
            digest.update(self.source.numpy().tobytes())
        else:
            for path in [self.source] if isinstance(self.source, Path) else self.source:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def select(self, classes: Sequence[object] | None) -> "VideoDataset":
        if classes is not None:
            raise InputError("A video has no classes to select. Name what moves in it with model.name=NAME.")
        return self

    def summary(self) -> list[str]:
        line = f"{self.name}: frames {self.train[0]} to {self.train[-1]} train"
        if self.labels is not None:
            boxes = sum(len(self.labels.get(number, ())) for number in self.test)
            line += f", and {len(self.test)} frames with {boxes} boxes test"
        return [line + ".", *describe_skipped(self.skipped), *self.notes]


def spread_over[Item](numbers: Sequence[Item], count: int) -> list[Item]:
    """At most `count` of them, evenly apart."""
    count = min(count, len(numbers))
    return [numbers[place * len(numbers) // count] for place in range(count)]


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
) -> VideoDataset:
    """By default all frames train. Those that do not are the test, or else all are."""
    if root is None:
        raise InputError("data=video needs data.root=PATH: a video file, or a folder of frames.")
    path = Path(root)
    source = sorted(find_images(path), key=_in_counting_order) if path.is_dir() else path
    count, fault = count_frames(source) if isinstance(source, Path) else (len(source), None)
    notes = [f"{path.name} is read as far as it goes: {fault}."] if fault else []
    if count == 0:
        raise InputError(f"{path} holds no frames. Name a video file itself, or a folder of images.")
    every = range(1, count + 1)
    train = every if train_frames is None else _span("train_frames", train_frames, count, path.name)
    others = [number for number in every if number not in train] or every
    test = others if test_frames is None else _span("test_frames", test_frames, count, path.name)
    boxes = None if labels is None else read_mot(Path(labels))
    if boxes is not None:
        first, last = min(boxes, default=0), max(boxes, default=0)
        if last > count:
            raise InputError(f"{labels} has frame {last}, but {path.name} ends at {count}. Is it another video's?")
        if all(hard for number in test for *_, hard in boxes.get(number, ())):
            raise InputError(f"{labels} has no box that counts in the test frames, {test[0]} to {test[-1]}.")
        if test[0] < first or test[-1] > last:  # the file cannot tell an empty frame from one that nobody labelled
            test = [number for number in test if first <= number <= last]
            notes.append(f"The labels run from frame {first} to {last}, so no frame outside those is tested.")
    surveys, skipped = ({}, []) if isinstance(source, Path) else survey_images(source)
    return VideoDataset(path.name, source, train, test, boxes, False, notes, skipped, range_for(surveys.values()))
