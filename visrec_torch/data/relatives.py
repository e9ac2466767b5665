"""Images that must stay on one side of every split, because a model that saw one would know the other."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from visrec_torch.data.links import linked_groups, pairs_sharing
from visrec_torch.data.near_copies import near_copy_pairs
from visrec_torch.errors import InputError

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+\.\w+")  # the source's name, then a hash of each augmented copy
_MOST_AUGMENTED = 50  # beyond this, different sources are taken to have shared a name, such as image.jpg
_FACES = re.compile(r"^([^/]+)/|^(\d{5})(?=_\d{6}|[a-z]{2}\d{3})|^(.+)_\d+\.\w+$")
_FEWEST_NAMED_FACES = 5  # one for each fold; fewer names are more likely a prefix such as IMG than people


def find_relatives(
    paths: Sequence[Path], digests: Sequence[str], thumbnails: Sequence[np.ndarray], kinds: Sequence[str]
) -> list[int] | None:
    """A number for each image, shared by its relatives of the same kind. `None` where only equal files are such."""
    if not paths:
        return None
    sources = [
        (kind, match[1]) if (match := _ROBOFLOW.fullmatch(path.name)) else path
        for path, kind in zip(paths, kinds, strict=True)
    ]
    counts = Counter(sources)
    names: list[Hashable] = [row if counts[key] > _MOST_AUGMENTED else key for row, key in enumerate(sources)]
    # Equal files count once, or they would crowd out an image's other neighbours.
    distinct = np.array(list({key: row for row, key in enumerate(zip(digests, kinds, strict=True))}.values()))
    alike = distinct[near_copy_pairs(np.stack([thumbnails[row] for row in distinct]), [kinds[row] for row in distinct])]
    groups = linked_groups(len(paths), np.concatenate([pairs_sharing(digests), pairs_sharing(names), alike]))
    return groups.tolist() if groups.max() + 1 < len(set(digests)) else None


def name_subjects(places: Sequence[str], kinds: Sequence[str], pattern: str, notes: list[str]) -> list[str]:
    """Who or what each image shows. One whose place the pattern does not match is a subject of its own.

    Args:
        places: the images' paths, within their class's folder if they have one.
        kinds: their classes.
        pattern: a regular expression that captures the subject, or "faces" for the ways of sets of faces.
    """
    try:
        expression = _FACES if pattern == "faces" else re.compile(str(pattern))
    except re.error as error:
        raise InputError(f"data.subject is not a regular expression: {error}.") from None
    matches = [expression.search(place) for place in places]
    if places and not any(matches) and pattern != "faces":
        raise InputError(f"data.subject, {pattern}, matches no image. It is tried on paths such as {places[0]}.")
    alone = [f"{kind}/{place}" for kind, place in zip(kinds, places, strict=True)]
    names = [match[match.lastindex or 0] if match else fallback for match, fallback in zip(matches, alone, strict=True)]
    subjects, by_folder = defaultdict(set), set()
    for name, kind, match in zip(names, kinds, matches, strict=True):
        subjects[kind].add(name)
        if match and match.lastindex == 1:
            by_folder.add(kind)
    if pattern != "faces":
        if lonely := sorted(kind for kind, distinct in subjects.items() if kind and len(distinct) == 1):
            notes.append(f"{', '.join(lonely)}: all of one subject, which cannot both train and test.")
        return names
    # Names such as IMG_0001 fit the pattern but tell nothing about who is shown, and nor does a single sub-folder.
    vague = {
        kind for kind, distinct in subjects.items() if len(distinct) < (2 if kind in by_folder else _FEWEST_NAMED_FACES)
    }
    if vague:
        notes.append(
            f"The names in {', '.join(sorted(vague))} show fewer than {_FEWEST_NAMED_FACES} subjects, so each image "
            "counts as its own. If one appears in several images, give each subject a sub-folder."
        )
    return [fallback if kind in vague else name for name, fallback, kind in zip(names, alone, kinds, strict=True)]
