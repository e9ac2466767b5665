"""`predict` answers as it goes, and what has been answered is never lost."""

import json
import os
import shutil
from itertools import count, islice
from pathlib import Path

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError, inference
from visrec_torch.cli import app
from visrec_torch.data.video import read_frames, write_video

RELEASED = Path(__file__).parent / "released"
MODEL, IMAGE = RELEASED / "gender_svm.safetensors", RELEASED / "image.png"


def predict(*words):
    return CliRunner().invoke(app, ["predict", str(MODEL), *map(str, words)], catch_exceptions=False)


def test_an_endless_source_is_answered_as_it_comes():
    image = visrec_torch.read_image(IMAGE)
    results = visrec_torch.predict(MODEL, (image for _ in count()), stream=True)
    assert [result.label for result in islice(results, 3)] == [visrec_torch.predict(MODEL, image)[0].label] * 3
    assert torch.is_grad_enabled()


def test_an_empty_folder_is_named_and_the_rest_is_answered(tmp_path):
    result = predict(IMAGE, tmp_path, IMAGE, "--json")
    assert (result.exit_code, len(json.loads(result.stdout))) == (1, 2)
    assert "holds no images" in result.stderr


def test_a_closed_folder_is_named_and_the_rest_is_answered(tmp_path, monkeypatch):
    (tmp_path / "closed").mkdir()
    shutil.copy(IMAGE, tmp_path)
    real = os.scandir

    def scandir(folder):  # permissions would not stop the superuser
        if folder == tmp_path / "closed":
            raise PermissionError(13, "Permission denied", str(folder))
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    result = predict(tmp_path, "--json")
    assert (result.exit_code, len(json.loads(result.stdout))) == (1, 1)
    assert "closed: Permission denied" in result.stderr


def test_ctrl_c_keeps_what_was_printed_and_drawn(tmp_path, monkeypatch):
    write_video(tmp_path / "film.mp4", ((n / 10, Image.open(IMAGE).convert("RGB")) for n in range(12)))
    real = inference._origin

    def interrupted(frame):
        if frame.number == 5:
            raise KeyboardInterrupt
        return real(frame)

    monkeypatch.setattr(inference, "_PIXELS", 16)
    monkeypatch.setattr(inference, "_origin", interrupted)
    result = predict(tmp_path / "film.mp4", "--json", "--draw", tmp_path / "drawn")
    assert (result.exit_code, [entry["frame"] for entry in json.loads(result.stdout)]) == (130, [0, 1, 2, 3, 4])
    assert len(list(read_frames(tmp_path / "drawn" / "film.mp4"))) == 5


@pytest.mark.parametrize("room", [2, 0])
def test_a_full_gpu_gets_smaller_batches_or_one_line(room, monkeypatch):
    real = visrec_torch.classifiers.ImageClassifier.class_scores

    def cramped(model, images):
        if len(images) > room:
            raise torch.OutOfMemoryError("CUDA out of memory. A page of advice follows.")
        return real(model, images)

    monkeypatch.setattr(visrec_torch.classifiers.ImageClassifier, "class_scores", cramped)
    result = predict(*[IMAGE] * 7)
    assert (result.exit_code, result.output.count("image.png")) == ((0, 7) if room else (1, 0))
    assert result.output.startswith("Error: The GPU ran out of memory") == (not room)


@pytest.mark.parametrize("released", [False, True])
def test_a_model_file_with_its_second_half_zeroed_is_refused(released, tmp_path):
    path = Path(shutil.copy(MODEL, tmp_path))
    if not released:
        visrec_torch.save(visrec_torch.load(MODEL), path)
    content = path.read_bytes()
    kept = len(content) // 2 if released else len(content) - 4
    path.write_bytes(content[:kept] + bytes(len(content) - kept) if released else content[:kept] + b"flip")
    with pytest.raises(InputError, match="damaged"):
        visrec_torch.load(path)


def test_an_exported_program_refuses_floats(tmp_path):
    visrec_torch.export(visrec_torch.load(MODEL), tmp_path / "model.pt2")
    program, images = (
        torch.export.load(tmp_path / "model.pt2").module(),
        visrec_torch.read_image(IMAGE).expand(2, -1, -1, -1),
    )
    torch.testing.assert_close(program(images), visrec_torch.load(MODEL)(images), atol=1e-4, rtol=0)
    with pytest.raises(RuntimeError, match="dtype"):
        program(images / 255)
