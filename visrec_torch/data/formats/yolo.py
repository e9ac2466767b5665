"""YOLO: a text file for each image, with a row for each object, as Darknet and Ultralytics define it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from visrec_torch._utils.files import read_text
from visrec_torch.data.formats.boxes import Labels, assemble, box_around
from visrec_torch.data.formats.sidecars import NO_IMAGE, only_image, only_label, pair_with_images
from visrec_torch.data.formats.tree import Tree, folded, given_root, image_stem
from visrec_torch.data.formats.yolo_description import NameFiles, Names, is_name_file, read_description
from visrec_torch.data.parts import part_named
from visrec_torch.data.scenes import Marked, SceneSet, names_background
from visrec_torch.data.skipped import Skipped, counted
from visrec_torch.errors import InputError


def _ends_in_keypoints(values: list[float]) -> bool:
    """Each is x, y and a visibility of 0, 1 or 2. No outline reaches 2, which is an image's width past its edge."""
    flags = values[6::3]
    return len(values) % 3 == 1 and 2 in flags and set(flags) <= {0, 1, 2}


def _objects(path: Path, names: Names, keypoint_values: int | None) -> list[Marked]:
    """In fractions of the image. A row that is repeated counts once, as in Ultralytics."""
    objects: dict[Marked, None] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (fields := line.partition("#")[0].split()):
            continue
        try:
            label, *values = map(float, fields)
            if keypoint_values is not None and len(values) not in (4, 4 + keypoint_values, 5 + keypoint_values):
                raise ValueError
            if keypoint_values is not None or len(values) in (4, 5) or _ends_in_keypoints(values):
                x, y, width, height = values[:4]  # a fifth is a confidence
                values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            fits = len(values) >= 4 and len(values) % 2 == 0 and all(-1 <= value <= 2 for value in values)
            if not fits or label != int(label) or label < 0:
                raise ValueError
        except (ValueError, OverflowError):
            more = f", then {keypoint_values} values of keypoints" if keypoint_values else ""
            raise InputError(
                f"{path}, line {number}: expected a class number, then x y width height from 0 to 1{more}."
            ) from None
        if names and int(label) not in names:
            raise InputError(f"{path}, line {number}: there is no name for class {int(label)}.")
        objects[names.get(int(label), str(int(label))), box_around(values[::2], values[1::2]), False] = None
    return list(objects)


def _label_folders(folder: Path) -> list[Path]:
    """Ultralytics puts `labels` for the last `images` in the path. Darknet also looks beside the image."""
    for depth in reversed(range(len(folder.parts))):
        if folder.parts[depth].lower() in ("images", "jpegimages"):
            above, below = Path(*folder.parts[:depth]), folder.parts[depth + 1 :]
            return [*(above.joinpath(name, *below) for name in ("labels", "Labels", "LABELS")), folder]
    return [folder]


def _pair(tree: Tree, images: Sequence[Path]) -> tuple[dict[Path, Path], list[Path]]:
    """Each image's label file, and the other text files in the folders that hold labels."""

    @cache
    def texts(folder: Path) -> dict[str, list[Path]]:
        matches = defaultdict(list)
        for name in sorted(os.listdir(folder)) if folder.is_dir() else ():  # noqa: PTH208  (many times faster)
            if name.lower().endswith(".txt"):
                matches[image_stem(name[:-4])].append(folder / name)
        return matches

    label_folders, claims = cache(_label_folders), defaultdict(list)
    for image in images:
        stem = folded(image.stem)
        if labels := [path for folder in label_folders(image.parent) for path in texts(folder).get(stem, ())]:
            claims[
                only_label(image, [path for path in labels if path.stem in (image.stem, image.name)] or labels)
            ].append(image)
    label_of = {only_image(label, rivals, label.stem): label for label, rivals in claims.items()}
    files = [path for path in tree.with_suffix(".txt") if not is_name_file(path) and not part_named(path.stem)]
    if not label_of:  # folders of other names, such as img and txt
        label_of = {
            image: label for label, image in pair_with_images(tree, dict.fromkeys(files, ""), images)[0].items()
        }
    used = set(label_of.values())
    folders = {label.parent for label in used}
    return label_of, [
        path
        for path in files
        if path not in used and (path.parent in folders or "labels" in map(str.lower, tree.place(path)))
    ]


def _possible_background(tree: Tree, parts: dict[Path, str | None], label_of: dict[Path, Path]) -> list[Path]:
    """The images without a label file, less those that await labelling or have labels of another format."""

    def batch(image: Path) -> str | Path:
        return parts[image] or image.parent

    begun = set(map(batch, label_of))
    others = {(path.parent, path.stem) for path in tree.with_suffix(".xml", ".json")}
    return [
        image
        for image in parts
        if image not in label_of
        and (batch(image) in begun or names_background(image.parent.name))
        and (image.parent, image.stem) not in others
    ]


def read_yolo(root: str | Path | None = None, subject: str | None = None) -> SceneSet:
    """`root` is the set's folder, or its YAML file.

    An image without a label file is background, as in YOLO, unless most images, or all of its part, have none.
    """
    top = given_root(root, "yolo")
    tree = Tree(top if top.is_dir() else top.parent)
    description = read_description(tree, None if top.is_dir() else top)
    parts = description.parts if description.parts is not None else {path: tree.part_of(path) for path in tree.images}
    label_of, strays = _pair(tree, sorted(parts))
    outside = [path for path in tree.images if path not in parts]
    stems = {path.stem for path in outside}
    skipped = [
        *description.skipped,
        *(Skipped(path, "in no part that the set names") for path in outside),
        *(Skipped(path, NO_IMAGE) for path in strays if path.stem not in stems),
    ]

    bare = _possible_background(tree, parts, label_of)
    background = set(bare if len(bare) <= len(label_of) else ())
    notes = list(description.notes)
    if background:
        notes.append(f"{counted(len(bare), 'image')} with no label file, such as {bare[0].name}, taken as background.")
    reason = "no label file: an empty one would mark it as background"
    skipped += [Skipped(path, reason) for path in parts if path not in label_of and path not in background]

    name_files, labelled = NameFiles(tree), []
    for image in sorted(label_of.keys() | background):
        objects, part = [], parts[image]
        if label := label_of.get(image):
            objects = _objects(label, description.names or name_files[label.parent], description.keypoint_values)
            part = part or tree.part_of(label)
        labelled.append(Labels(image, label or image, objects, part, fractions=True))
    return assemble(tree, labelled, skipped, subject, notes)
