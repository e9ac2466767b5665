import json
from dataclasses import replace

import pytest
import torch
from hydra.utils import instantiate
from torchvision.ops import box_iou
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.scenes import Scene
from visrec_torch.data.video import read_frames, write_video
from visrec_torch.detection.base import BaseDetector
from visrec_torch.detection.rigid.config import ComponentsConfig
from visrec_torch.metrics import AveragePrecision
from visrec_torch.run.composing import compose_settings
from visrec_torch.tasks.detectors.evaluation import Evaluation
from visrec_torch.tasks.registry import task_named
from visrec_torch.tasks.rigid import RigidTask

NEW = [scene for scene in make_sample("scenes", draw=1).test if scene.names]


def found_share(model, pairs):
    results = model([image for image, _ in pairs])
    hits = [
        len(r["boxes"]) and box_iou(r["boxes"][:1], box).item() > 0.5
        for r, (_, box) in zip(results, pairs, strict=True)
    ]
    return sum(hits) / len(hits)


@pytest.mark.parametrize("experiment", ["hog_detector", "haar_components", "dpm"])
def test_finds_new_objects_anywhere_and_at_any_size(experiment, sample_run):
    model = sample_run(experiment).model
    assert sample_run(experiment).metrics["ap"] > 0.6
    assert found_share(model, [(scene.source, scene.boxes) for scene in NEW]) > 0.6
    doubled = [(scene.source.repeat_interleave(2, 1).repeat_interleave(2, 2), 2 * scene.boxes) for scene in NEW[:6]]
    assert found_share(model, doubled) >= 0.5
    corners = [scene.boxes[0, :2].long() for scene in NEW]
    cut = [(s.source[:, y:, x:], s.boxes - torch.tensor([x, y, x, y])) for s, (x, y) in zip(NEW, corners, strict=True)]
    assert found_share(model, cut) > 0.6
    assert [tuple(r["boxes"].shape) for r in model([NEW[0].source[:, :20], NEW[0].source[:, :1, :1]])] == [(0, 4)] * 2


def test_covering_the_legs_defeats_every_method_but_the_combination(sample_run):
    run = sample_run("haar_components")
    plain, covered = (
        lambda name, key=key: run.metrics[f"{key}/{name}"] for key in ("detection_rate", "detection_rate_occluded")
    )
    assert min(map(plain, ("combined", "voting", "full_body", "legs"))) > 0.5
    assert max(map(covered, ("voting", "full_body", "legs"))) < 0.2
    assert covered("head") == plain("head")
    assert covered("combined") > 0.8
    assert "Detections and their components" in run.report.read_text()


def test_learnt_geometry_follows_objects_whose_boxes_are_off(sample_run):
    """Every box lies an eighth of its height too high, so every component is found 12 pixels lower than usual."""
    scorer = sample_run("haar_components").model.scorer
    heights = [scene.boxes[0, 3] - scene.boxes[0, 1] for scene in NEW]
    raised = [s.changed(boxes=s.boxes - h / 8 * torch.tensor([0, 1, 0, 1])) for s, h in zip(NEW, heights, strict=True)]
    scenes = raised + [scene for scene in make_sample("scenes").test if not scene.names]
    banks = [scorer.bank, ComponentsConfig(C=1).banks(NEW, ["person"])[1]]
    fixed, learnt = (
        ComponentsConfig(C=1, learn_geometry=learn).methods(banks, scenes, ["person"]).scorers["voting"].places
        for learn in (False, True)
    )
    assert (learnt.shape, int(fixed[..., 2].abs().max())) == (fixed.shape, 4)
    assert learnt[:, 0, 2].min() >= 8


def test_a_threshold_is_where_f1_peaks():
    truths = [("thing", (100 * n, 0, 100 * n + 50, 50), False) for n in range(4)]
    scene, detector = (
        Scene.of(torch.zeros(3, 60, 900, dtype=torch.uint8), truths),
        WholeImage(["thing"], torch.zeros(1)),
    )
    boxes = torch.tensor([[100.0 * n, 0, 100 * n + 50, 50] for n in (0, 5, 1, 2, 6, 7, 8, 3)])  # 5 to 8 are false
    output = {"boxes": boxes, "scores": torch.linspace(0.8, 0.1, 8), "labels": torch.zeros(8, dtype=torch.int64)}
    evaluation = Evaluation()
    evaluation.add_detections(detector, [(scene, output)], "voc")
    evaluation.set_thresholds(detector)
    assert float(detector.thresholds) == pytest.approx(0.45)


@pytest.mark.parametrize("experiment", ["hog_detector", "haar_components", "dpm"])
def test_the_saved_threshold_is_chosen_and_suits_new_images(experiment, sample_run):
    model = sample_run(experiment).model
    results = visrec_torch.predict(model, [scene.source for scene in NEW])
    overlaps = [box_iou(torch.tensor(r.boxes).view(-1, 4), s.boxes) for r, s in zip(results, NEW, strict=True)]
    hits = sum(bool((iou > 0.5).any()) for iou in overlaps)
    assert 2 * hits / (len(NEW) + sum(map(len, overlaps))) > 0.6
    assert float(model.thresholds) not in (0, model.floor)


@pytest.mark.parametrize("experiment", ["hog_detector", "dpm"])
def test_training_validation_and_test_share_no_image(experiment):
    settings, scenes = compose_settings("train", [f"experiment={experiment}"]), make_sample("scenes")
    task_class = task_named(settings["task"])
    task = task_class(instantiate(settings["model"]), replace(scenes, train=scenes.train * 2, test=[]), 0)
    parts = [{scene.digest for scene in part} for part in (task.fitting, task.validation, task.test)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == len(scenes.train)
    assert min(map(len, parts)) >= len(scenes.train) // 8


def test_heights_bound_the_search(sample_run):
    folder, images = sample_run("hog_detector").output_dir, [scene.source for scene in NEW]
    boxes = torch.cat([found["boxes"] for found in visrec_torch.load(folder, min_height=60, max_height=100)(images)])
    # The last scale lies half a step of 1.26 inside the limit, and finds what is up to half a step taller.
    assert float((boxes[:, 3] - boxes[:, 1]).max()) == pytest.approx(100 / 1.26**0.5, rel=0.01)
    with pytest.raises(visrec_torch.InputError, match="200 megapixels"):
        visrec_torch.predict(visrec_torch.load(folder, min_height=15), torch.zeros(3, 3000, 3000, dtype=torch.uint8))
    with pytest.raises(visrec_torch.InputError, match="below min_height"):
        visrec_torch.load(folder, min_height=90, max_height=50)


def test_mining_resumes_to_the_same_detector(sample_run, tmp_path, stopped):
    expected, rounds = sample_run("hog_detector").model, stopped("hog_detector", RigidTask)
    resumed = visrec_torch.train("hog_detector", output_dir=tmp_path).model
    assert rounds == [0, 1, 2, 2, 3, 4]
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("experiment", ["hog_detector", "dpm"])
def test_two_classes_from_a_labelling_tool(experiment, tmp_path):
    """Half of the figures lie on their side, all with the head to the left, and no split is given."""
    for number, scene in enumerate(make_sample("scenes").train):
        lying = number % 8 >= 4
        to_pil(scene.source.mT if lying else scene.source).save(tmp_path / f"{number}.png")
        boxes = scene.boxes[:, [1, 0, 3, 2] if lying else [0, 1, 2, 3]] / 176
        lines = [f"{int(lying)} {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}" for a, b, c, d in boxes.tolist()]
        (tmp_path / f"{number}.txt").write_text("\n".join(lines))
    (tmp_path / "classes.txt").write_text("standing\nlying\n")
    run = visrec_torch.train(experiment, "yolo", tmp_path, output_dir=tmp_path / ".run", model={"mirror": False})
    assert {"ap/standing", "ap/lying"} <= run.metrics.keys()
    for name, turn, edges in (("standing", torch.clone, [0, 1, 2, 3]), ("lying", lambda x: x.mT, [1, 0, 3, 2])):
        metric = AveragePrecision()  # on more images than the few that the run holds out
        for scene, found in zip(NEW, run.model([turn(scene.source) for scene in NEW]), strict=True):
            own = found["labels"] == run.model.classes.index(name)
            metric.update({key: value[own] for key, value in found.items()}, {"boxes": scene.boxes[:, edges]})
        assert metric.compute() > 0.5


def test_predict_on_a_folder_with_a_video_and_draw(sample_run, tmp_path):
    run, picture = sample_run("hog_detector"), to_pil(NEW[0].source)
    picture.save(tmp_path / "a.png")
    write_video(tmp_path / "b.mp4", [(0.0, picture), (0.5, picture), (2.0, picture)])
    result = CliRunner().invoke(app, ["predict", str(run.output_dir), str(tmp_path), "--json", "--draw", str(tmp_path)])
    rows, expected = json.loads(result.stdout), run.model([NEW[0].source])[0]
    assert [row.get("time") for row in rows] == [None, 0, 0.5, 2]
    assert rows[0]["boxes"] == expected["boxes"][expected["scores"] >= run.model.thresholds[0]].tolist() != []
    assert (visrec_torch.read_image(tmp_path / "a.jpg").int() - NEW[0].source).abs().max() > 100
    assert [frame.time for frame, _ in read_frames(tmp_path / "b-2.mp4")] == [0, 0.5, 2]


def test_evaluate_a_saved_detector(sample_run, tmp_path):
    words = ["evaluate", f"checkpoint={sample_run('hog_detector').output_dir}", f"output_dir={tmp_path}"]
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["ap"] > 0.6


@visrec_torch.register
class WholeImage(BaseDetector):
    """A kind of detector that the library has never heard of."""

    def __init__(self, classes, thresholds):
        super().__init__(classes, thresholds, 0.5, -1.0, "union", 0, 0)
        self.set_heights(None, None)

    def propose(self, batches, heights):
        (batch,) = batches
        images = torch.arange(len(batch))
        boxes = torch.tensor([[0.0, 0, batch.shape[3], batch.shape[2]]]).repeat(len(batch), 1)
        return {"boxes": boxes, "scores": torch.ones(len(batch)), "labels": 0 * images, "images": images}


def test_a_new_kind_of_detector_predicts_and_is_evaluated(tmp_path):
    visrec_torch.save(WholeImage(["thing"], torch.zeros(1)), tmp_path / "model.safetensors")
    assert visrec_torch.predict(tmp_path, NEW[0].source)[0].boxes == [[0, 0, 176, 176]]
    for number, width in enumerate([0.9, 0.2]):
        (tmp_path / "set").mkdir(exist_ok=True)
        to_pil(NEW[number].source).save(tmp_path / "set" / f"{number}.png")
        (tmp_path / "set" / f"{number}.txt").write_text(f"0 0.5 0.5 {width} 0.9")
    (tmp_path / "set" / "classes.txt").write_text("thing")
    words = [
        "evaluate",
        f"checkpoint={tmp_path}",
        "data=yolo",
        f"data.root={tmp_path}/set",
        f"output_dir={tmp_path}/out",
    ]
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["ap"] == 0.5
