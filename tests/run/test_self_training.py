import json

import pytest
import torch
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app
from visrec_torch.data.formats.mot import read_mot
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.video import write_video
from visrec_torch.data.video_dataset import read_video
from visrec_torch.detection import BoostedTemplate
from visrec_torch.exporting import has_torchscript
from visrec_torch.tasks.self_training import SelfTrainingTask

FOOTAGE = make_sample("footage")


def save_frames(folder, frames):
    folder.mkdir()
    for number, frame in enumerate(frames, 1):
        to_pil(frame).save(folder / f"frame{number}.png")
    return folder


def test_labels_change_nothing_and_a_folder_is_as_good_as_a_video(sample_run, tmp_path):
    labelled, frames = sample_run("self_training"), save_frames(tmp_path / "frames", FOOTAGE.source)
    run = visrec_torch.train(
        "self_training", "video", frames, output_dir=tmp_path / "run", **{"data.train_frames": [1, 40]}
    )
    torch.testing.assert_close(run.model.state_dict(), labelled.model.state_dict(), atol=0, rtol=0)
    assert "ap" not in run.metrics
    assert labelled.metrics["ap"] > 0.9
    assert all(title in labelled.report.read_text() for title in ("AP, by round", "Round 2", "Shape and appearance"))

    lines = [
        f"{n},1,{a + 1},{b + 1},{c - a},{d - b}" for n, own in FOOTAGE.labels.items() for _, (a, b, c, d), _ in own
    ]
    (tmp_path / "gt.txt").write_text("\n".join(lines))
    words = [f"checkpoint={run.output_dir}", "data=video", f"data.root={frames}", f"data.labels={tmp_path / 'gt.txt'}"]
    CliRunner().invoke(
        app, ["evaluate", *words, "data.test_frames=[41,60]", f"output_dir={tmp_path}"], catch_exceptions=False
    )
    assert json.loads((tmp_path / "metrics.json").read_text())["ap"] == pytest.approx(labelled.metrics["ap"])


def test_rounds_resume_to_the_same_detector(sample_run, tmp_path, stopped):
    expected, rounds = sample_run("self_training").model, stopped("self_training", SelfTrainingTask)
    resumed = visrec_torch.train("self_training", output_dir=tmp_path).model
    assert rounds == [0, 1, 2, 2, 3]
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), atol=1e-4, rtol=0)


def test_boosted_haar_features(tmp_path):
    run = visrec_torch.train("self_training", learner="haar", output_dir=tmp_path, learners={"haar": {"rounds": 1}})
    assert run.metrics["ap"] > 0.8
    if not has_torchscript():
        pytest.skip("the rest needs the extra torchscript")
    torch.testing.assert_close(torch.jit.script(run.model)(FOOTAGE.source[:2]), run.model(FOOTAGE.source[:2]))


def test_a_boosted_template_is_its_stumps_on_every_window(device):
    maps, places = torch.rand(2, 3, 7, 9), torch.stack([torch.randint(n, (20,)) for n in (3, 4, 2)], 1)
    template = BoostedTemplate(
        torch.zeros(1, 3, 4, 2), places, torch.rand(20), torch.randn(20), torch.ones(()), [1, 1], [0] * 4, 0
    )
    stumps = zip(places, template.thresholds, template.steps, strict=True)
    expected = 1 + sum(step * (maps[:, c, y : y + 4, x : x + 8] > level) for (c, y, x), level, step in stumps)
    torch.testing.assert_close(template.to(device)(maps.to(device)).cpu(), expected)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (lambda n: (FOOTAGE.source[0] + 2 * torch.randn(192, 192)).clamp(0, 255), "Nothing moves"),
        (lambda n: torch.zeros(3, 64, 64), "Nothing moves"),
        (lambda n: FOOTAGE.source[n, :, 20:148, 2 * n : 2 * n + 128], "camera moves"),
        (lambda n: FOOTAGE.source[n, :, n : 192 - n, n : 192 - n], "camera moves"),
    ],
    ids=["still", "black", "pan", "zoom"],
)
def test_unsuitable_video_is_explained(frame, message, tmp_path):
    write_video(tmp_path / "a.mp4", [(n / 10, to_pil(frame(n)).resize((128, 128))) for n in range(30)])
    with pytest.raises(visrec_torch.InputError, match=message):
        visrec_torch.train("self_training", "video", tmp_path / "a.mp4", output_dir=tmp_path / "run")


@pytest.mark.parametrize(
    "text",
    [
        "2,7,11,21,30.5,40",
        "\ufeff2, 7, 11, 21, 30.5, 40, 1, -1, -1, -1\r\n\r\n",
        "frame,id,x,y,w,h,conf\n2.0,7,11,21,30.5,40,0.3",
        "2\t7\t11\t21\t30.5\t40\t1\t1\t0.5",
        "2 7 11 21 30.5 40 -1 -1",
    ],
)
def test_mot_files_as_people_save_them(text, tmp_path):
    (tmp_path / "gt.txt").write_text(text + "\n3,7,1,1,5,5,0")
    assert read_mot(tmp_path / "gt.txt") == {2: [("", (10, 20, 40.5, 60), False)], 3: [("", (0, 0, 5, 5), True)]}


@pytest.mark.parametrize("line", ["1,2,3,4,5", "0,1,1,1,5,5", "1,1,1,1,0,5", "1,1,nan,1,5,5", "1;1;3,5;4;5;6", "a,b"])
def test_a_bad_mot_line_is_named(line, tmp_path):
    (tmp_path / "gt.txt").write_text(f"1,1,1,1,5,5\n{line}")
    with pytest.raises(visrec_torch.InputError, match=r"Line 2 of .*gt\.txt"):
        read_mot(tmp_path / "gt.txt")


def test_frames_count_from_one(tmp_path):
    write_video(tmp_path / "a.mp4", [(n / 10, to_pil(torch.full((3, 16, 16), 20 * n))) for n in range(12)])
    footage = read_video(tmp_path / "a.mp4", [3, 5])
    assert [round(float(image.float().mean()) / 20) for _, image in footage.frames(footage.train)] == [2, 3, 4]
    assert footage.test == [1, 2, *range(6, 13)]
    with pytest.raises(visrec_torch.InputError, match="frames 1 to 12"):
        read_video(tmp_path / "a.mp4", [1, 13])
