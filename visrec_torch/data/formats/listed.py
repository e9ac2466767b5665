"""Finding the images that one file lists by their paths, which may have been written on another machine."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from visrec_torch._utils.files import IMAGE_SUFFIXES, is_hidden
from visrec_torch.data.formats.tree import Tree, absolute, as_written, folded, image_stem
from visrec_torch.data.parts import part_named, parts_among, parts_of_folders
from visrec_torch.data.skipped import Skipped
from visrec_torch.errors import InputError


def _tail(path: Path) -> tuple[str, ...]:
    return *map(folded, path.parts[:-1]), image_stem(path.name)


class _Home(Tree):
    """A folder whose images can be found by the ends of their paths."""

    @cached_property
    def by_tail(self) -> dict[tuple[str, ...], list[Path]]:
        paths_by_tail = defaultdict(list)
        for path in self.images:
            tail = _tail(Path(self.root.name, *self.place(path)))
            for start in range(len(tail)):
                paths_by_tail[tail[start:]].append(path)
        return paths_by_tail

    @cached_property
    def folder_names(self) -> set[str]:
        return {tail[0] for tail in self.by_tail if len(tail) == 2}

    def ending_like(self, written: Path, part: str | None) -> list[Path]:
        """The images that share the longest end of this path, and are not of another part."""
        tail = _tail(written)
        part = part or next(filter(None, map(part_named, reversed(tail[-3:-1]))), None)
        # Where its folder is here, `cats/1.jpg` is missing, and `dogs/1.jpg` is no stand-in.
        shortest = 2 if len(tail) > 1 and tail[-2] in self.folder_names else 1
        for start in range(len(tail) - shortest + 1):
            if candidates := self.by_tail.get(tail[start:]):
                candidates = [path for path in candidates if folded(path.name) == folded(written.name)] or candidates
                return [path for path in candidates if part is None or self.part_of(path) in (part, None)] or (
                    # A list may divide the images of one folder into parts of its own.
                    candidates if len(tail) - start > 1 and part_named(tail[-2]) else []
                )
        return []


class ImageFinder:
    """For the lists under a `root`, or for the one list that the root is."""

    def __init__(self, root: Path) -> None:
        self.top = root if root.is_dir() else root.parent.parent
        self._homes = dict[Path, _Home]()

    def home(self, listing: Path) -> _Home:
        """The list's folder or, if that has no image, as `annotations` has none, the nearest above it that has."""
        for folder in listing.parents:
            home = self._homes.setdefault(folder, _Home(folder))
            if folder == self.top or _has_an_image(folder):
                break
        return home

    def find(
        self, listing: Path, names: Iterable[str], part: str | None, bases: Sequence[Path] = ()
    ) -> dict[str, Path]:
        """The image of each of these names that exists.

        A name is tried from `bases`, from the folders named after the list or its part, and from the list's own.
        Failing those, it is the one image whose path ends most like it.
        """
        home, located, lost = self.home(listing), {}, []
        folders = [os.fspath(base) for base in dict.fromkeys([*bases, *_usual_folders(home.root, listing, part)])]
        for name in dict.fromkeys(names):
            written = os.fspath(as_written(name))
            paths = (os.path.join(folder, written) for folder in folders)  # noqa: PTH118  (many times faster)
            if path := next(filter(os.path.isfile, paths), None):
                located[name] = absolute(path)
            else:
                lost.append(name)
        taken = {path: name for name, path in located.items()}
        guessed = dict[Path, str]()
        for name in lost:
            images = home.ending_like(as_written(name), part)
            if len(images) > 1:
                raise InputError(f"{name} in {listing} may be {images[0]} or {images[1]}. Give its path from there.")
            # An image that another name has is not this one, unless the two names differ only in case.
            if images and folded(taken.get(images[0], name)) == folded(name):
                other = guessed.setdefault(images[0], name)
                if folded(other) != folded(name):
                    raise InputError(f"{listing} lists {other} and {name}, and either may be {images[0]}.")
                located[name] = images[0]
        return located


def _has_an_image(folder: Path) -> bool:
    return any(Path(name).suffix.lower() in IMAGE_SUFFIXES for _, _, names in os.walk(folder) for name in names)


def _usual_folders(home: Path, listing: Path, part: str | None) -> list[Path]:
    """COCO's `instances_val2017.json` is for `val2017`, and other tools keep images in `images` or `data`."""
    parents = [home, home / "images"]
    subset = listing.stem.removeprefix("instances_")
    named = [parent / subset for parent in parents]
    for parent in filter(Path.is_dir, parents if part else ()):
        with os.scandir(parent) as entries:
            parts = parts_among(sorted(entry.name for entry in entries if entry.is_dir()))
        of_part = [parent / name for name in parts if parts[name] == part]
        named += of_part if len(of_part) == 1 else []
    return [folder for folder in [*named, listing.parent, *parents, home / "data"] if folder.is_dir()]


def find_lists(root: Path, *suffixes: str) -> dict[Path, str | None]:
    """The files with these suffixes under a root, or the root itself, each with the part that its path names."""
    if root.is_file():
        return {root: part_named(root.stem)}
    tree, by_folder = Tree(root), defaultdict(list)
    for path in tree.with_suffix(*suffixes):
        by_folder[path.parent].append(path.stem)
    named = {folder: parts_among(stems) for folder, stems in by_folder.items()}
    return {path: named[path.parent].get(path.stem) or tree.part_of(path) for path in tree.with_suffix(*suffixes)}


def parts_by_folder(tree: Tree, images: Sequence[Path]) -> list[str | None]:
    """For images whose lists name no part."""
    folders = [tree.place(path)[:-1] for path in images]
    parts = parts_of_folders(set(folders))
    return [parts[folder] for folder in folders]


def unlisted(root: Path, images: Iterable[Path]) -> list[Skipped]:
    """The other images under a root folder or, for a single list, beside those that it has."""
    listed = set(images)
    if root.is_dir():
        around = Tree(root).images
    else:
        around = [path for folder in sorted({path.parent for path in listed}) for path in sorted(folder.iterdir())]
        around = [path for path in around if path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden(path.name)]
    return [Skipped(path, "in no file of labels") for path in around if path not in listed]
