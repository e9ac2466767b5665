"""`experiment=detect_pretrained`, on a tiny network with random weights."""

import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torchvision.ops import box_iou
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError, features
from visrec_torch._utils.model_names import find_model
from visrec_torch.cli import app
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection.pretrained.config import PretrainedConfig
from visrec_torch.features.resizing import resize
from visrec_torch.metrics import AveragePrecision
from visrec_torch.storage.model_file import save_head
from visrec_torch.tasks.detectors.evaluation import Evaluation
from visrec_torch.tasks.detectors.validation import shrunk_thresholds
from visrec_torch.tasks.pretrained import PretrainedTask

QUICK = {"backbone": "test_vit", "cells": 64, "steps": 16, "width": 8}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def seeded_weights(network):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            network.load_state_dict(features.NetworkMap(network.name).state_dict())

    monkeypatch.setattr(features.NetworkMap, "fetch_weights", seeded_weights)


def squares(count, size, sides):
    """Scenes of noise, with a red or a blue square of each of these sides in a column of its own."""
    scenes = []
    for _ in range(count):
        image, objects, left = torch.randint(90, 160, (3, *size), dtype=torch.uint8), [], 0
        for side in sides:
            x, y, label = (int(torch.randint(end, ())) for end in (14, size[0] - side, 2))
            image[:, y : y + side, left + x : left + x + side] = (
                255 * torch.tensor([1 - label, 0, label])[:, None, None]
            )
            objects.append((["red", "blue"][label], [left + x, y, left + x + side, y + side], False))
            left += side + 24
        scenes.append(Scene.of(image, objects))
    return scenes


def trained(scenes, tmp_path, device="cpu", **settings):
    task = PretrainedTask(PretrainedConfig(**settings), SceneSet("squares", scenes[6:], scenes[:6]), 0)
    task.run(tmp_path / "checkpoint.ckpt", str(device), logger=False)
    return task.result


@pytest.mark.parametrize("kind", ["transformer", "convolutions", "texture"])
def test_it_learns_tight_boxes_on_any_feature_map(kind, device, tmp_path):
    maps = {
        "transformer": features.NetworkMap("test_vit"),
        "convolutions": features.NetworkMap("test_efficientnet"),
        "texture": features.TexturedHOG(),
    }
    scenes = squares(46, (72, 128), [30, 44])
    result = trained(scenes, tmp_path, device, features=maps[kind], cells=100, steps=130, width=16)
    assert result.metrics["ap"] > 0.9
    images = [resize(scene.source[None], 216, 384)[0] for scene in scenes[:6]]
    answers = zip(visrec_torch.predict(result.model, images), scenes, strict=False)
    fits = torch.cat(
        [box_iou(3 * scene.boxes, torch.tensor(found.boxes).view(-1, 4)).amax(1) for found, scene in answers]
    )
    assert fits.median() > 0.75


def test_tiny_and_large_objects_are_found_at_two_levels(tmp_path):
    scenes = squares(26, (200, 400), [10, 10, 10, 180])
    result = trained(scenes, tmp_path, features=features.TexturedHOG(), steps=160, width=16)
    assert result.model.levels == [1600, 400]
    assert result.metrics["ap"] > 0.85


def test_the_cached_maps_give_the_figure_that_the_saved_model_gives(sample_run, tmp_path):
    run, words = sample_run("detect_pretrained"), ["data=sample", "data.kind=scenes", "data.draw=0"]
    result = CliRunner().invoke(app, ["evaluate", f"checkpoint={run.output_dir}", f"output_dir={tmp_path}", *words])
    assert result.exit_code == 0, result.output
    assert 0.1 < json.loads((tmp_path / "metrics.json").read_text())["ap"] == pytest.approx(run.metrics["ap"], abs=0.01)


def test_the_network_runs_once_for_an_image_whatever_the_settings_and_the_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("VISREC_CACHE", str(tmp_path))
    scenes, seen, real = squares(20, (72, 128), [30, 44]), [], features.NetworkMap.forward
    monkeypatch.setattr(
        features.NetworkMap, "forward", lambda self, x: (seen.extend(filter(torch.any, x)), real(self, x))[1]
    )
    heads = []
    for number, (some, megabytes) in enumerate([(scenes[:18], 9), (scenes, 9), (scenes, 0.05)]):
        (tmp_path / str(number)).mkdir()
        heads.append(trained(some, tmp_path / str(number), **QUICK, megabytes=megabytes).model.head.state_dict())
        assert len(seen) == len(some)
    torch.testing.assert_close(heads[1], heads[2], atol=0, rtol=0)


def test_it_trains_where_the_cache_cannot_be_written(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VISREC_CACHE", str(tmp_path / "file"))
    assert "ap" in trained(squares(16, (72, 128), [30]), tmp_path, **QUICK).metrics
    assert "takes no feature maps" in capsys.readouterr().err


def test_maps_that_would_fill_the_disk_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=15 * 64 * 192 * 2))
    with pytest.raises(InputError, match="whose disk has less"):
        trained(squares(16, (72, 128), [30]), tmp_path, **QUICK)


@pytest.mark.parametrize("stop", [1, 3, 4])
def test_a_stopped_run_resumes_to_the_same_detector(stop, tmp_path, monkeypatch):
    monkeypatch.setattr("visrec_torch.tasks.pretrained._ROUND_STEPS", 6)
    scenes, real = squares(16, (72, 128), [30]), PretrainedTask.run_round
    (tmp_path / "whole").mkdir()
    whole = trained(scenes, tmp_path / "whole", **QUICK).model
    monkeypatch.setattr(
        PretrainedTask, "run_round", lambda task, number: real(task, number) if number < stop else 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        trained(scenes, tmp_path, **QUICK)
    monkeypatch.setattr(
        PretrainedTask, "run_round", lambda task, number: real(task, number) if number >= stop else 1 / 0
    )
    torch.testing.assert_close(
        trained(scenes, tmp_path, **QUICK).model.state_dict(), whole.state_dict(), atol=0, rtol=0
    )
    assert (tmp_path / "checkpoint.ckpt").stat().st_size < 4 * sum(map(torch.numel, whole.features.parameters()))


def test_a_lower_min_height_adds_finer_levels(sample_run):
    folder, scene = sample_run("detect_pretrained").output_dir, make_sample("scenes", draw=1).test[1]
    usual, height = visrec_torch.load(folder), float(scene.boxes[0, 3] - scene.boxes[0, 1])
    assert usual.levels_for(176, 176, 0) == usual.levels
    assert usual.levels_for(704, 704, usual.least_cells * 11) == [4096, 1024, 200]
    found = visrec_torch.load(folder, min_height=height / 2, max_height=height / 1.5)([scene.source])[0]["boxes"]
    assert ((found[:, 3] - found[:, 1]) < height / 1.4).all()
    with pytest.raises(InputError, match="Raise min_height"):
        visrec_torch.predict(visrec_torch.load(folder, min_height=2), scene.source)


@pytest.mark.parametrize("shape", [(3, 1, 1), (1, 40, 30), (3, 2, 3000), (3, 900, 5)])
def test_any_size_of_image_gives_boxes_within_it(shape, sample_run):
    model = visrec_torch.load(sample_run("detect_pretrained").output_dir)
    model.floor = -9.0
    boxes = model([torch.randint(256, shape, dtype=torch.uint8)])[0]["boxes"]
    assert len(boxes)
    assert ((boxes >= 0) & (boxes <= torch.tensor([shape[2], shape[1]] * 2) + 1e-3)).all()


def test_many_small_images_give_what_each_does_alone(sample_run):
    model = sample_run("detect_pretrained").model
    images = resize(torch.stack([scene.source for scene in make_sample("scenes").test]), 64, 64)
    alone = [model(image[None])[0] for image in images]
    assert len(alone[-1]["boxes"])
    torch.testing.assert_close(model(images), alone, atol=1e-3, rtol=1e-3)


def test_it_fills_an_index(sample_run, tmp_path):
    folder, image = sample_run("detect_pretrained").output_dir, make_sample("scenes").train[1].source
    to_pil(image).save(tmp_path / "a.png")
    index = ["--index", str(tmp_path / "index")]
    assert CliRunner().invoke(app, ["index", str(tmp_path), "--model", str(folder), *index]).exit_code == 0
    (hit,) = json.loads(CliRunner().invoke(app, ["search", "person", "--json", *index]).stdout)
    assert hit["score"] == pytest.approx(visrec_torch.predict(folder, image)[0].scores[0])


def test_cut_outs_and_specks_are_refused_before_any_work():
    scenes = squares(16, (72, 128), [30])
    with pytest.raises(InputError, match="hog_detector"):
        PretrainedTask(PretrainedConfig(), SceneSet("set", [replace(scenes[0], crop=True), *scenes[1:]]), 0)
    for scene in scenes:
        scene.size = 7200, 12800
    with pytest.raises(InputError, match="too small for their images"):
        PretrainedTask(PretrainedConfig(), SceneSet("set", scenes), 0)


def test_a_rare_class_takes_nearly_the_common_threshold(sample_run):
    def metric(hits, misses):
        result, box = AveragePrecision(), torch.tensor([[0.0, 0, 1, 1]])
        for score, truths in [(score, box) for score in hits] + [(score, box[:0]) for score in misses]:
            result.update({"boxes": box, "scores": torch.tensor([score])}, {"boxes": truths})
        return result

    detector = visrec_torch.load(sample_run("detect_pretrained").output_dir)
    detector.classes, detector.thresholds = ["common", "rare", "absent"], torch.zeros(3)
    validation = Evaluation(precision={"common": metric([0.4] * 50, [0.2] * 50), "rare": metric([2.0], [1.0])})
    assert shrunk_thresholds(detector, validation).tolist() == pytest.approx([0.3, 0.3 + 1.2 / 31, 0.3])


def test_a_shipped_head_gets_its_network_from_the_hub_and_checks_it(sample_run, tmp_path, monkeypatch):
    model, image = sample_run("detect_pretrained").model, make_sample("scenes").test[1].source
    (tmp_path / "weights").mkdir()
    save_head(model, tmp_path / "weights" / "voc.safetensors")
    monkeypatch.setattr("visrec_torch._utils.model_names._WEIGHTS", tmp_path / "weights")
    assert not any(name.startswith("features") for name in load_file(find_model("voc")))
    monkeypatch.setattr(
        features.NetworkMap, "fetch_weights", lambda self: self.load_state_dict(model.features.state_dict())
    )
    torch.testing.assert_close(visrec_torch.load("voc")([image]), model([image]))
    with pytest.raises(InputError, match="Cannot load"):  # a file from elsewhere starts no download
        visrec_torch.load(shutil.copy(find_model("voc"), tmp_path))
    monkeypatch.setattr(features.NetworkMap, "fetch_weights", lambda self: None)
    with pytest.raises(InputError, match="checksum"):
        visrec_torch.load("voc")


def test_voc_fits_its_network_and_has_twenty_classes(monkeypatch):
    with safe_open(find_model("voc"), "pt") as file:
        assert file.metadata()["network"] == "vit_small_patch14_dinov2.lvd142m"
    monkeypatch.setattr("visrec_torch.storage.model_file._check_content", lambda *_: None)  # its weights are random
    model = visrec_torch.load("voc")
    assert (len(model.classes), {"dog", "bus", "chair"} <= set(model.classes)) == (20, True)
    assert model.head(model.features(torch.zeros(1, 3, 28, 42, dtype=torch.uint8)))[0].shape == (1, 6, 20)
