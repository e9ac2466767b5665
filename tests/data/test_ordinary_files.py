import json
import random
import resource
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import dump_svmlight_file

import visrec_torch
from visrec_torch import InputError, read_image
from visrec_torch.data.folder import read_folder
from visrec_torch.data.formats.coco import read_coco
from visrec_torch.data.formats.libsvm import read_libsvm
from visrec_torch.data.formats.mot import read_mot
from visrec_torch.data.formats.voc import read_voc
from visrec_torch.data.formats.yolo import read_yolo
from visrec_torch.data.images import image_size, to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.survey import examined
from visrec_torch.tasks.detectors.task import DetectorTask

PHOTO = to_pil(make_sample("objects").items[0, :, :80]).resize((160, 120))
# What a camera stores, for each EXIF orientation.
STORED = {1: None, 2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}
READERS = {"voc": read_voc, "coco": read_coco, "yolo": read_yolo}


def differs(path, picture=PHOTO):
    return np.abs(read_image(path).permute(1, 2, 0).numpy().astype(int) - np.asarray(picture)).mean()


def turned(picture, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    return (picture if turn == 1 else picture.transpose(STORED[turn])), exif.tobytes()


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp", "heif"])
@pytest.mark.parametrize("turn", STORED)
def test_any_format_and_rotation_under_any_extension(kind, turn, tmp_path):
    picture, exif = turned(PHOTO, turn)
    picture.save(tmp_path / "A.JPG", kind, exif=exif, **{} if kind == "tiff" else {"quality": 95})
    assert differs(tmp_path / "A.JPG") < 3
    assert image_size(tmp_path / "A.JPG") == PHOTO.size


def test_deep_and_transparent_pixels(tmp_path):
    grey, flat = np.asarray(PHOTO.convert("L")), PHOTO.convert("L").convert("RGB")
    forms = {
        "a.png": grey * np.uint16(257),
        "b.tif": (grey * np.uint16(257)).astype(">u2"),
        "c.tif": grey / np.float32(255),
    }
    for name, pixels in forms.items():
        Image.fromarray(pixels).save(tmp_path / name)
        assert differs(tmp_path / name, flat) == 0
    PHOTO.convert("CMYK").save(tmp_path / "d.jpg", quality=95)
    assert differs(tmp_path / "d.jpg") < 3
    Image.new("RGBA", (2, 2), (0, 0, 0, 51)).save(tmp_path / "e.png")
    Image.new("P", (2, 2)).save(tmp_path / "f.gif", transparency=0)
    assert [read_image(tmp_path / name).unique().tolist() for name in ("e.png", "f.gif")] == [[204], [255]]
    Image.fromarray(grey * np.float32(9)).save(tmp_path / "g.tif")
    with pytest.raises(InputError, match=r"g\.tif: its 32-bit values"):
        read_image(tmp_path / "g.tif")


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp", "heif"])
def test_a_cut_off_image_is_named(kind, tmp_path):
    PHOTO.save(tmp_path / "a.jpg", kind)
    content = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(InputError, match=r"Cannot read the image .*a\.jpg"):
        read_image(tmp_path / "a.jpg")


def test_a_50_megapixel_photo_is_classified_as_its_small_copy(sample_run, tmp_path):
    PHOTO.resize((8192, 6144), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg", quality=95)
    large, small = visrec_torch.predict(sample_run("classify").model, [tmp_path / "a.jpg", PHOTO])
    assert (large.label, large.score) == (small.label, pytest.approx(small.score, abs=0.15))


def label(folder, kind, boxes, size):
    """For `a.png`, as a tool that saw this size would write them."""
    width, height = size
    if kind == "voc":
        edges = ("xmin", "ymin", "xmax", "ymax")
        rows = ["".join(f"<{e}>{v + (e[1:] == 'min')}</{e}>" for e, v in zip(edges, b, strict=True)) for b in boxes]
        objects = "".join(f"<object><name>0</name><bndbox>{row}</bndbox></object>" for row in rows)
        (folder / "a.xml").write_text(f"<a><size><width>{width}</width><height>{height}</height></size>{objects}</a>")
    elif kind == "coco":
        rows = [{"image_id": 9, "category_id": 4, "bbox": [a, b, c - a, d - b]} for a, b, c, d in boxes]
        images = [{"id": 9, "file_name": "a.png", "width": width, "height": height}]
        (folder / "a.json").write_text(
            json.dumps({"images": images, "annotations": rows, "categories": [{"id": 4, "name": 0}]})
        )
    else:
        rows = [
            f"0 {(a + c) / 2 / width} {(b + d) / 2 / height} {(c - a) / width} {(d - b) / height}"
            for a, b, c, d in boxes
        ]
        (folder / "a.txt").write_text("\n".join(rows))
    return READERS[kind](folder).select(None).train[0]


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
@pytest.mark.parametrize("seed", range(5))
def test_random_boxes_come_back_cut_to_their_image(kind, seed, tmp_path):
    luck = random.Random(seed)
    size = luck.randint(60, 300), luck.randint(60, 300)
    corners = [(luck.uniform(-20, size[0] - 9), luck.uniform(-20, size[1] - 9)) for _ in range(6)]
    boxes = [[x, y, x + luck.uniform(30, 50), y + luck.uniform(30, 50)] for x, y in corners]
    Image.new("L", size).save(tmp_path / "a.png")
    scene = label(tmp_path, kind, boxes, size)
    np.testing.assert_allclose(scene.boxes, np.clip(boxes, 0, size * 2), atol=1e-3)
    np.testing.assert_allclose(scene.mirrored().mirrored().boxes, scene.boxes, atol=1e-3)


@pytest.mark.parametrize("kind", ["voc", "coco"])
@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_boxes_follow_the_image_that_the_tool_saw(kind, turn, tmp_path):
    upright, box = Image.new("L", (100, 60)), [10, 20, 40, 54]
    upright.paste(255, box)
    stored, exif = turned(upright, turn)
    stored.save(tmp_path / "a.png", exif=exif)
    for seen in (upright, stored, upright.resize((300, 180), Image.Resampling.NEAREST)):
        assert label(tmp_path, kind, [seen.getbbox()], seen.size).boxes[0].tolist() == pytest.approx(box)
    with pytest.raises(InputError, match=r"500 × 100, but a\.png is 100 × 60"):
        label(tmp_path, kind, [box], (500, 100))


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
def test_a_box_with_no_area_is_skipped_and_counted(kind, tmp_path):
    PHOTO.save(tmp_path / "a.png")
    scene = label(tmp_path, kind, [[9, 9, 9 + (kind == "voc"), 40], [20, 30, 80, 90]], PHOTO.size)
    assert scene.boxes.tolist() == [[20, 30, 80, 90]]
    assert READERS[kind](tmp_path).notes == ["Skipped 1 box with no area, such as one in a.png."]


def test_crowds_and_a_map_of_names(tmp_path):
    PHOTO.save(tmp_path / "a.png")
    (tmp_path / "data.yaml").write_text("names:\n  0: yes\n  7: other\n")
    assert label(tmp_path, "yolo", [[1, 1, 30, 30]], PHOTO.size).names == ["yes"]
    label(tmp_path, "coco", [[1, 1, 30, 30]] * 2, PHOTO.size)
    (tmp_path / "a.json").write_text((tmp_path / "a.json").read_text().replace('"bbox"', '"iscrowd": 1, "bbox"', 1))
    assert read_coco(tmp_path).train[0].difficult.tolist() == [True, False]


@pytest.mark.parametrize("seed", range(5))
def test_random_rows_and_tracks_come_back(seed, tmp_path):
    luck = np.random.default_rng(seed)
    rows = luck.normal(size=(9, 6)) * (luck.random((9, 6)) < 0.5) + np.eye(9, 6)
    for name, part in (("a", rows), ("a.t", rows[:, :3])):  # the test file has fewer columns
        dump_svmlight_file(part, np.arange(9) % 2, str(tmp_path / name), zero_based=False, comment="by a tool")
    np.testing.assert_allclose(read_libsvm(tmp_path / "a").items, np.vstack([rows, rows * (np.arange(6) < 3)]))
    table = np.column_stack([np.arange(1, 10), luck.uniform(1, 99, (9, 5 + seed))])
    np.savetxt(tmp_path / "gt.txt", table, delimiter=",")
    boxes = [own[0][1] for own in read_mot(tmp_path / "gt.txt").values()]
    np.testing.assert_allclose(boxes, np.hstack([table[:, 2:4], table[:, 2:4] + table[:, 4:6]]) - 1)


def test_own_parts_are_honoured_in_an_unpacked_archive(photos, tmp_path):
    root, accented = tmp_path / "download" / "set", "café"
    for part, name in (("Training Set", accented), ("test_set", unicodedata.normalize("NFD", accented.upper()))):
        shutil.copytree(photos / "across", root / part / name / "2019" / "May")
        shutil.copytree(photos / "down <b>", root / part / "down")
    for clutter in (root / "unsorted", root.parent / "__MACOSX" / "set"):
        shutil.copytree(photos / "across", clutter)
    dataset = read_folder(root.parent)
    assert (dataset.classes, dataset.labels.bincount().tolist()) == ([accented, "down"], [20, 20])
    assert dataset.test.tolist() == ["test_set" in path.parts for path in dataset.items]
    assert "Skipped 10 images" in dataset.summary()[1]


def test_copies_in_any_form_stay_on_one_side(tmp_path):
    for number, scene in enumerate(make_sample("scenes").train):
        picture = to_pil(scene.source).resize((500, 500))
        for folder, copy, suffix in (("train", picture, "png"), ("test", picture.resize((300, 300)), "jpg"))[
            : 1 + (number < 6)
        ]:
            (tmp_path / folder / "a").mkdir(parents=True, exist_ok=True)
            copy.save(tmp_path / folder / "a" / f"{folder}{number}.{suffix}")
            (tmp_path / folder / "a" / f"{folder}{number}.txt").write_text("0 .5 .5 .2 .2")
    assert sorted(examined(read_folder(tmp_path)).groups.bincount().tolist()) == [1] * 34 + [2] * 6
    assert {int(scene.source.stem[5:]) for scene in DetectorTask(read_yolo(tmp_path), 0).seen} == set(range(6, 40))


def test_very_unequal_classes_and_one_with_fewer_images_than_folds(tmp_path):
    sample, counts = make_sample("objects"), {"dotted": 24, "striped": 3, "blotched": 1}
    for name, count in counts.items():
        (tmp_path / name).mkdir()
        for number, image in enumerate(sample.select([name]).items[:count]):
            to_pil(image).save(tmp_path / name / f"{number}.png")
    run = visrec_torch.train("classify", "folder", tmp_path, output_dir=tmp_path / ".run")
    assert run.metrics["class_error/dotted"] < 0.1
    assert run.metrics["class_error/striped"] < 0.5
    assert [own.label for own in visrec_torch.predict(run.model, tmp_path / "blotched")] == ["blotched"]


PAST_THE_LIMITS = """
import sys
from visrec_torch import InputError, read_image
from visrec_torch.data.formats.coco import read_coco
from visrec_torch.data.formats.voc import read_voc
from visrec_torch.data.formats.yolo import read_yolo
readers = {"huge.png": read_image, "voc": read_voc, "coco": read_coco, "yolo": read_yolo, "laughs": read_voc}
for name, read in readers.items():
    try:
        read(f"{sys.argv[1]}/{name}")
    except InputError as error:
        print(error)
"""


def test_input_past_a_limit_is_refused_within_a_cap_on_memory_and_time(tmp_path):
    Image.new("1", (20_000, 20_000)).save(tmp_path / "huge.png")
    for name, suffix in (("voc", "xml"), ("coco", "json"), ("yolo", "txt"), ("laughs", "xml")):
        (tmp_path / name).mkdir()
        PHOTO.save(tmp_path / name / "a.png")
        with (tmp_path / name / f"a.{suffix}").open("w") as file:
            entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
            file.write(f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><a>&e10;</a>')
            file.truncate(None if name == "laughs" else 2**32)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**29, 3 * 2**29))

    command = [sys.executable, "-c", PAST_THE_LIMITS, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=60)
    assert ["limit" in line for line in done.stdout.splitlines()] == [True] * 5, done.stderr
