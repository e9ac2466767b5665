"""A user's own images: one sub-folder for each class."""

import re
import unicodedata
from collections import defaultdict
from itertools import product
from pathlib import Path

import torch

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.formats.tree import Tree, absolute, folded
from visrec_torch.data.parts import held_out_part, part_named, parts_among
from visrec_torch.data.relatives import name_subjects
from visrec_torch.data.skipped import Skipped
from visrec_torch.errors import InputError

type Places = dict[Path, tuple[str, ...]]  # the names from some folder down to each image
_NO_CLASS = re.compile(r"images?|imgs?|unknown|unlabell?ed|unsorted|(test|val|valid)\w*", re.IGNORECASE)


def read_folder(root: str | Path | None = None, subject: str | None = None) -> Dataset:
    """Read `root/CLASS/...`, `root/train/CLASS/...` beside `test` or `val`, or `root/CLASS/train/...`.

    Args:
        subject: a regular expression for an image's path within its class. The group that it captures names
            the person or object, whose images then stay on one side of every split.
    """
    if root is None:
        raise InputError("data=folder needs data.root=PATH, a folder with one sub-folder for each class.")
    tree, notes = Tree(absolute(root)), list[str]()
    by_part = _layout(tree.root, {path: tree.place(path) for path in tree.images})
    part_of = {path: part for part, part_paths in by_part.items() for path in part_paths}
    places = {path: by_part[part_of[path]][path] for path in tree.images if path in part_of}
    if not places:
        raise InputError(f"{root} has no images in sub-folders. Give each class a sub-folder of its own.")
    images = set(tree.images)
    skipped = [
        Skipped(path, "outside every class folder" if path in images else "not an image")
        for path in tree.files
        if path not in places
    ]
    parts = [part_of[path] for path in places]
    held = held_out_part(parts)
    tested = [held is not None and part == held for part in parts]
    targets = _class_names([place[0] for place in places.values()], parts, tested, notes)
    within = ["/".join(place[1:]) for place in places.values()]
    return Dataset(
        tree.root.resolve().name,
        list(places),
        targets,
        None if subject is None else name_subjects(within, targets, subject, notes),
        torch.tensor(tested) if held else None,
        notes=notes,
        parts=parts,
        skipped=skipped,
    )


def _folders(places: Places) -> dict[str, Places]:
    """The images within each folder of this level. Those that lie loose beside the folders are in none."""
    folders: dict[str, Places] = defaultdict(dict)
    for path, place in places.items():
        if len(place) > 1:
            folders[place[0]][path] = place[1:]
    return folders


def _joined(folders: dict[str, Places]) -> Places:
    return {path: (name, *place) for name, places in folders.items() for path, place in places.items()}


def _unwrapped(places: Places) -> dict[str, Places]:
    """The folders of the first level that has several, since archives put one folder around all, and often two."""
    folders = inner = _folders(places)
    while len(inner) == 1:
        inner = _folders(next(iter(inner.values())))
    folders = inner or folders
    # An archive may also hold a second copy of all its folders, in one more beside them.
    return {
        name: contents
        for name, contents in folders.items()
        if len(folders) < 3 or _folders(contents).keys() != folders.keys() - {name}
    }


def _layout(root: Path, images: Places) -> dict[str | None, Places]:
    """For each part, the labelled images' places from their class's folder on."""
    folders = _unwrapped(images)
    parts = parts_among(folders)
    trains = [name for name in parts if parts[name] == "train"]
    if trains and len(set(parts.values())) > 1:
        if any(_folders(folders[name]) for name in trains):
            return _parts_then_classes(root, folders, parts)
        if len(parts) == len(folders):
            raise InputError(
                f"{root} has the parts {', '.join(folders)}, but no class folders within them. Give each class one, "
                "or list the labels in a table, for data=csv."
            )
    inner = {name: _folders(contents) for name, contents in folders.items()}
    for train, other in product(trains, inner):
        if (
            other != train
            and len(inner[train].keys() & inner[other].keys()) > 1
            and not any(map(part_named, inner[train]))
        ):
            raise InputError(
                f"{train} and {other} in {root} hold folders of the same names, so they may be two parts or two "
                f"classes. Rename {other} to test or val for the first, or {train} for the second."
            )
    named = [{part_named(name) for name in subfolders} for subfolders in inner.values()]
    if (
        named
        and all("train" in part_names and None not in part_names for part_names in named)
        and any(len(part_names) > 1 for part_names in named)
    ):
        by_part: dict[str | None, Places] = defaultdict(dict)
        for label, subfolders in inner.items():
            for name, places in subfolders.items():
                by_part[part_named(name)] |= _joined({label: places})
        return by_part
    places = _joined(folders)
    # The folders around all may name a part, as a lone `train` does.
    around = next((images[path][: -len(place)] for path, place in places.items()), ())
    return {next(filter(None, map(part_named, reversed(around))), None): places}


def _parts_then_classes(root: Path, folders: dict[str, Places], parts: dict[str, str]) -> dict[str | None, Places]:
    by_part: dict[str | None, Places] = defaultdict(dict)
    for name in (name for name in parts if parts[name] == "train"):
        by_part["train"] |= _joined(_unwrapped(folders[name]))
    classes = {folded(place[0]) for place in by_part["train"].values()}
    for name in (name for name in parts if parts[name] != "train"):
        class_folders = _folders(folders[name])
        while len(class_folders) == 1 and folded(only := next(iter(class_folders))) not in classes:
            class_folders = _folders(class_folders[only])  # a wrapper, or images without labels, as in `test/images`
        class_folders = {
            label: places
            for label, places in class_folders.items()
            if folded(label) in classes or not _NO_CLASS.fullmatch(label)
        }
        if class_folders and classes.isdisjoint(map(folded, class_folders)):
            raise InputError(
                f"{root / name} has the folders {', '.join(list(class_folders)[:5])}, "
                "and training has none of those classes. "
                "Give them the same names, or move that part away."
            )
        by_part[parts[name]] |= _joined(class_folders)
    return by_part


def _class_names(folders: list[str], parts: list[str | None], tested: list[bool], notes: list[str]) -> list[str]:
    """Another part's folder is the training class of its name, even in another case. Accents compare as they look."""
    names = [unicodedata.normalize("NFC", name) for name in folders]
    first = {name for name, part in zip(names, parts, strict=True) if part in ("train", None)}
    spelling = {name.casefold(): name for name in sorted(first)}
    names = [name if name in first else spelling.get(name.casefold(), name) for name in names]
    if untrained := sorted(set(names) - {name for name, test in zip(names, tested, strict=True) if not test}):
        notes.append(f"{', '.join(untrained)}: in the test part only, and so never recognised.")
    return names
