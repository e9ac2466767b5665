import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError
from visrec_torch.cli import app
from visrec_torch.data import likeness
from visrec_torch.data.formats.yolo import read_yolo
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.video import read_frames
from visrec_torch.tasks.detectors.task import DetectorTask

PHOTOS = [to_pil(scene.source) for scene in make_sample("scenes").train]


def reframed(photo, rng, share=0.06, degrees=2):
    x, y = rng.uniform(0, share, 2) * photo.width
    side = (1 - share) * photo.width
    return photo.rotate(rng.uniform(-degrees, degrees), Image.Resampling.BILINEAR).crop((x, y, x + side, y + side))


def relatives(kind, number, rng):
    """One photo's family, by the files' names."""
    photo = PHOTOS[number]
    if kind == "burst":
        return {f"{rng.integers(2**40)}.jpg": reframed(photo, rng) for _ in range(12)}
    if kind == "flipped":
        forms = photo, ImageOps.mirror(photo), photo.transpose(Image.Transpose.ROTATE_90).resize((120, 100))
        return {
            f"{rng.integers(2**40)}.jpg": ImageEnhance.Brightness(form).enhance(by)
            for form in forms
            for by in (0.7, 1.3)
        }
    name = f"{number}_jpg.rf.{{:032x}}.jpg" if kind == "roboflow" else f"subject {number}/{{}}.jpg"
    return {name.format(rng.integers(2**60)): reframed(photo, rng, 0.3, 30) for _ in range(6)}


def write_families(folder, kind, count):
    """Labels that have nothing to do with the photos. Gives each file's family."""
    rng, family_of = np.random.default_rng(0), {}
    for number in range(count):
        for name, picture in relatives(kind, number, rng).items():
            path = folder / "ab"[number % 2] / name
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)
            family_of[str(path)] = number
    return family_of


@pytest.mark.parametrize(
    ("kind", "count", "most"), [("burst", 20, 0.8), ("flipped", 24, 0.8), ("roboflow", 24, 0.8), ("subjects", 8, 0.9)]
)
def test_relatives_share_a_group_and_so_random_labels_cannot_be_learnt(kind, count, most, tmp_path):
    family_of = write_families(tmp_path / "set", kind, count)
    subject = {"data.subject": "^([^/]+)/"} if kind == "subjects" else {}
    items = visrec_torch.check("folder", tmp_path / "set", **subject)["items"]
    assert (
        len({(item["group"], family_of[item["path"]]) for item in items})
        == len({item["group"] for item in items})
        == count
    )
    assert (
        visrec_torch.train("classify", "folder", tmp_path / "set", output_dir=tmp_path / "run", **subject).metrics[
            "accuracy"
        ]
        <= most
    )


def test_the_face_experiments_guess_subjects_only_where_the_names_tell(write):
    names = [f"a/{who}/{n}.jpg" for who in "pqrs" for n in (1, 2)] + [f"b/IMG_000{n}.jpg" for n in range(3)]
    items = visrec_torch.check("folder", write(dict.fromkeys(names)), experiment="gender_svm")["items"]
    assert [item["group"] for item in items] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 6]


def test_a_subject_that_matches_nothing_is_refused(photos):
    with pytest.raises(InputError, match=r"matches no image.*a0\.png"):
        visrec_torch.check("folder", photos, **{"data.subject": "^([^/]+)/"})


@pytest.mark.parametrize("kind", ["burst", "subjects"])
def test_a_detectors_splits_keep_families_whole(kind, tmp_path):
    family_of = write_families(tmp_path, kind, 15)
    for path in family_of:
        Path(path).with_suffix(".txt").write_text("0 .5 .5 .3 .5")
    task = DetectorTask(read_yolo(tmp_path, r"subject \d+" if kind == "subjects" else None), 0)
    sides = [{family_of[str(scene.source)] for scene in side} for side in (task.fitting, task.validation, task.test)]
    assert sum(map(len, sides)) == 15
    assert all(sides)


def test_check_counts_the_training_images_with_a_relative_in_the_test_part(tmp_path):
    write_families(tmp_path / "train", "flipped", 8)
    for number in (0, 9):
        (tmp_path / "test" / "ab"[number % 2]).mkdir(parents=True)
        ImageOps.flip(PHOTOS[number]).save(tmp_path / "test" / "ab"[number % 2] / "1.png")
    result = CliRunner().invoke(app, ["check", "data=folder", f"data.root={tmp_path}"])
    assert "leaves out 6 images" in result.stdout


def test_the_views_of_a_turntable_and_the_frames_of_a_camera_do_not_collapse(real_data, tmp_path):
    for path in (real_data / "coil-100").glob("obj4[0-9]__*"):
        (tmp_path / "coil" / path.name[:5]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "coil" / path.name[:5] / path.name).symlink_to(path)
    (tmp_path / "frames" / "a").mkdir(parents=True)
    for frame, image in read_frames(real_data / "pets2009-s2l1" / "vtest.avi", count=120):
        to_pil(image).save(tmp_path / "frames" / "a" / f"{frame.number}.jpg")
    for name in ("coil", "frames"):
        sizes = Counter(item["group"] for item in visrec_torch.check("folder", tmp_path / name)["items"])
        assert len(sizes) > 0.8 * sizes.total()


def test_views_of_round_objects_are_not_copies(real_data):
    assert len({item["group"] for item in visrec_torch.check("folder", real_data / "eth80-cropped256")["items"]}) == 400


def test_the_trees_find_the_neighbours_that_comparing_all_does(monkeypatch):
    thumbnails = torch.nn.functional.interpolate(255 * torch.rand(1500, 1, 9, 9), 34, mode="bicubic")[:, 0]
    sketches = likeness.sketch(torch.cat([thumbnails[:, :32, :32], thumbnails[:, 1:33, :32].flip(2)]))
    exact = likeness.nearest(sketches, 4)[1][:, 0]
    assert torch.equal(exact, torch.arange(3000).roll(1500))
    monkeypatch.setattr(likeness, "_EXACT_UP_TO", 0)
    monkeypatch.setattr(likeness, "_LEAF", 100)
    assert (likeness.nearest(sketches, 4)[1][:, 0] == exact).float().mean() > 0.97


def test_the_command_prints_what_the_function_gives_and_draws_the_boxes(write, tmp_path):
    root = (
        write({"a, b/1.jpg": None, "a, b/1.txt": "0 .5 .5 .4 .5", "a, b/2.jpg": "no image", "a, b/2.txt": ""}) / "a, b"
    )
    words = ["check", "data=yolo", f"data.root={root}"]
    found = json.loads(CliRunner().invoke(app, [*words, "--json", f"--draw={tmp_path}/drawn"]).stdout)
    assert found == visrec_torch.check(data="yolo", root=root)
    assert found["items"] == [
        {"path": str(root / "1.jpg"), "part": None, "group": 0, "boxes": [[30, 20, 70, 60]], "labels": ["0"]}
    ]
    red, green, _ = visrec_torch.read_image(tmp_path / "drawn" / "1.jpg").float()
    assert (green - red)[25:55, 30].min() > 40 > (green - red)[25:55, 50].max()
    assert f"{root / '2.jpg'}: cannot be read" in CliRunner().invoke(app, words).stdout
