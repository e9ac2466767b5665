"""A user's own images: one sub-folder for each class."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import torch

from visrec_torch.data.copies import find_copies
from visrec_torch.data.dataset import Dataset
from visrec_torch.errors import InputError
from visrec_torch.files import IMAGE_SUFFIXES, find_files

_PARTS = {"train": {"train", "training"}, "test": {"test", "testing"}, "val": {"val", "valid", "validation"}}
_FEWEST_SUBJECTS = 5


def read_folder(root: str | None = None, subject: str | None = None) -> Dataset:
    """Read `root/CLASS/...`, or `root/train/CLASS/...` beside `test` or `val`.

    Args:
        subject: a regular expression for an image's path within its class. The group that it captures names
            the person or object, whose images then stay on one side of every split.
    """
    if root is None:
        raise InputError("data=folder needs data.root=PATH, a folder with one sub-folder for each class.")
    folder = Path(root)
    files = {path: path.relative_to(folder).parts for path in find_files(folder)}
    images = {path: parts for path, parts in files.items() if path.suffix.lower() in IMAGE_SUFFIXES}
    places, parts = _layout(images)
    if not places:
        raise InputError(f"{folder} has no images in sub-folders. Give each class a sub-folder of its own.")

    notes = [
        f"Skipped {len(paths)} {what}, such as {paths[0].relative_to(folder)}."
        for what, paths in (
            ("files that are not images", [path for path in files if path not in images]),
            ("images outside every class folder", [path for path in images if path not in places]),
        )
        if paths
    ]
    held_out = "test" if "test" in parts.values() else "val"
    test = torch.tensor([parts.get(path) == held_out for path in places])
    subjects = None if subject is None else _subjects(list(places.values()), subject, notes)
    targets = _class_names([place[0] for place in places.values()], test.tolist(), notes)
    paths, name = list(places), folder.resolve().name
    return Dataset(
        name, paths, targets, subjects, test if test.any() else None, notes=notes, copies=find_copies(paths, targets)
    )


def _part_named(name: str) -> str | None:
    words = set(re.findall(r"[a-z]+", name.lower()))
    return next((part for part, names in _PARTS.items() if names & words), None)


def _layout(images: dict[Path, tuple[str, ...]]) -> tuple[dict[Path, tuple[str, ...]], dict[Path, str | None]]:
    """Each labelled image's path from its class's folder on, and its part where the set has parts."""
    places = {path: place for path, place in images.items() if len(place) > 1}
    deep = {path: place[1:] for path, place in places.items() if len(place) > 2}
    if len({place[0] for place in places.values()}) == 1 and len({place[0] for place in deep.values()}) > 1:
        return _layout({path: place[1:] for path, place in places.items()})  # a folder around all, as from an archive
    parts = {path: part for path in deep if (part := _part_named(places[path][0]))}
    if "train" in parts.values() and {_part_named(place[0]) for place in places.values()} & {"test", "val"}:
        return {path: deep[path] for path in parts}, dict(parts)
    return places, {}


def _class_names(folders: list[str], tested: list[bool], notes: list[str]) -> list[str]:
    """A test folder is the training class of its name, even in another case. Accents compare as they look."""
    names = [unicodedata.normalize("NFC", name) for name in folders]
    trained = {name for name, test in zip(names, tested, strict=True) if not test}
    spelling = {name.casefold(): name for name in sorted(trained)}
    names = [name if name in trained else spelling.get(name.casefold(), name) for name in names]
    if untrained := sorted(set(names) - trained):
        notes.append(f"{', '.join(untrained)}: in the test part only, and so never recognised.")
    return names


def _subjects(places: list[tuple[str, ...]], pattern: str, notes: list[str]) -> list[str] | None:
    try:
        matches = [re.search(pattern, "/".join(parts[1:])) for parts in places]
    except re.error as error:
        raise InputError(f"data.subject is not a regular expression: {error}.") from None
    names = [
        match[match.lastindex or 0] if match else "/".join(parts) for match, parts in zip(matches, places, strict=True)
    ]
    by_class = defaultdict(set)
    for name, parts in zip(names, places, strict=True):
        by_class[parts[0]].add(name)
    # Names such as IMG_0001 fit the pattern but tell nothing about who is shown.
    vague = sorted(label for label, found in by_class.items() if len(found) < _FEWEST_SUBJECTS)
    if vague:
        notes.append(
            f"The names in {', '.join(vague)} show fewer than {_FEWEST_SUBJECTS} subjects, so each image counts as "
            "its own. If one appears in several images, give each subject a sub-folder."
        )
    return ["/".join(parts) if parts[0] in vague else name for name, parts in zip(names, places, strict=True)]
