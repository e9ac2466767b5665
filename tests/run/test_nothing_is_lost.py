import resource
import shutil
import subprocess
import sys
import time

import pytest
import torch
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app

VISREC = [sys.executable, "-c", "from visrec_torch.cli import app; app()"]


def test_a_full_disk_and_then_a_kill_resume_to_the_same_model(sample_run, tmp_path):
    command = [*VISREC, "train", "experiment=hog_detector", f"output_dir={tmp_path}"]

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    full = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill_the_disk)
    assert full.returncode == 1
    assert "checkpoint.ckpt" in full.stderr.splitlines()[-1]
    assert "Traceback" not in full.stderr
    with subprocess.Popen(command) as process:
        while not (tmp_path / "checkpoint.ckpt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    (tmp_path / ".0123abcd.checkpoint.ckpt").write_bytes(b"as a kill leaves in the middle of a write")
    assert not (tmp_path / "metrics.json").exists()
    resumed = visrec_torch.train("hog_detector", output_dir=tmp_path).model
    torch.testing.assert_close(resumed.state_dict(), sample_run("hog_detector").model.state_dict(), atol=1e-4, rtol=0)
    assert not list(tmp_path.glob(".*"))


def test_a_run_that_fails_to_overwrite_leaves_the_old_one_whole(sample_run, photos, tmp_path):
    folder = shutil.copytree(sample_run("svm").output_dir, tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(visrec_torch.InputError, match="max_time"):
        visrec_torch.train(
            "classify", "folder", photos, output_dir=folder, overwrite=True, trainer={"max_time": "00:00:00:00"}
        )
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("predict {cut} {photo}", "cut.safetensors: it is damaged"),
        ("predict {newer} {photo}", "newer.safetensors: it has the newer format 9"),
        ("predict nowhere {photo}", "no model file nowhere"),
        ("predict car nothing.jpg", "nothing.jpg: No such file"),
        ("train experiment=classify data=folder data.root=/nowhere", "no folder /nowhere"),
        ("train experiment=self_training data=video data.root={cut}", "Cannot read the video"),
        pytest.param("export car {photo}/model.pt", "a0.png", marks=pytest.mark.torchscript),
    ],
)
def test_bad_input_ends_in_one_line(words, cause, sample_run, photos, tmp_path):
    content = (sample_run("svm").output_dir / "model.safetensors").read_bytes()
    files = {name: tmp_path / f"{name}.safetensors" for name in ("cut", "newer")} | {"photo": photos / "across/a0.png"}
    files["cut"].write_bytes(content[:-9])
    files["newer"].write_bytes(content.replace(b'"format_version":"3"', b'"format_version":"9"'))
    result = CliRunner().invoke(app, [word.format(**files) for word in words.split()], catch_exceptions=False)
    assert result.exit_code == 1
    assert cause in result.output
