"""The files under a set's root."""

import os
import unicodedata
from functools import cached_property
from pathlib import Path

from visrec_torch._utils.files import IMAGE_SUFFIXES, find_files
from visrec_torch.data.parts import parts_of_folders
from visrec_torch.errors import InputError


def folded(name: str) -> str:
    """A name as Windows and macOS compare it, since many sets were labelled there."""
    return unicodedata.normalize("NFC", name).casefold()


def as_written(text: str) -> Path:
    """A path from a file of labels, which may come from Windows."""
    return Path(text.strip().replace("\\", "/").replace("\0", ""))


def image_stem(name: str) -> str:
    """Folded, and without the suffix if that is an image's. `frame.001` has none."""
    stem, suffix = os.path.splitext(folded(name))  # noqa: PTH122  (many times faster)
    return stem if suffix in IMAGE_SUFFIXES else stem + suffix


def absolute(path: str | Path) -> Path:
    """Without `..`, and with its links kept."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def given_root(root: str | Path | None, kind: str) -> Path:
    if root is None:
        raise InputError(f"data={kind} needs data.root=PATH.")
    if not Path(root).exists():
        raise InputError(f"There is no folder or file {root}.")
    return absolute(root)


class Tree:
    """It is listed only when asked, since a table of labels may lie in a folder of a million other files."""

    def __init__(self, root: Path) -> None:
        self.root, self._depth = root, len(root.parts)

    @cached_property
    def files(self) -> list[Path]:
        return find_files(self.root)

    @cached_property
    def images(self) -> list[Path]:
        return self.with_suffix(*IMAGE_SUFFIXES)

    @cached_property
    def _suffixes(self) -> list[str]:
        return [path.suffix.lower() for path in self.files]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path, suffix in zip(self.files, self._suffixes, strict=True) if suffix in suffixes]

    def holds(self, path: Path) -> bool:
        return path.parts[: self._depth] == self.root.parts

    def place(self, path: Path) -> tuple[str, ...]:
        """The names from the root down to a file. One that lies elsewhere has its folder's and its own."""
        return path.parts[self._depth :] if self.holds(path) else path.parts[-2:]

    def name_of(self, path: Path) -> str:
        return "/".join(self.place(path))

    @cached_property
    def _parts(self) -> dict[tuple[str, ...], str | None]:
        return parts_of_folders({self.place(path)[:-1] for path in self.files})

    def part_of(self, path: Path) -> str | None:
        """By the folders that it lies in."""
        return self._parts.get(self.place(path)[:-1])
