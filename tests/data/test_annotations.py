import json

import pytest
from PIL import Image

from visrec_torch import InputError
from visrec_torch.data.formats.coco import read_coco
from visrec_torch.data.formats.voc import read_voc
from visrec_torch.data.formats.yolo import read_yolo
from visrec_torch.data.public_scenes import read_inria, read_uiuc

BOX = [10, 20, 60, 70]
XML = """\ufeff<annotation><filename>stale.jpg</filename><size><width>0</width></size>\r
<object><part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>
<bndbox><ymax> 70 </ymax><xmin>11.0</xmin><ymin>21</ymin><xmax>060</xmax></bndbox><name> no </name></object>
</annotation>"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (100, 80)).save(root / name, "png")
        else:
            (root / name).write_bytes(text.encode())
    return root


def coco(*names):
    images = [{"id": 7 + 5 * number, "file_name": name} for number, name in enumerate(names)]
    annotation = {"image_id": 7, "category_id": 90, "bbox": [10, 20, 50, 50]}
    return json.dumps({"images": images, "annotations": [annotation], "categories": [{"id": 90, "name": "no"}]})


LAYOUTS = {
    "voc": (
        read_voc,
        {
            "JPEGImages/a.JPG": None,
            "JPEGImages/b.jpg": None,
            "Annotations/a.xml": XML,
            "Annotations/b.xml": "<annotation/>",
        },
    ),
    "flat voc": (read_voc, {"a.png": None, "b.png": None, "a.xml": XML, "b.xml": "<annotation/>"}),
    "coco": (read_coco, {"images/a.png": None, "images/b.png": None, "labels.json": coco("a.png", "images\\b.png")}),
    "yolo": (
        read_yolo,
        {
            "images/a.png": None,
            "images/b.png": None,
            "labels/a.txt": "1 .35 0.5625 .5 .625\r\n\r\n",
            "data.yaml": "names: [x, no]",
        },
    ),
    "outline": (
        read_yolo,
        {"a.png": None, "b.png": None, "b.txt": "", "a.txt": "0 .1 .25 .6 .3 .4 .875", "classes.txt": "no\n"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_format_gives_the_same_boxes(layout, tmp_path):
    reader, files = LAYOUTS[layout]
    first, second = reader(write(tmp_path, files)).select(None).train
    assert (first.names, second.names) == (["no"], [])
    assert first.boxes[0].tolist() == pytest.approx(BOX)


def test_parts_with_the_same_file_names_stay_apart(tmp_path):
    files = {f"images/{part}/a.png": None for part in ("train", "val")}
    found = read_yolo(
        write(tmp_path, files | {"labels/train/a.txt": "0 .5 .5 .2 .2", "labels/val/a.txt": "1 .5 .5 .2 .2"})
    )
    assert [(scene.source.parent.name, scene.names) for scene in found.train + found.test] == [
        ("train", ["0"]),
        ("val", ["1"]),
    ]
    assert len(found.test) == 1


def test_unusable_boxes_are_counted_with_their_reasons(tmp_path):
    found = read_yolo(
        write(tmp_path, {"a.png": None, "a.txt": "0 .9 .5 .4 .5\n0 .5 .5 .01 .5\n0 1.5 .5 .2 .2"})
    ).select(None)
    assert found.train[0].boxes[0].tolist() == pytest.approx([70, 20, 100, 60])
    assert found.train[0].difficult.tolist() == [False, True, True]
    assert found.notes == [
        "1 boxes are not used: under 4 pixels on a side.",
        "1 boxes are not used: outside their image.",
    ]


@pytest.mark.parametrize(
    ("reader", "name", "text", "cause"),
    [
        (read_yolo, "a.txt", "0 35 45 50 50", "line 1.*from 0 to 1"),
        (read_voc, "a.xml", XML.replace("11.0", "11,0"), "a.xml has an object without four numbers"),
        (read_voc, "a.xml", XML[:-9], "a.xml is not valid XML"),
        (read_coco, "a.json", coco("a.png").replace("bbox", "box"), "'bbox' is missing"),
        (read_coco, "a.json", coco("a.png").replace('"no"', "null"), "class without a name"),
    ],
)
def test_bad_labels_name_their_cause(reader, name, text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        reader(write(tmp_path, {"a.png": None, name: text}))


def test_public_sets(real_data):
    voc, uiuc = read_voc(real_data / "VOC2007"), read_uiuc(real_data / "uiuc-cars")
    assert (len(voc.train), len(voc.test), voc.rule) == (180, 150, "voc07")
    assert voc.train[0].boxes[0].tolist() == [140, 49, 500, 330]
    assert sum(len(scene.names) for scene in uiuc.test) == 200
    assert read_inria(real_data / "INRIAPerson").test[0].boxes.tolist() == [[15, 19, 55, 115]]
