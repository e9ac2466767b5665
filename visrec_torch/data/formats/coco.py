"""COCO: JSON files that each list images, categories and boxes."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from visrec_torch._utils.files import read_json
from visrec_torch.data.formats.boxes import Labels, around_rotated, assemble, box_around
from visrec_torch.data.formats.listed import ImageFinder, find_lists, parts_by_folder, unlisted
from visrec_torch.data.formats.tree import Tree, as_written, given_root
from visrec_torch.data.scenes import Marked, SceneSet
from visrec_torch.data.skipped import MISSING, Skipped
from visrec_torch.errors import InputError

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "labels_")  # beside instances_*.json


def _identifier(value: object) -> str:
    """Tools write one id as 7, "7" and 7.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _by_id(path: Path, entries: list[dict[str, Any]], kind: str, key: str) -> dict[str, dict[str, Any]]:
    by_id: dict[str, dict[str, Any]] = {}
    for entry in entries:
        first = by_id.setdefault(_identifier(entry["id"]), entry)
        if first[key] != entry[key]:
            raise InputError(
                f"{path} gives the {kind} id {entry['id']} to both {first[key]} and {entry[key]}, so its boxes may "
                "belong to either. Export the labels again."
            )
    return by_id


def _object(entry: dict[str, Any], name: object) -> Marked:
    outlines = entry.get("segmentation")
    if not entry.get("bbox") and outlines and isinstance(outlines, list):
        values = [float(value) for outline in outlines for value in outline]
        box = box_around(values[::2], values[1::2])
    elif len(entry["bbox"]) != 4:
        raise ValueError(f"a bbox is x, y, width and height, and not {entry['bbox']}")
    else:
        x, y, width, height = map(float, entry["bbox"])
        attributes = entry.get("attributes")
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else 0  # CVAT's
        box = around_rotated((x, y, x + width, y + height), float(degrees or 0))
    ignored = int(entry.get("iscrowd") or 0) or int(entry.get("ignore") or 0)
    return "" if name is None else str(name).strip(), box, bool(ignored)


def _read_file(
    path: Path, content: dict[str, Any], part: str | None, finder: ImageFinder, skipped: list[Skipped]
) -> list[Labels]:
    images = _by_id(path, content["images"], "image", "file_name")
    categories = _by_id(path, content["categories"], "category", "name")
    objects = defaultdict(list)
    for entry in content["annotations"]:
        image = _identifier(entry["image_id"])
        category = _identifier(entry["category_id"])
        for kind, key, known in (("image", image, images), ("category", category, categories)):
            if key not in known:
                raise InputError(f"{path} has boxes for the {kind} id {key}, which it does not list.")
        objects[image].append(_object(entry, categories[category]["name"]))
    located = finder.find(path, (entry["file_name"] for entry in images.values()), part)
    lost = [entry["file_name"] for entry in images.values() if entry["file_name"] not in located]
    skipped += [Skipped(path.parent / as_written(name), f"{MISSING}: {path.name} lists it") for name in lost]
    return [
        Labels(located[entry["file_name"]], path, objects[key], part, (entry.get("width"), entry.get("height")))
        for key, entry in images.items()
        if entry["file_name"] in located
    ]


def read_coco(root: str | Path | None = None, subject: str | None = None) -> SceneSet:
    """Every COCO file under `root`, or the one that it names. A crowd counts as difficult."""
    top = given_root(root, "coco")
    finder = ImageFinder(top)
    labelled = list[Labels]()
    skipped = list[Skipped]()
    lists = find_lists(top, ".json")
    has_instances = any(path.name.startswith("instances_") for path in lists)
    for path, part in lists.items():
        if path.name.startswith(_OTHER_TASKS if has_instances else "captions_"):
            continue
        content = read_json(path, 1024)
        if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
            skipped.append(Skipped(path, "JSON without COCO's images and annotations"))
            continue
        try:
            labelled += _read_file(path, content, part, finder, skipped)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is not COCO JSON with boxes: {cause}.") from None
    images = [labels.image for labels in labelled]
    tree = Tree(top if top.is_dir() else finder.home(top).root)
    if not any(labels.part for labels in labelled):
        for labels, part in zip(labelled, parts_by_folder(tree, images), strict=True):
            labels.part = part
    return assemble(tree, labelled, skipped + unlisted(top, images), subject)
