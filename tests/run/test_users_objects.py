"""Objects, classes and photos unlike those that the defaults were first tuned to."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torchvision.ops import box_iou
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError
from visrec_torch.classifiers import Examples, SVMLearner
from visrec_torch.cli import app
from visrec_torch.data.samples import make_sample
from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.features.resizing import resize
from visrec_torch.tasks.detectors.validation import carry_thresholds

ARROW = np.array([(0, 0.5), (0.5, 0), (0.5, 0.35), (1, 0.35), (1, 0.65), (0.5, 0.65), (0.5, 1)])
QUICK = {"rounds": 1, "texture": False, "cells": 30}


def scene_of(rng, marked, zoom=1):
    """Shapes named "left", "right" and "ring" on noise. Any other name marks nothing but the noise."""
    picture = Image.fromarray(rng.integers(90, 160, (32, 48, 3), np.uint8)).resize((144 * zoom, 96 * zoom))
    draw, objects = ImageDraw.Draw(picture), []
    for name, x, y, side in marked:
        box = [zoom * edge for edge in (x, y, x + side, y + side)]
        if name == "ring":
            draw.ellipse(box, outline="white", width=zoom * side // 10)
        elif name in ("left", "right"):
            corners = (ARROW if name == "left" else 1 - ARROW) * side * zoom + box[:2]
            draw.polygon(list(map(tuple, corners)), "white")
        objects.append((name, box, False))
    return Scene.of(torch.tensor(np.array(picture)).permute(2, 0, 1), objects)


def side_by_side(rng, names):
    places = zip(rng.permutation(names), (rng.integers(2, 18), rng.integers(74, 90)), strict=False)
    return [(str(name), int(x), int(rng.integers(2, 40)), int(rng.integers(44, 52))) for name, x in places]


@pytest.fixture
def train_on(tmp_path, monkeypatch):
    def train(marks, experiment="hog_detector", model=QUICK, zoom=1):
        rng = np.random.default_rng(0)
        scenes = [scene_of(rng, marks(rng), zoom) for _ in range(36)]
        monkeypatch.setattr(
            "visrec_torch.run.jobs.read_dataset", lambda _: SceneSet("shapes", scenes[:30], scenes[30:])
        )
        return visrec_torch.train(experiment, output_dir=tmp_path, model=model), scenes[30:]

    return train


@pytest.mark.parametrize(
    ("experiment", "model"),
    [("hog_detector", QUICK), ("dpm", {"root_rounds": 1, "part_rounds": 1, "parts": 2, "levels": 3})],
)
def test_a_left_arrow_is_no_right_arrow(experiment, model, train_on):
    run, tested = train_on(lambda rng: side_by_side(rng, ["left", "right"]), experiment, model)
    assert run.metrics["ap"] > 0.95
    for scene, result in zip(tested, visrec_torch.predict(run.model, [s.source for s in tested]), strict=True):
        on_left = box_iou(torch.tensor(result.boxes), scene.only({"left"}).boxes)[:, 0] > 0.5
        assert {label for label, hit in zip(result.labels, on_left, strict=True) if hit} == {"left"}


def test_an_object_in_front_of_a_larger_one_stays(train_on):
    def nested(rng):
        x = int(rng.integers(2, 50))
        return [("ring", x, 3, 90), ("ring", x + int(rng.integers(20, 30)), int(rng.integers(24, 34)), 40)]

    run, _ = train_on(nested)
    assert (run.model.overlap_measure, run.metrics["ap"] > 0.9) == ("union", True)


def test_what_was_not_learnt_is_named(train_on, capsys):
    run, _ = train_on(
        lambda rng: [side_by_side(rng, ["ring"])[0], ("air", int(rng.integers(72, 118)), int(rng.integers(70)), 24)]
    )
    assert "Not learnt, and hardly ever found in the validation images: air." in capsys.readouterr().out
    assert run.model.overlap_measure == "smaller"


def test_a_run_that_learnt_nothing_fails(train_on, tmp_path):
    for _ in range(2):  # and its stored result does too
        with pytest.raises(InputError, match="Nothing was learnt"):
            train_on(lambda rng: [("air", int(rng.integers(118)), int(rng.integers(70)), 24)])
    assert "Nothing was learnt" in (tmp_path / "report.html").read_text()


def test_a_detector_trained_on_large_photos_keeps_the_share_of_the_frame(train_on):
    run, (scene, *_) = train_on(lambda rng: side_by_side(rng, ["ring"]), zoom=7)
    for zoom in (0.25, 1, 2):
        image = resize(scene.source[None], round(672 * zoom), round(1008 * zoom))
        (result,) = visrec_torch.predict(run.output_dir, image)
        assert box_iou(torch.tensor(result.boxes[:1]), zoom * scene.boxes) > 0.7


@pytest.mark.parametrize("name", ["hog_detector", "dpm", "car"])
def test_a_larger_photo_is_searched_as_one_of_800_pixels(name, sample_run, in_either_form):
    source = name if name == "car" else sample_run(name).output_dir
    large = resize(make_sample("scenes").test[1].source[None], 400, 400).tile(4)
    model = in_either_form(visrec_torch.load(source))
    found, expected = model(large)[0], model(resize(large, 200, 800))[0]
    assert len(expected["boxes"])
    torch.testing.assert_close(found, expected | {"boxes": 2 * expected["boxes"]})


@pytest.mark.parametrize("options", [{"min_height": 90}, {"longest": 0}, {"max_height": 170}])
def test_the_users_sizes_override_the_rule(options, sample_run):
    scene, photo = make_sample("scenes").test[1], torch.full((3, 176, 3200), 128, dtype=torch.uint8)
    photo[:, :, :176] = scene.source
    (found,) = visrec_torch.load(sample_run("hog_detector").output_dir, **options)([photo])
    assert box_iou(found["boxes"][:1], scene.boxes) > 0.5


def test_a_low_max_height_searches_small_objects():
    image = resize(make_sample("scenes").test[1].source[None], 50, 50)
    boxes = visrec_torch.load("person", max_height=40)(image)[0]["boxes"]
    assert 19 < (boxes[:, 3] - boxes[:, 1]).max() <= 42
    with pytest.raises(InputError, match="max_height must be at least"):
        visrec_torch.load("person", max_height=2)


def test_a_rare_class_keeps_its_candidates_beside_a_common_one(train_on):
    run, (scene, *_) = train_on(lambda rng: side_by_side(rng, ["left", "ring"]))
    model, image = run.model, scene.source.tile(1, 3, 3)
    model.set_heights(16, None)
    before = model([image])[0]
    model.scorer.templates[0].bias += 100
    after = model([image])[0]
    torch.testing.assert_close(after["scores"][after["labels"] == 1], before["scores"][before["labels"] == 1])
    assert (after["labels"] == 1).sum() >= 9


def test_thresholds_follow_the_scores_of_a_refit():
    scores = torch.linspace(1, -1, 100)
    carried = carry_thresholds(torch.tensor([0.5, -0.2]), [scores, scores[:0]], [scores - 0.3, scores])
    torch.testing.assert_close(carried, torch.tensor([0.2, -0.2]))


def test_the_combiner_is_judged_on_other_scenes_than_fit_it():
    from visrec_torch.detection.rigid.config import ComponentsConfig
    from visrec_torch.tasks.rigid import RigidTask

    teaching, judging = RigidTask(ComponentsConfig(C=1), make_sample("scenes"), 0)._split_validation()
    assert teaching and judging and not {s.digest for s in teaching} & {s.digest for s in judging}  # noqa: PT018


def clusters(counts, width, apart):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return torch.randn(len(labels), width) + apart * torch.eye(len(counts), width)[labels], labels


def test_a_rare_class_is_answered_although_its_examples_are_separable(device):
    (x, labels), (new, truth) = clusters([300, 15], 400, 2), clusters([300, 300], 400, 2)
    recalls = {}
    for balanced in (False, True):
        fitted = SVMLearner("linear", balanced=balanced).fit(Examples.of(x.to(device), labels.to(device)))
        recalls[balanced] = (fitted.module(new.to(device)).argmax(1).cpu() == truth).view(2, -1).float().mean(1)
    assert recalls[False][1] < 0.2 < 0.55 < recalls[True].min()
    assert fitted.validation == pytest.approx(float(recalls[True].mean()), abs=0.15)


def test_a_table_of_long_float16_rows_gives_the_same_svm(device):
    x, labels = clusters([30, 30, 30], 2048, 4)
    x, labels = (x + 50).half().to(device), labels.to(device)
    rows = torch.arange(90, device=device) % 5 > 0
    shared = SVMLearner("linear", C=0.01).fit(Examples.of(x, labels)[rows]).module
    copied = SVMLearner("linear", C=0.01).fit(Examples.of(x[rows].float()[:, :2047], labels[rows])).module
    torch.testing.assert_close(
        shared.machines(x.float()), copied.machines(x.float()[:, :2047]).float(), atol=0.02, rtol=0
    )


def test_an_automatic_kernel_keeps_to_its_megabytes(device):
    x = torch.randn(2500, 4, device=device)
    examples = Examples.of(x, ((x[:, 0] * x[:, 1] + torch.randn_like(x[:, 0])) > 0).long())
    whole, reduced, linear = (
        SVMLearner("auto", C=1, gamma=0.5, folds=2, megabytes=size / 2**16).fit(examples).module
        for size in (2500, 1000, 999)
    )
    assert len(whole.machines.vectors) > 1.5 * len(reduced.machines.vectors) == 1500
    assert (whole(x) - reduced(x)).abs().mean() < 0.03  # of a margin of 1
    assert linear.machines.weights.shape == (1, 4)


def evaluate(*words):
    result = CliRunner().invoke(app, ["evaluate", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def test_training_photos_are_recognised_after_a_move_and_another_save(photos, tmp_path):
    run = visrec_torch.train("classify", "folder", photos, output_dir=tmp_path / "run", model={"folds": 2})
    assert "Balanced accuracy" in run.report.read_text()
    moved, rng = (
        shutil.copy(run.output_dir / "model.safetensors", tmp_path / "moved.safetensors"),
        np.random.default_rng(1),
    )
    for number, path in enumerate(sorted(photos.rglob("*.png"))):
        picture = Image.open(path) if number % 4 else Image.fromarray(rng.integers(0, 255, (40, 36), np.uint8))
        picture.save(path.with_suffix(".jpg"), quality=95)
        path.unlink()
    said = evaluate(f"checkpoint={moved}", "data=folder", f"data.root={photos}", f"output_dir={tmp_path}/test")
    assert "15 of these 20 examples trained the model" in said


def test_robust_pca_is_evaluated_on_the_test_frames_at_its_own_occlusion(tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(24):  # the later half shows another scene
        grey = np.random.default_rng(number // 12).integers(0, 255, (16, 16), np.uint8)
        Image.fromarray(grey).save(tmp_path / "frames" / f"{number}.png")
    options = {"model": {"size": 16, "occlusion": 0.05}, "data.train_frames": [1, 12]}
    run = visrec_torch.train("robust_pca", "video", tmp_path / "frames", output_dir=tmp_path / "run", **options)
    moved, errors = shutil.copy(run.output_dir / "model.safetensors", tmp_path / "moved.safetensors"), []
    for span in ("[1,12]", "[13,24]"):
        folder = tmp_path / f"from {span[1:3]}"
        data = ["data=video", f"data.root={tmp_path}/frames", f"data.test_frames={span}"]
        evaluate(f"checkpoint={moved}", *data, f"output_dir={folder}")
        assert "covers 5%" in (folder / "report.html").read_text()
        errors.append(json.loads((folder / "metrics.json").read_text())["error"])
    assert errors[0] < 10 < 50 < errors[1]
