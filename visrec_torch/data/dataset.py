"""A labelled set of images or vectors, as every reader returns it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.depth import FULL_RANGE, PixelRange, identity_of
from visrec_torch.data.images import read_image
from visrec_torch.data.links import linked_groups_of
from visrec_torch.data.skipped import Skipped, describe_skipped
from visrec_torch.errors import InputError


@dataclass
class Dataset:
    """Examples with a class each.

    Attributes:
        items: image files, uint8 images `[N, 3, H, W]` or vectors `[N, D]`.
        targets: each example's class.
        subjects: the person or object that each shows, where several examples may show one.
        relatives: a number for each example, shared by near copies of one image.
        test: the set's own test examples, as a mask. Without it, the set is cross-validated.
        leave_one_out: whether each subject is a fold.
        open_ended: whether vectors omit their trailing zeros, so that their width is not fixed.
        known_classes: a model's classes, to number the labels by.
        notes: what the reader assumed.
        parts: each example's part as the set names it, where that says more than `test`.
        fixed_protocol: whether a paper defines the split, so that no relatives are sought.
    """

    name: str
    items: Sequence[Path] | Tensor
    targets: Sequence[str]
    subjects: Sequence[str] | None = None
    test: Tensor | None = None
    leave_one_out: bool = False
    open_ended: bool = False
    known_classes: list[str] | None = None
    synthetic: bool = False
    notes: list[str] = field(default_factory=list)
    relatives: Sequence[int] | None = None
    parts: Sequence[str | None] | None = None
    skipped: list[Skipped] = field(default_factory=list)
    pixel_range: PixelRange = FULL_RANGE
    fixed_protocol: bool = False

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def classes(self) -> list[str]:
        """In order of value where all are numbers, else of name."""
        if self.known_classes is not None:
            return self.known_classes
        names = sorted(set(self.targets))
        try:
            return sorted(names, key=float)
        except ValueError:
            return names

    @cached_property
    def labels(self) -> Tensor:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor([numbers[target] for target in self.targets], dtype=torch.int64)

    @property
    def holds_vectors(self) -> bool:
        return isinstance(self.items, Tensor) and self.items.ndim == 2

    @cached_property
    def digests(self) -> list[str]:
        """A hash of each example's content."""
        if isinstance(self.items, Tensor):
            return [hashlib.sha256(row.tobytes()).hexdigest() for row in self.items.numpy()]
        return [hashlib.sha256(path.read_bytes()).hexdigest() for path in self.items]

    @cached_property
    def groups(self) -> Tensor:
        """A number for each example, shared by those of one subject and by relatives."""
        keys: list[Sequence[Any]] = [key for key in (self.subjects, self.relatives) if key is not None]
        return torch.tensor(linked_groups_of(*keys, range(len(self)) if self.holds_vectors else self.digests))

    @cached_property
    def fingerprint(self) -> str:
        """Changes when anything that training sees does."""
        test = None if self.test is None else self.test.tolist()
        seen = repr((self.digests, self.targets, self.subjects, test)) + identity_of(self.pixel_range)
        return hashlib.sha256((seen + ("" if self.relatives is None else repr(self.relatives))).encode()).hexdigest()

    def sources(self, rows: Iterable[int]) -> list[tuple[str, Any]]:
        """The digest and the item of some examples, by which a model knows whether it trained on them."""
        return [(self.digests[row], self.items[row]) for row in rows]

    def load(self, row: int) -> Tensor:
        item = self.items[row]
        return item if isinstance(item, Tensor) else read_image(item, self.pixel_range)

    def label_of(self, row: int) -> str:
        """What to call an example in a report."""
        item = self.items[row]
        return f"example {row + 1}" if isinstance(item, Tensor) else item.name

    def select(self, classes: Sequence[object] | None) -> "Dataset":
        """Only the examples of these classes."""
        if classes is None:
            return self
        wanted = {str(name) for name in classes}
        if unknown := sorted(wanted - set(self.classes)):
            raise InputError(f"{self.name} has no class {unknown[0]!r}. It has {', '.join(self.classes)}.")
        return self.take([row for row, target in enumerate(self.targets) if target in wanted])

    def take(self, rows: list[int]) -> "Dataset":
        columns = {name: getattr(self, name) for name in ("items", "targets", "subjects", "relatives", "parts", "test")}
        taken: dict[str, Any] = {
            name: column[rows] if isinstance(column, Tensor) else [column[row] for row in rows]
            for name, column in columns.items()
            if column is not None
        }
        return replace(self, **taken)

    def summary(self) -> list[str]:
        """What was found, for the user to check."""
        counts = [
            f"{name}: {count}"
            for name, count in zip(
                self.classes, self.labels.bincount(minlength=len(self.classes)).tolist(), strict=True
            )
        ]
        line = f"{self.name}: {len(self)} {'rows' if self.holds_vectors else 'images'}"
        if self.subjects is not None:
            line += f" of {len(set(self.subjects))} subjects"
        line += f" in {len(counts)} classes ({', '.join(counts[:20])}{', …' if len(counts) > 20 else ''})"
        if self.test is not None:
            line += f", of which {int(self.test.sum())} are for testing"
        return [line + ".", *describe_skipped(self.skipped), *self.notes]
