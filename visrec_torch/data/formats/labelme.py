"""LabelMe: a JSON file of shapes for each image."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from visrec_torch._utils.files import read_json
from visrec_torch.data.formats.boxes import Labels, assemble, box_around
from visrec_torch.data.formats.sidecars import pair_with_images
from visrec_torch.data.formats.tree import Tree, absolute, as_written, folded, given_root
from visrec_torch.data.scenes import Marked, SceneSet
from visrec_torch.data.skipped import Skipped, counted
from visrec_torch.errors import InputError

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NOT_OBJECTS = ("__ignore__", "_background_")  # labels that LabelMe's own converters reserve


def _objects(shapes: list[dict[str, Any]]) -> list[Marked]:
    """The box around each instance. Shapes with one label and one group id are pieces of one instance."""
    points: dict[tuple[str, object], list[tuple[float, float]]] = defaultdict(list)
    for number, shape in enumerate(shapes):
        outline = [(float(x), float(y)) for x, y in shape["points"]]
        if shape.get("shape_type") == "circle":  # its centre, and a point on it
            (x, y), radius = outline[0], math.dist(*outline)
            outline = [(x - radius, y - radius), (x + radius, y + radius)]
        instance = ("alone", number) if shape.get("group_id") is None else ("group", shape["group_id"])
        points["" if shape["label"] is None else str(shape["label"]).strip(), instance] += outline
    return [(name, box_around(*zip(*outline, strict=True)), False) for (name, _), outline in points.items() if outline]


def read_labelme(root: str | Path | None = None, subject: str | None = None) -> SceneSet:
    """JSON files anywhere under `root`. The folders give the parts."""
    tree = Tree(given_root(root, "labelme"))
    read: dict[Path, Labels] = {}
    recorded, skipped, passed_over = {}, [], 0
    for path in tree.with_suffix(".json"):
        content = read_json(path, 512)  # it may hold the whole image
        if not (isinstance(content, dict) and "shapes" in content):
            skipped.append(Skipped(path, "JSON without LabelMe's shapes"))
            continue
        try:
            shapes = [
                shape
                for shape in content["shapes"]
                if shape.get("shape_type") not in _WITHOUT_AREA and shape["label"] not in _NOT_OBJECTS
            ]
            size = content.get("imageWidth"), content.get("imageHeight")
            read[path] = Labels(path, path, _objects(shapes), recorded_size=size)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is not LabelMe's JSON: {cause}.") from None
        recorded[path] = str(content.get("imagePath") or "")
        passed_over = passed_over + len(content["shapes"]) - len(shapes)

    # LabelMe records the way from the label to its image. Where that still leads to its namesake, it holds.
    images = set(tree.images)
    led_to = {path: absolute(path.parent / as_written(way)) for path, way in recorded.items()}
    image_of = {
        path: image for path, image in led_to.items() if image in images and folded(image.stem) == folded(path.stem)
    }
    others = {path: way for path, way in recorded.items() if path not in image_of}
    taken = set(image_of.values())
    paired, strays = pair_with_images(tree, others, [image for image in tree.images if image not in taken])
    image_of = dict(sorted((image_of | paired).items()))
    for path, image in image_of.items():
        read[path].image, read[path].part = image, tree.part_of(image) or tree.part_of(path)
    taken |= set(paired.values())
    skipped += [*strays, *(Skipped(path, "no JSON file") for path in tree.images if path not in taken)]
    notes = [f"Skipped {counted(passed_over, 'shape')}: points, lines and regions to ignore."] if passed_over else []
    return assemble(tree, [read[path] for path in image_of], skipped, subject, notes)
