"""Pascal VOC: an XML file for each image, as the VOC devkit, LabelImg and CVAT write it."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from visrec_torch._utils.files import read_bytes, read_text
from visrec_torch.data.download import Download, locate
from visrec_torch.data.formats.boxes import Labels, around_rotated, assemble
from visrec_torch.data.formats.sidecars import pair_with_images
from visrec_torch.data.formats.tree import Tree, as_written, folded, given_root, image_stem
from visrec_torch.data.parts import later_part, part_named
from visrec_torch.data.scenes import Marked, SceneSet
from visrec_torch.data.skipped import MISSING, Skipped
from visrec_torch.errors import InputError

_MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")  # of the published sets, which hold no photos
_VOC2007 = [
    Download(f"http://host.robots.ox.ac.uk/pascal/VOC/voc2007/{name}", name, f"md5:{checksum}")
    for name, checksum in (
        ("VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
        ("VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
    )
]
_PRESENCE = re.compile(r"\s+(-1|0|1)$")  # after each name in one class's list, such as car_train.txt


def _parse(path: Path) -> Element:
    content = read_bytes(path).lstrip()
    try:
        return ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML: {error}.") from None


def _numbers(node: Element, box: str, *keys: str) -> list[float]:
    values = [float(node.findtext(f"{box}/{key}", "")) for key in keys]
    if not all(map(math.isfinite, values)):
        raise ValueError
    return values


def _object(path: Path, node: Element) -> Marked:
    try:
        if node.find("robndbox") is not None:  # roLabelImg's, in radians
            x, y, width, height, angle = _numbers(node, "robndbox", "cx", "cy", "w", "h", "angle")
            box = around_rotated((x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle))
        else:
            x1, y1, x2, y2 = _numbers(node, "bndbox", "xmin", "ymin", "xmax", "ymax")
            # VOC counts pixels from 1, ends included. Equal ends are a stray click, and keep their lack of area.
            box = min(x1, x2) - (x1 != x2), min(y1, y2) - (y1 != y2), max(x1, x2), max(y1, y2)
            box = around_rotated(box, float(node.findtext("attributes/attribute[name='rotation']/value") or 0))  # CVAT
    except ValueError:
        raise InputError(f"{path} has an object without four numbers in its bndbox.") from None
    return node.findtext("name", "").strip(), box, node.findtext("difficult", "").strip().lower() in ("1", "true")


def _image_sets(tree: Tree) -> dict[Path, dict[str, str | None]]:
    """For each folder with lists in `ImageSets/Main`, the part of each name that they have."""
    plain: dict[Path, dict[str, str | None]] = defaultdict(dict)
    of_classes: dict[Path, dict[str, str | None]] = defaultdict(dict)
    for path in tree.with_suffix(".txt"):
        folders = [name.lower() for name in path.parts[-3:-1]]
        if folders[-1] == "main" or (folders[-1] == "imagesets" and part_named(path.stem)):
            lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
            of_class = "_" in path.stem and all(map(_PRESENCE.search, lines))
            part = part_named(path.stem.rpartition("_")[2] if of_class else path.stem)
            for line in lines:
                written = as_written(_PRESENCE.sub("", line) if of_class else line)
                name = "/".join([*map(folded, written.parts[:-1]), image_stem(written.name.removesuffix(".xml"))])
                listed = (of_classes if of_class else plain)[path.parents[1 + (folders[-1] == "main")]]
                listed[name] = later_part(listed.get(name), part)
    return of_classes | plain


def _apply_image_sets(tree: Tree, labelled: list[Labels], skipped: list[Skipped]) -> list[Labels]:
    """A folder's lists say which of the images below it are in the set, and in which part."""
    image_sets = _image_sets(tree)
    kept = []
    left_out = {one.path.stem.lower() for one in skipped}
    by_folder = defaultdict(list)
    for labels in labelled:
        by_folder[next((folder for folder in labels.file.parents if folder in image_sets), None)].append(labels)
    for folder, list_files in by_folder.items():
        if folder is None:
            kept += list_files
            continue
        # A name is a path within Annotations, or else one from elsewhere, of which the last part counts.
        within = {
            labels.file: folded("/".join(labels.file.with_suffix("").parts[len(folder.parts) + 1 :]))
            for labels in list_files
        }
        listed, paths = image_sets[folder], set(within.values())
        by_stem: dict[str, str | None] = {}
        for name in listed.keys() - paths:
            stem = name.rpartition("/")[2]
            by_stem[stem] = later_part(by_stem.get(stem), listed[name])
        for labels in list_files:
            stem = folded(labels.file.stem)
            if within[labels.file] in listed or stem in by_stem:
                labels.part = later_part(listed.get(within[labels.file]), by_stem.get(stem)) or labels.part
                kept.append(labels)
            else:
                skipped.append(Skipped(labels.image, "in no list of ImageSets/Main"))
        lost = by_stem.keys() - {folded(labels.file.stem) for labels in list_files} - left_out
        skipped += [Skipped(folder / "Annotations" / f"{stem}.xml", MISSING) for stem in sorted(lost)]
    return kept


def read_voc(root: str | Path | None = None, subject: str | None = None) -> SceneSet:
    """XML files anywhere under `root`. `ImageSets/Main` gives the parts where it exists, and else the folders do."""
    tree = Tree(given_root(locate(root, "voc2007", *_VOC2007), "voc"))
    annotations, skipped = {}, []
    for path in tree.with_suffix(".xml"):
        node = _parse(path)
        if node.tag == "annotation" or node.find("object") is not None or node.find("size") is not None:
            annotations[path] = node
        else:
            skipped.append(Skipped(path, "XML of another format than Pascal VOC"))
    recorded = {path: node.findtext("filename", "") for path, node in annotations.items()}
    image_of, strays = pair_with_images(tree, recorded, tree.images)
    labelled = [
        Labels(
            image,
            path,
            [_object(path, node) for node in annotations[path].findall("object")],
            tree.part_of(image) or tree.part_of(path),
            (annotations[path].findtext("size/width"), annotations[path].findtext("size/height")),
        )
        for path, image in image_of.items()
    ]
    used = set(image_of.values())
    unlabelled = [path for path in tree.images if path not in used and path.parent.name not in _MASK_FOLDERS]
    skipped += [*strays, *(Skipped(path, "no XML file") for path in unlabelled)]
    year_2007 = any(annotations[path].findtext("folder") == "VOC2007" for path in image_of)
    labelled = _apply_image_sets(tree, labelled, skipped)
    return assemble(tree, labelled, skipped, subject, rule="voc07" if year_2007 else "voc")
