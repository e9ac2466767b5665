"""The parts of a set, "train", "val" and "test", as the names of its folders and files give them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

_WORDS = (
    dict.fromkeys(["train", "training", "trainval"], "train")
    | dict.fromkeys(["val", "valid", "validation", "validate"], "val")
    | dict.fromkeys(["test", "testing"], "test")
)
# Words that may stand beside those, as in test_set, instances_val2017 and TrainImages.
_FILLER = re.compile(
    r"(set|data|dataset|db|split|image|img|file|label|ann|anno|annotation|instance|list|coco|voc|yolo|obj|seg|v)s?"
)
_MENTION = re.compile("train|val|test", re.IGNORECASE)
_LATER = {None: 0, "train": 1, "val": 2, "test": 3}


def _read(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The part that a name mentions, and its other words of any meaning."""
    if not _MENTION.search(name):  # as with nearly every name, so it must be quick
        return None, ()
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("train val", "trainval")
    words = re.findall(r"[^\W\d_]+", re.sub(r"(train|training|val|valid|validation|test)(?=set|data)", r"\1 ", spaced))
    parts = {_WORDS[word] for word in words if word in _WORDS}
    rest = tuple(word for word in words if word not in _WORDS and not _FILLER.fullmatch(word))
    return parts.pop() if len(parts) == 1 else None, rest


def part_named(name: str) -> str | None:
    """`test_images` names a part, and `test_tubes` does not."""
    part, rest = _read(name)
    return None if rest else part


def parts_among(names: Iterable[str]) -> dict[str, str]:
    """Of these neighbours, those that name a part. `cats_test` does so too, beside `cats_train`."""
    readings, alike = {name: _read(name) for name in names}, defaultdict(set)
    for part, rest in readings.values():
        if part:
            alike[rest].add(part)
    return {name: part for name, (part, rest) in readings.items() if part and (not rest or len(alike[rest]) > 1)}


def parts_of_folders(folders: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], str | None]:
    """Each folder's part, by its own name or that of one above it.

    Where several name one, as in `test/train` among vehicles, the level at which the set divides most ways decides.
    """
    children = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    named = {parent: parts_among(names) for parent, names in children.items()}

    def part_of(folder: tuple[str, ...]) -> str | None:
        levels = [(named[folder[:depth]], name) for depth, name in enumerate(folder) if name in named[folder[:depth]]]
        parts, name = max(levels, key=lambda level: len(set(level[0].values())), default=({}, ""))
        return parts.get(name)

    return {folder: part_of(folder) for folder in folders}


def later_part(first: str | None, second: str | None) -> str | None:
    """An image that two parts list belongs to the one that does not train."""
    return max(first, second, key=_LATER.__getitem__)


def held_out_part(parts: Collection[str | None]) -> str | None:
    """The part that tests: "test", or else "val". There is none where nothing would be left to train on."""
    present = set(parts)
    return next((part for part in ("test", "val") if part in present and len(present) > 1), None)
