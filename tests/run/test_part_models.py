import json

import pytest
import torch
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.dpm.context import fit_context
from visrec_torch.detection.dpm.pyramid_cache import PyramidCache
from visrec_torch.tasks.dpm import DPMTask

SCENE = make_sample("scenes", draw=1).test[1]


def test_stages_resume_to_the_same_detector(sample_run, tmp_path, stopped):
    expected, rounds = sample_run("dpm"), stopped("dpm", DPMTask)
    resumed = visrec_torch.train("dpm", output_dir=tmp_path)
    assert rounds == [0, 1, 2, 2, 3, 4, 5, 6, 7]
    torch.testing.assert_close(resumed.model.state_dict(), expected.model.state_dict(), atol=1e-4, rtol=0)
    for title in ("Filters: person", "deformation 1", "Precision and recall", "Detections and their parts"):
        assert title in resumed.report.read_text()


def test_views_gain_on_tilted_images(sample_run):
    run = sample_run("dpm_viewpoint")
    assert run.metrics["ap/tilted"] > run.metrics["ap_plain/tilted"] + 0.1
    assert run.metrics["ap"] > run.metrics["ap_plain"] - 0.05
    assert run.model.viewpoints
    assert not visrec_torch.load(run.output_dir, viewpoints=False).viewpoints


def test_cached_features_are_read_back_unchanged(monkeypatch):
    detector = visrec_torch.load("car")
    fresh, stored = PyramidCache(detector, -1, None)[SCENE], PyramidCache(detector, -1, b"")
    stored[SCENE]
    monkeypatch.setattr(Scene, "load", None)
    assert torch.equal(stored[SCENE].cells, fresh.cells)


def test_parts_are_given_and_drawn(sample_run, tmp_path):
    to_pil(SCENE.source).save(tmp_path / "a.png")
    words = ["predict", str(sample_run("dpm").output_dir), str(tmp_path / "a.png"), "--json"]
    assert "parts" not in json.loads(CliRunner().invoke(app, words).stdout)[0]
    row = json.loads(CliRunner().invoke(app, [*words, "--parts", "--draw", str(tmp_path)]).stdout)[0]
    parts, box = torch.tensor(row["parts"][0]), SCENE.boxes[0]
    centres = (parts[:, :2] + parts[:, 2:]) / 2
    assert parts.shape == (8, 4)
    assert ((centres > box[:2] - 8) & (centres < box[2:] + 8)).all()
    drawn = visrec_torch.read_image(tmp_path / "a.jpg").int()
    assert (drawn - SCENE.source)[2].max() > 100


def test_context_favours_a_class_beside_its_companion():
    detector = visrec_torch.detection.PartDetector.joined([visrec_torch.load(name) for name in ("bicycle", "person")])
    scenes, found, box = [], [], [0.0, 0, 50, 50]
    for number in range(80):  # a bicycle is real only where a person is seen, whatever its own score
        scenes.append(Scene.of(SCENE.source, [("bicycle", box, False)] * (number % 2)))
        scores = torch.tensor([0.1 * torch.randn(()), 1.0 if number % 2 else -1.2])
        found.append({"boxes": torch.tensor([box] * 2), "scores": scores, "labels": torch.arange(2)})
    presences = (2 * torch.stack([own["scores"] for own in found])).sigmoid()
    detector.context = fit_context(detector.classes, scenes, found, presences, "voc")
    assert detector.context.sign().tolist() == [[0, 1], [0, 0]]
    rescored = detector([SCENE.source])[0]
    plain = visrec_torch.load("bicycle")([SCENE.source])[0]["scores"]
    gains = rescored["scores"][rescored["labels"] == 0] - plain
    best = visrec_torch.load("person")([SCENE.source])[0]["scores"][0]
    assert gains.tolist() == pytest.approx(
        [float(detector.context[0, 1] * (2 * best).sigmoid())] * len(plain), abs=1e-4
    )


def test_a_pretrained_model_is_evaluated_by_name(tmp_path):
    words = ["evaluate", "checkpoint=person", "data=sample", "sample=scenes", f"output_dir={tmp_path}"]
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["ap"] > 0.2
