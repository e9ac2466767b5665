"""`check` on sets of two sizes, and beside the readers of supervision, which seek no damage and no relatives."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import Missing, command, existing, has_peer, race, report, run_cases

import visrec_torch
from visrec_torch._utils.files import find_images

WIDTH, HEIGHT = 160, 120


def write_set(folder, count, args):
    """Random crops of real photos, each with a box in three formats."""
    rng = np.random.default_rng(args.seed)
    photos = [Image.open(path).convert("RGB") for path in find_images(existing(args.data / "VOC2007"))]
    for name in ("images", "labels", "annotations"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        photo, (x, y, share) = photos[number % len(photos)], rng.uniform([0, 0, 0.2], [0.6, 0.6, 0.4])
        crop = np.array([x, y, x + share, y + share]) * (photo.size * 2)
        photo.resize((WIDTH, HEIGHT), box=tuple(crop)).save(folder / "images" / f"{number}.jpg")
        (folder / "labels" / f"{number}.txt").write_text("0 0.5 0.5 0.25 0.5")
        box = "<bndbox><xmin>61</xmin><ymin>31</ymin><xmax>100</xmax><ymax>90</ymax></bndbox>"
        (folder / "annotations" / f"{number}.xml").write_text(
            f"<annotation><object><name>a</name>{box}</object></annotation>"
        )
    images = [{"id": n, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(count)]
    boxes = [{"id": n, "image_id": n, "category_id": 0, "bbox": [60, 30, 40, 60]} for n in range(count)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 0, "name": "a"}]}
    (folder / "coco.json").write_text(json.dumps(content))
    (folder / "data.yaml").write_text("names: [a]")
    return folder


def growth(args):
    with tempfile.TemporaryDirectory() as temporary:
        small, large = (write_set(Path(temporary, str(count)), count, args) for count in (5000, 50_000))
        for kind in ("yolo", "voc", "coco"):
            few, many = race(*(partial(visrec_torch.check, kind, root) for root in (small, large)), repeats=2)
            report(f"check {kind}, 50,000 images", many, {"10 × 5,000": 10 * few.seconds}, 10 / 12)
        few, many = race(
            *(partial(command, "visrec", "check", "data=yolo", f"data.root={root}") for root in (small, large)),
            repeats=1,
        )
        report("check yolo, 50,000 images", many, {"10 × 5,000": 10 * few.seconds}, 10 / 12, interface="command")


def readers(args):
    if not has_peer("supervision"):
        raise Missing("supervision")
    from supervision import DetectionDataset

    voc, yolo = existing(args.data / "VOC2007"), existing(args.data / "boxes" / "aquarium")

    def their_yolo():
        for part in ("train", "test"):
            DetectionDataset.from_yolo(f"{yolo}/images/{part}", f"{yolo}/labels/{part}", f"{yolo}/data.yaml")

    their_voc = partial(DetectionDataset.from_pascal_voc, f"{voc}/JPEGImages", f"{voc}/Annotations")
    for kind, root, peer in (("voc", voc, their_voc), ("yolo", yolo, their_yolo)):
        ours, theirs = race(partial(visrec_torch.check, kind, root), peer)
        report(f"check {kind}, {root.name}", ours, {"supervision": theirs.seconds}, 0)


if __name__ == "__main__":
    run_cases(__doc__, readers, growth)
