"""A user's own images: one sub-folder for each class."""

import re
from collections import defaultdict
from pathlib import Path

import torch

from visrec_torch.data.dataset import Dataset
from visrec_torch.errors import InputError
from visrec_torch.files import IMAGE_SUFFIXES, find_files

_TRAINING, _VALIDATION, _TEST = ("train", "training"), ("val", "valid", "validation"), ("test", "testing")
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
    tops = {parts[0].lower() for parts in images.values() if len(parts) > 1}
    split = bool(tops & set(_TRAINING)) and tops <= {*_TRAINING, *_VALIDATION, *_TEST}
    places = {path: parts[split:] for path, parts in images.items() if len(parts) > 1 + split}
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
    held_out = _TEST if tops & set(_TEST) else _VALIDATION
    test = torch.tensor([split and images[path][0].lower() in held_out for path in places])
    subjects = None if subject is None else _subjects(list(places.values()), subject, notes)
    targets = [parts[0] for parts in places.values()]
    return Dataset(folder.resolve().name, list(places), targets, subjects, test if test.any() else None, notes=notes)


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
