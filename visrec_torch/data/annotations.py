"""Readers for the formats that labelling tools write: Pascal VOC, COCO and YOLO."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import torch
import yaml
from torch import Tensor

from visrec_torch.data.copies import find_copies
from visrec_torch.data.download import Download, locate
from visrec_torch.data.images import image_size, orientation
from visrec_torch.data.scenes import Marked, Scene, SceneSet
from visrec_torch.errors import InputError
from visrec_torch.files import IMAGE_SUFFIXES, find_files, read_bytes, read_text

_VOC = [
    Download(f"http://host.robots.ox.ac.uk/pascal/VOC/voc2007/{name}", name, f"md5:{checksum}")
    for name, checksum in (
        ("VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
        ("VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
    )
]


class _Folder:
    """The files under a root, with the means to pair a label with its image."""

    def __init__(self, root: str | Path | None, kind: str) -> None:
        if root is None:
            raise InputError(f"data={kind} needs data.root=PATH.")
        self.root = Path(root)
        self.files = find_files(self.root)
        self.images: dict[str, list[Path]] = defaultdict(list)
        for path in self.files:
            if path.suffix.lower() in IMAGE_SUFFIXES:
                self.images[path.stem.lower()].append(path)

    def with_suffix(self, suffix: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() == suffix]

    def words(self, path: Path) -> set[str]:
        return set(re.findall(r"[a-z]+", str(path.relative_to(self.root)).lower()))

    def image_for(self, label: Path, name: Path) -> Path | None:
        """Of the images with this name's stem, the one whose path is most like the label's and the name."""
        hints = {*label.parts, *name.parts, *self.words(label), "JPEGImages"}

        def likeness(path: Path) -> int:
            return len(hints & set(path.parts)) + len(hints & self.words(path.parent))

        return max(self.images.get(name.stem.lower(), ()), key=likeness, default=None)

    def split(self, labelled: Iterable[tuple[Path, Scene]], notes: list[str], rule: str = "voc") -> SceneSet:
        """By the folder or file that names a part: "test" tests, or else "val" does."""
        pairs = [(self.words(place), scene) for place, scene in labelled]
        if not any(scene.names for _, scene in pairs):
            raise InputError(f"{self.root} holds no image with a box. {' '.join(notes)}".strip())
        for held in ({"test", "testing"}, {"val", "valid", "validation"}, set()):
            train, test = ([scene for words, scene in pairs if bool(words & held) == side] for side in (False, True))
            if any(scene.names for scene in test) and train:
                break
        if rule != "voc07":  # a published set keeps its own split
            scenes = train + test
            firsts = find_copies([s.source for s in scenes if isinstance(s.source, Path)], [0] * len(scenes))
            copied = {first for row, first in enumerate(firsts) if first != row}
            for scene, first in zip(scenes, firsts, strict=True):
                scene.group = f"copy {first}" if first in copied else None
        return SceneSet(self.root.resolve().name, train, test, rule, notes=notes)


def _skipped(what: str, names: list[str]) -> list[str]:
    return [f"Skipped {len(names)} {what}, such as {names[0]}."] if names else []


def _scene(label: Path, image: Path, objects: Sequence[Marked], width: object = None, height: object = None) -> Scene:
    """With its boxes on the upright image. The size that the tool saw tells if it ignored EXIF, or saw another size."""
    scene = Scene.of(image, objects)
    scene.labelled_in = label
    try:
        seen = float(str(width)), float(str(height))
    except ValueError:
        return scene
    if not (objects and min(seen) > 0) or seen == scene.size:
        return scene
    if (seen[0] > seen[1]) != (scene.size[0] > scene.size[1]) and (turn := orientation(image)) in (5, 6, 7, 8):
        scene.boxes, seen = _upright(scene.boxes, seen, turn), seen[::-1]
    zoom = torch.tensor(scene.size) / torch.tensor(seen)
    if abs(zoom[0] / zoom[1] - 1) < 0.02:
        scene.boxes *= zoom.tile([2])
    elif seen[::-1] != scene.size or (scene.boxes[:, 2:] > torch.tensor(scene.size) + 1).any():  # not just swapped
        sizes = f"{seen[0]:g} × {seen[1]:g}, but {image.name} is {scene.size[0]} × {scene.size[1]}"
        raise InputError(
            f"{label} is for an image of {sizes}. Label it again or, if its boxes are right, correct the size."
        )
    return scene


def _upright(boxes: Tensor, size: tuple[float, float], turn: int) -> Tensor:
    """From stored pixels of this size, for one of EXIF's orientations that swap the axes."""
    corners = boxes.view(-1, 2, 2).flip(2)
    mirrored = torch.tensor([turn in (6, 7), turn in (7, 8)])
    return (torch.tensor(size[::-1]) - corners.flip(1)).where(mirrored, corners).flatten(1)


def _voc_objects(path: Path, annotation: ElementTree.Element) -> list[Marked]:
    """VOC counts pixels from 1, ends included."""
    objects: list[Marked] = []
    for node in annotation.findall("object"):
        try:
            x1, y1, x2, y2 = (float(node.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
        except ValueError:
            raise InputError(f"{path} has an object without four numbers in its bndbox.") from None
        name = node.findtext("name", "").strip()
        difficult = node.findtext("difficult", "").strip().lower() in ("1", "true")
        objects.append(
            (name, (min(x1, x2) - (x1 != x2), min(y1, y2) - (y1 != y2), max(x1, x2), max(y1, y2)), difficult)
        )
    return objects


def _stem(line: str) -> str:
    name = Path(PureWindowsPath(line.strip()).name)
    return name.stem if name.suffix.lower() in IMAGE_SUFFIXES else name.name


def read_voc(root: str | None = None) -> SceneSet:
    """XML files anywhere under `root`, each named as its image. `ImageSets/Main`, where it exists, gives the split."""
    folder = _Folder(locate(root, "voc2007", *_VOC), "voc")
    scenes, lost, year_2007 = {}, [], False
    for path in folder.with_suffix(".xml"):
        content = read_bytes(path).lstrip()
        try:
            annotation = ElementTree.fromstring(content)
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(f"{path} is not valid XML: {error}.") from None
        named = Path(PureWindowsPath(annotation.findtext("filename", "").strip()).name)
        if image := folder.image_for(path, Path(path.name)) or folder.image_for(path, named):
            scenes[path] = _scene(
                path, image, _voc_objects(path, annotation), *map(annotation.findtext, ("size/width", "size/height"))
            )
            year_2007 |= annotation.findtext("folder") == "VOC2007"
        else:
            lost.append(path.name)
    used = {scene.source for scene in scenes.values()}
    bare = [paths[0].name for paths in folder.images.values() if not used.intersection(paths)]
    notes = _skipped("XML files without an image", lost) + _skipped("images without an XML file", bare)

    lists = {p.stem: p for p in folder.with_suffix(".txt") if p.parent.name == "Main" and "_" not in p.stem}
    places = {path: path.parent for path in scenes}
    if lists:
        parts = [name for name in ("trainval", "train", "val", "test") if name in lists]
        part_of = {_stem(line): name for name in parts for line in read_text(lists[name]).splitlines()}
        places = {path: folder.root / part_of[path.stem] for path in scenes if path.stem in part_of}
        notes += _skipped("images that no list in ImageSets/Main has", [p.stem for p in scenes if p not in places])
    return folder.split(
        ((place, scenes[path]) for path, place in places.items()), notes, "voc07" if year_2007 else "voc"
    )


def read_coco(root: str | None = None) -> SceneSet:
    """Every COCO JSON file under `root`, or the one that it names. A crowd counts as difficult."""
    single = Path(root) if root and Path(root).is_file() else None
    top = single and (single.parent.parent if single.parent.name.lower() == "annotations" else single.parent)
    folder, lost = _Folder(top or root, "coco"), []
    labelled: dict[Path, tuple[Path, Scene]] = {}
    for path in [single] if single else folder.with_suffix(".json"):
        if path.name.startswith(("captions_", "person_keypoints_")):
            continue
        try:
            content = json.loads(read_text(path, 1024))
            if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
                continue
            names, objects = (
                {str(c["id"]): "" if c["name"] is None else str(c["name"]).strip() for c in content["categories"]},
                defaultdict(list),
            )
            for entry in content["annotations"]:
                x, y, width, height = map(float, entry["bbox"])
                marked = (
                    names[str(entry["category_id"])],
                    (x, y, x + width, y + height),
                    bool(int(entry.get("iscrowd") or 0)),
                )
                objects[str(entry["image_id"])].append(marked)
            if strays := objects.keys() - {str(entry["id"]) for entry in content["images"]}:
                raise InputError(f"{path} has boxes for the image id {min(strays)}, which is not among its images.")
            for entry in content["images"]:
                if image := folder.image_for(path, Path(*PureWindowsPath(entry["file_name"]).parts)):
                    labelled[image] = (
                        path,
                        _scene(path, image, objects[str(entry["id"])], entry.get("width"), entry.get("height")),
                    )
                else:
                    lost.append(entry["file_name"])
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is not COCO JSON with boxes: {cause}.") from None
    return folder.split(labelled.values(), _skipped("entries without an image", lost))


def _yolo_names(folder: _Folder) -> dict[int, str]:
    for path in folder.with_suffix(".yaml") + folder.with_suffix(".yml"):
        try:
            content = yaml.load(read_text(path, 1), yaml.BaseLoader)  # every value as text: a class may be "no"
            if isinstance(content, dict) and isinstance(names := content.get("names"), list | dict):
                if not all(isinstance(name, str) for name in (names.values() if isinstance(names, dict) else names)):
                    raise ValueError("each must be plain text.")
                return {
                    int(number): name
                    for number, name in (names.items() if isinstance(names, dict) else enumerate(names))
                }
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read the class names in {path}: {' '.join(str(error).split())}") from None
    for path in folder.files:
        if path.name.lower() == "classes.txt" or path.suffix.lower() == ".names":
            return dict(enumerate(line.strip() for line in read_text(path).strip().splitlines()))
    return {}


def _yolo_objects(path: Path, size: tuple[int, int], names: dict[int, str]) -> list[Marked]:
    objects: list[Marked] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (fields := line.partition("#")[0].split()):
            continue
        try:
            label, *values = map(float, fields)
            if len(values) in (4, 5):  # a fifth is a confidence
                x, y, width, height = values[:4]
                values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            if (
                len(values) < 4
                or len(values) % 2
                or label != int(label)
                or not all(-1 <= value <= 2 for value in values)
            ):
                raise ValueError
        except (ValueError, OverflowError):
            raise InputError(
                f"{path}, line {number}: expected a class number, then x y width height from 0 to 1."
            ) from None
        if names and int(label) not in names:
            raise InputError(f"{path}, line {number}: there is no name for class {int(label)}.")
        xs, ys = [value * size[0] for value in values[::2]], [value * size[1] for value in values[1::2]]
        objects.append((names.get(int(label), str(int(label))), (min(xs), min(ys), max(xs), max(ys)), False))
    return objects


def read_yolo(root: str | None = None) -> SceneSet:
    """A text file of boxes or outlines for each image. An image without one has no object, as in YOLO."""
    folder = _Folder(Path(root).parent if root and Path(root).is_file() else root, "yolo")
    names, labels = _yolo_names(folder), {}
    for path in folder.with_suffix(".txt"):
        if image := folder.image_for(path, Path(path.name)):
            labels[image] = _scene(path, image, _yolo_objects(path, image_size(image), names))
    images = sorted(path for paths in folder.images.values() for path in paths)
    bare = [path.name for path in images if path not in labels]
    notes = [f"{len(bare)} images have no label file, such as {bare[0]}, and count as empty."] if bare else []
    return folder.split(((path.parent, labels.get(path) or Scene.of(path)) for path in images), notes)
