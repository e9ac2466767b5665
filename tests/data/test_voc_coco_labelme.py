import math

import numpy as np
import pytest

from visrec_torch import InputError

BOX, FAR = [10, 20, 60, 70], [70, 5, 90, 25]


def xml(name, filename="", more=""):
    box = "<bndbox><xmin>11</xmin><ymin>21</ymin><xmax>60</xmax><ymax>70</ymax></bndbox>"
    return f"<annotation><filename>{filename}</filename><object><name>{name}</name>{box}{more}</object></annotation>"


def coco(*entries, **more):
    """Each entry is an image's name, a class and a box."""
    names = sorted({name for _, name, _ in entries})
    return {
        "images": [{"id": n, "file_name": file} for n, (file, _, _) in enumerate(entries)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names)],
        "annotations": [
            {"image_id": n, "category_id": names.index(name), "bbox": [a, b, c - a, d - b]} | more
            for n, (_, name, (a, b, c, d)) in enumerate(entries)
        ],
    }


def names_of(items):
    return {path: (part, *(name for name, _ in boxes)) for path, (part, boxes) in items.items()}


def test_the_recorded_name_chooses_among_namesakes_and_stands_in_for_none(read):
    files = dict.fromkeys(["a.jpg", "a.png", "b.jpg", "c.jpg"])
    items, skipped = read(
        "voc", files | {"a.xml": xml("x", "a.png"), "b.xml": xml("y", "a.jpg"), "d.xml": xml("z", "c.jpg")}
    )
    assert names_of(items) == {"a.png": (None, "x"), "b.jpg": (None, "y"), "c.jpg": (None, "z")}
    assert list(skipped) == ["a.jpg"]


def test_a_label_whose_image_is_gone_takes_no_namesake(read):
    files = dict.fromkeys(["cats/1.jpg", "dogs/2.jpg", "VOC/JPEGImages/3.jpg", "VOC/SegmentationClass/3.png"])
    files |= {"cats/1.xml": xml("cat"), "cats/2.xml": xml("cat"), "VOC/Annotations/3.xml": xml("cow")}
    items, skipped = read("voc", files | {"VOC/old/3.xml": xml("ox"), "pom.xml": "<project/>"})
    assert names_of(items) == {"cats/1.jpg": (None, "cat"), "VOC/JPEGImages/3.jpg": (None, "cow")}
    assert {"cats/2.xml", "dogs/2.jpg", "VOC/old/3.xml", "pom.xml"} == skipped.keys()


@pytest.mark.parametrize(
    ("lists", "parts"),
    [
        ({"default": "a\nsub/b"}, [None, None]),
        ({"Train": "a", "Validation": "sub/b"}, ["train", "val"]),
        ({"trainval": "a\nb", "val": "b", "test": "", "x_train": "a -1\nb  1"}, ["train", "val"]),
        ({"x_train": "a.jpg 1", "x_val": "b.jpg -1"}, ["train", "val"]),
        ({"train": "C:\\set\\a.JPG\nb", "test": "b\ngone"}, ["train", "test"]),
    ],
)
def test_image_sets(lists, parts, read):
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    for name in ("a", "sub/b", "unlisted"):
        files |= {f"JPEGImages/{name}.jpg": None, f"Annotations/{name}.xml": xml("x")}
    items, skipped = read("voc", files)
    assert items == {"JPEGImages/a.jpg": (parts[0], [("x", BOX)]), "JPEGImages/sub/b.jpg": (parts[1], [("x", BOX)])}
    assert "JPEGImages/unlisted.jpg" in skipped


def test_each_year_has_its_own_lists(read):
    files = {}
    for year, part in (("2007", "test"), ("2012", "train")):
        files |= {f"{year}/JPEGImages/1.jpg": None, f"{year}/Annotations/1.xml": xml(year)}
        files[f"{year}/ImageSets/Main/{part}.txt"] = "1"
    assert sorted(names_of(read("voc", files)[0]).values()) == [("test", "2007"), ("train", "2012")]


def test_a_test_part_with_no_box_at_all_does_not_train_as_background(read):
    files = {
        f"test/{n}.{suffix}": "<annotation/>" if suffix == "xml" else None
        for n in range(5)
        for suffix in ("jpg", "xml")
    }
    items, skipped = read("voc", files | {"train/a.jpg": None, "train/a.xml": xml("x")})
    assert (list(items), len(skipped)) == (["train/a.jpg"], 5)


@pytest.mark.parametrize("degrees", [0, 30, 90, 200, 315.5])
@pytest.mark.parametrize("tool", ["CVAT's VOC", "CVAT's COCO", "roLabelImg"])
def test_a_rotated_box_becomes_the_upright_one_around_it(tool, degrees, read):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = np.array([[-20, -5], [20, -5], [20, 5], [-20, 5]]) @ [[cos, sin], [-sin, cos]] + [50, 40]
    if tool == "CVAT's COCO":
        kind, files = "coco", {"a.json": coco(("a.jpg", "x", [30, 35, 70, 45]), attributes={"rotation": degrees})}
    else:
        box = f"<robndbox><cx>50</cx><cy>40</cy><w>40</w><h>10</h><angle>{math.radians(degrees)}</angle></robndbox>"
        if tool == "CVAT's VOC":
            box = "<bndbox><xmin>31</xmin><ymin>36</ymin><xmax>70</xmax><ymax>45</ymax></bndbox>"
            box += f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
        kind, files = "voc", {"a.xml": f"<annotation><object><name>x</name>{box}</object></annotation>"}
    ((_, found),) = read(kind, files | {"a.jpg": None})[0]["a.jpg"][1]
    assert found == pytest.approx([*corners.min(0), *corners.max(0)], abs=1e-2)


@pytest.mark.parametrize(
    ("label_file", "image"),
    [
        ("annotations/instances_{}2017.json", "{}2017/1.jpg"),
        ("annotations/instances_{}.json", "images/{}/1.jpg"),
        ("{}/_annotations.coco.json", "{}/1.jpg"),
        ("{}/labels.json", "{}/data/1.jpg"),
        ("pets_{}.json", "photos/{}/day one/1.jpg"),
    ],
)
def test_cocos_layouts_keep_namesakes_apart(label_file, image, read):
    files = {image.format(part): None for part in ("train", "val")}
    files |= {label_file.format(part): coco(("1.jpg", part, BOX)) for part in ("train", "val")}
    assert read("coco", files)[0] == {image.format(part): (part, [(part, BOX)]) for part in ("train", "val")}


def test_paths_from_another_machine_and_a_missing_image(read):
    entries = ("C:\\x\\cats\\1.JPG", "cat", BOX), ("/y/dogs/1.jpg", "dog", BOX), ("cats/2.jpg", "cat", BOX)
    items, skipped = read(
        "coco", dict.fromkeys(["cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg"]) | {"a.json": coco(*entries)}
    )
    assert names_of(items) == {"cats/1.jpg": (None, "cat"), "dogs/1.jpg": (None, "dog")}
    assert skipped.keys() == {"cats/2.jpg", "dogs/2.jpg"}


def test_two_files_for_one_image_add_up(read):
    files = {"a.json": coco(("1.jpg", "cat", BOX)), "b.json": coco(("1.jpg", "dog", FAR), ("1.jpg", "cat", BOX))}
    assert read("coco", files | {"1.jpg": None})[0] == {"1.jpg": (None, [("cat", BOX), ("dog", FAR)])}


def test_an_outline_serves_where_coco_has_no_box(read):
    content = coco(("1.jpg", "cat", FAR), bbox=[], segmentation=[[10, 20, 60, 30, 30, 70]])
    assert read("coco", {"1.jpg": None, "a.json": content})[0]["1.jpg"][1] == [("cat", BOX)]


def shape(label, points, kind="polygon", group=None):
    return {"label": label, "points": points, "shape_type": kind, "group_id": group}


def test_labelmes_shapes(read):
    shapes = [
        shape("a", [[60, 20], [10, 70]], "rectangle"),
        shape("b", [[10, 20], [60, 20], [60, 70], [10, 70]], "rectangle"),
        shape("c", [[10, 30], [30, 20], [60, 70]]),
        shape("d", [[35, 45], [50, 65]], "circle"),
        shape("e", [[10, 20], [20, 20], [20, 30]], group=0),
        shape("e", [[50, 60], [60, 60], [60, 70]], group=0),
        shape("f", [[5, 5]], "point"),
        shape("__ignore__", [[5, 5], [30, 5], [30, 30]]),
    ]
    files = {"train/json/1.json": {"shapes": shapes, "imagePath": "..\\pics\\1.jpg"}, "train/pics/1.jpg": None}
    files |= {"val/2.json": {"shapes": shapes[:1], "imagePath": "renamed.jpg"}, "val/2.png": None, "val/3.png": None}
    items, skipped = read("labelme", files)
    assert items == {
        "train/pics/1.jpg": ("train", [(name, BOX) for name in "abcde"]),
        "val/2.png": ("val", [("a", BOX)]),
    }
    assert list(skipped) == ["val/3.png"]


TWICE = coco(("a.jpg", "x", BOX), ("b.jpg", "y", BOX))


@pytest.mark.parametrize(
    ("kind", "files", "message"),
    [
        ("voc", {"a.png": None, "a.xml": xml("x")}, r"a\.jpg or for .*a\.png"),
        ("voc", {"a.xml": xml("x", "b.jpg")}, r"a\.jpg, but .*b\.jpg"),
        (
            "voc",
            {
                "a.xml": xml("x"),
                "Annotations/a.xml": xml("y"),
                "a.jpg": False,
                "images/a.jpg": None,
                "images/a.xml": xml("z"),
            },
            "two label files",
        ),
        (
            "coco",
            {"a.json": TWICE | {"images": [{"id": 0, "file_name": f"{n}.jpg"} for n in "ab"]}},
            r"id 0 .*a\.jpg and b\.jpg",
        ),
        ("coco", {"a.json": TWICE | {"categories": [{"id": 0, "name": n} for n in "xy"]}}, "category id 0 .*x and y"),
        ("coco", {"a.json": TWICE, "b.json": coco(("a.jpg", "z", BOX))}, r"a\.json and .*b\.json"),
        ("coco", {"a.json": coco(("c.jpg", "x", BOX)), "p/c.jpg": None, "q/c.jpg": None}, r"p/c\.jpg or .*q/c\.jpg"),
        ("labelme", {"a.json": {"shapes": [{"label": "x"}]}}, "'points' is missing"),
    ],
)
def test_two_readings_or_none_are_refused(kind, files, message, read):
    files = {"a.jpg": None, "b.jpg": None} | files
    with pytest.raises(InputError, match=message):
        read(kind, {name: content for name, content in files.items() if content is not False})


def test_the_published_sets_masks_are_not_images_that_lack_labels(read):
    files = dict.fromkeys(
        ["JPEGImages/1.jpg", "JPEGImages/2.jpg", "SegmentationClass/1.png", "SegmentationObject/1.png"]
    )
    assert list(read("voc", files | {"Annotations/1.xml": xml("cow")})[1]) == ["JPEGImages/2.jpg"]
