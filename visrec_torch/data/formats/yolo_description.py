"""What a YOLO set says of itself: Ultralytics' YAML file or Darknet's `.data`, its lists, and its class names."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from visrec_torch._utils.files import IMAGE_SUFFIXES, find_images, read_json, read_text
from visrec_torch.data.formats.listed import ImageFinder
from visrec_torch.data.formats.tree import Tree, absolute, as_written
from visrec_torch.data.parts import later_part, part_named
from visrec_torch.data.skipped import MISSING, Skipped
from visrec_torch.errors import InputError

type Names = dict[int, str]
_NOTHING = ("", "null", "~", "None")
# Where LabelImg, Label Studio, CVAT, Darknet, Roboflow and makesense.ai keep the names. An earlier line goes first.
_NAME_FILES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"_?classes\.txt|.*\.names|_darknet\.labels",
        r"(labels|label_list|labelmap|class_names|class_list|classnames|names)\.txt|notes\.json",
        r"predefined_classes\.txt",
    )
]


@dataclass
class Description:
    """Attributes:
    parts: each image of the set with its part, or `None` where the description lists no images.
    keypoint_values: how many follow the box in each row.
    """

    names: Names | None = None
    parts: dict[Path, str | None] | None = None
    keypoint_values: int | None = None
    skipped: list[Skipped] = field(default_factory=list, compare=False)
    notes: list[str] = field(default_factory=list, compare=False)


def is_name_file(path: Path) -> bool:
    return any(pattern.fullmatch(path.name) for pattern in _NAME_FILES)


def _settings(path: Path) -> dict[str, Any]:
    """Those of a file that describes a set, and none of any other, such as a training run's `args.yaml`."""
    if path.suffix.lower() == ".data":
        return dict(re.findall(r"^\s*(train|valid|test|names)\s*=\s*(.*?)\s*$", read_text(path, 1), re.MULTILINE))
    text = read_text(path, 1)
    if not re.search(r"\b(names|train)\W*:", text, re.IGNORECASE):  # some other program's, which need not even parse
        return {}
    try:
        content = yaml.load(text, yaml.BaseLoader)  # every value as text: a class may be "no"
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    content = {str(key).lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
    return content if "names" in content or isinstance(content.get("train"), str | list) else {}


def _resolve(written: str, file: Path, tree: Tree, base: str = "") -> Path | None:
    """A path as written or, since sets move between machines, the longest end of it that is here."""
    path = as_written(base) / as_written(written)
    if re.match(r"[A-Za-z]:", written):
        path = as_written(written)
    as_given = absolute(file.parent / path.expanduser())
    if as_given.exists() and tree.holds(as_given):
        return as_given
    names = [name for name in path.parts if name not in ("/", "..")]
    # With `valid/images` missing, `images` is not it: no part's name may be dropped from the entry itself.
    base_depth = len(names) - len([name for name in as_written(written).parts if name not in ("/", "..")])
    last = max(
        (place for place, name in enumerate(names) if place >= max(base_depth, len(names) - 3) and part_named(name)),
        default=len(names) - 1,
    )
    ends = (folder.joinpath(*names[start:]) for start in range(last + 1) for folder in (file.parent, tree.root))
    here = next((end for end in ends if end.exists()), None)
    if here and as_given.exists() and not here.samefile(as_given):
        raise InputError(f"{written} in {file} may be {as_given} or {here}. Write the path from that file's folder.")
    return here or (as_given if as_given.exists() else None)


def _listed_images(path: Path, part: str, finder: ImageFinder, bases: list[Path], skipped: list[Skipped]) -> list[Path]:
    """Those of one entry: a folder, a text file of paths, or an image."""
    if path.is_dir():
        return find_images(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return [path]
    lines = [line.strip().strip('"') for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    located = finder.find(path, lines, part, [path.parent, *bases])
    lost = [line for line in lines if line not in located]
    skipped += [Skipped(path.parent / as_written(line), f"{MISSING}: {path.name} lists it") for line in lost]
    return list(located.values())


def _read_parts(file: Path, settings: dict[str, Any], tree: Tree, description: Description) -> None:
    base, finder = settings.get("path"), ImageFinder(tree.root)
    base = base if isinstance(base, str) and base not in _NOTHING else ""
    members: dict[str, dict[Path, None]] = defaultdict(dict)
    for key, value in settings.items():
        if (part := part_named(key)) is None:
            continue
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise InputError(f"{key} in {file} must be a path or a list of paths.")
            if entry in _NOTHING:
                continue
            if path := _resolve(entry, file, tree, base):
                bases = [file.parent / as_written(base), file.parent]
                members[part] |= dict.fromkeys(_listed_images(path, part, finder, bases, description.skipped))
            else:
                description.skipped.append(Skipped(file, f"its {key} part is {MISSING}: there is no {entry}"))
                if part == "train":
                    raise InputError(f"{file} gives {entry} as {key}, which is not there. Correct that path.")
    for part in ("val", "test"):
        # Ultralytics demands a `val`, so a set without one names its training images again.
        if members.get("train") and members["train"].keys() <= members.get(part, {}).keys():
            description.notes.append(f"{file.name} gives the training images as {part} too, so they only train.")
            members[part] = {path: None for path in members[part] if path not in members["train"]}
    if members:
        description.parts = {}
        for part, paths in members.items():
            description.parts |= {path: later_part(description.parts.get(path), part) for path in paths}


def _describe(file: Path, settings: dict[str, Any], tree: Tree) -> Description:
    description, names = Description(), settings.get("names")
    try:
        if isinstance(names, str) and names not in _NOTHING:  # a file of them, or the only one
            path = _resolve(names, file, tree)
            names = _read_names(path) if path and path.is_file() else None if Path(names).suffix else [names]
        if isinstance(names, list | dict):
            numbered = names if isinstance(names, dict) else dict(enumerate(names))
            if not all(isinstance(name, str) for name in numbered.values()):
                raise ValueError("each name must be plain text.")
            description.names = {int(number): name.strip() for number, name in numbered.items()}
        if settings.get("kpt_shape"):
            points, values = map(int, settings["kpt_shape"])
            description.keypoint_values = points * values
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read the names or kpt_shape in {file}: {error}") from None
    _read_parts(file, settings, tree, description)
    return description


def _is_list_of_images(path: Path) -> bool:
    first_line = read_text(path).lstrip().partition("\n")[0]
    return Path(first_line.strip().strip('"')).suffix.lower() in IMAGE_SUFFIXES


def _lists_as_settings(paths: list[Path]) -> dict[Path, dict[str, Any]]:
    """Darknet's users often keep `train.txt` and `test.txt` without the file that names them."""
    lists = [path for path in paths if part_named(path.stem) and _is_list_of_images(path)]
    settings = {path.stem: [str(other) for other in lists if other.stem == path.stem] for path in lists}
    return {lists[0]: settings} if any(part_named(stem) == "train" for stem in settings) else {}


def read_description(tree: Tree, given: Path | None) -> Description:
    """The `given` file's, or that of the file nearest to the root. Failing those, lists such as `train.txt`."""
    if given is not None:
        return _describe(given, _settings(given), tree)
    for suffixes in ((".yaml", ".yml"), (".data",), (".txt",)):
        by_depth = defaultdict(list)
        for path in tree.with_suffix(*suffixes):
            by_depth[len(path.parts)].append(path)
        for _, paths in sorted(by_depth.items()):
            settings_by_path = (
                _lists_as_settings(paths) if ".txt" in suffixes else {path: _settings(path) for path in paths}
            )
            if described := [
                (path, _describe(path, settings, tree)) for path, settings in settings_by_path.items() if settings
            ]:
                first, description = described[0]
                if rivals := [path for path, other in described if other != description]:
                    raise InputError(f"{first} and {rivals[0]} describe the set differently. Name one as data.root.")
                return description
    return Description()


def _read_names(path: Path) -> Names:
    if path.suffix.lower() != ".json":
        return dict(enumerate(line.strip() for line in read_text(path).strip().splitlines()))
    try:
        return {int(entry["id"]): str(entry["name"]).strip() for entry in read_json(path, 1)["categories"]}
    except (TypeError, KeyError, ValueError):
        return {}  # someone's own notes


class NameFiles:
    """The class names for a folder of labels, where no description has them. LabelImg keeps a list in each folder."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        kinds = ([path for path in tree.files if pattern.fullmatch(path.name)] for pattern in _NAME_FILES)
        self.files = next((paths for paths in kinds if paths), [])
        self._known: dict[Path, Names] = {}

    def __getitem__(self, folder: Path) -> Names:
        if folder not in self._known:
            levels = ([path for path in self.files if path.parent == above] for above in (folder, *folder.parents))
            part = self.tree.part_of(folder / "_")
            of_part = [path for path in self.files if self.tree.part_of(path) == part]
            lists = {path: _read_names(path) for path in next(filter(None, levels), of_part or self.files)}
            longest = max(lists, key=lambda path: len(lists[path]), default=None)
            for path, names in lists.items():
                if longest and not names.items() <= lists[longest].items():
                    raise InputError(f"{longest} and {path} name the classes differently. Remove one of them.")
            self._known[folder] = lists[longest] if longest else {}
        return self._known[folder]
