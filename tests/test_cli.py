import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app

ROOT = Path(__file__).parent.parent


@pytest.fixture
def visrec(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["visrec"])
    return lambda *words: CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def test_a_sweep_and_an_evaluation_from_the_scripts(tmp_path):
    def run(script, *words):
        return subprocess.run([sys.executable, ROOT / script, *words], cwd=tmp_path, capture_output=True, check=True)

    swept = run("train.py", "-m", "experiment=svm", "model.C=0.01,10", "output_dir=sweep")
    assert not re.search(rb"(?i)leak|warn|deprecat", swept.stderr + swept.stdout)
    weak, strong = (json.loads((tmp_path / f"sweep/{job}/metrics.json").read_text())["accuracy"] for job in (0, 1))
    assert weak < strong
    assert b"synthetic" in run("evaluate.py", "checkpoint=sweep/1/model.safetensors", "output_dir=test").stdout
    assert json.loads((tmp_path / "test/metrics.json").read_text())["accuracy"] == pytest.approx(strong, abs=0.06)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sweep", "test"]


def test_help_has_a_line_for_each_experiment_and_data_kind(visrec):
    text = visrec("train", "--help", "--config-dir", ROOT / "examples" / "own_parts").stdout
    names = [path.stem for group in ("experiment", "data") for path in (ROOT / "conf" / group).iterdir()]
    assert [name for name in [*names, "profiles"] if not re.search(rf"^  {name} +\w+.* \w+", text, re.MULTILINE)] == []
    assert "checkpoint=" in visrec("evaluate", "-h").stdout
    assert "--multirun" in visrec("train", "--hydra-help").stdout


def test_train_evaluate_and_predict_on_a_folder(visrec, photos):
    assert (
        visrec("train", "experiment=gender_svm", "data=folder", f"data.root={photos}", "output_dir=run").exit_code == 0
    )
    assert "20 of these 20 examples trained" in visrec("evaluate", "checkpoint=run").stdout
    (photos / "across" / "broken.jpg").write_text("not an image")
    result = visrec("predict", "run/model.safetensors", photos, "--json")
    assert [row["label"] for row in json.loads(result.stdout)] == ["across"] * 10 + ["down <b>"] * 10
    assert result.exit_code == 1
    assert "broken.jpg" in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("experiment=gender_smv", "no experiment 'gender_smv'. Choose from"),
        ("", "experiment"),
        ("experiment=gender_svm model.c=1", "model.c"),
        ("experiment=gender_svm model.C=nan", "C must be a positive number"),
        ("experiment=gender_svm data=folder data.root=nowhere", "no folder"),
        ("experiment=gender_svm data=folder data.root=photos data.classes=[across]", "only the class 'across'"),
        ("experiment=gender_svm data=folder data.root=spoilt", "broken0.jpg"),
        ("experiment=svm data=folder data.root=photos", "holds images"),
    ],
)
def test_a_mistake_gets_a_short_message(words, cause, visrec, photos):
    (shutil.copytree(photos, Path("photos")) / "across" / "broken.jpg").write_text("not an image")
    for number in range(5):
        (shutil.copytree(photos, Path("spoilt"), dirs_exist_ok=True) / "across" / f"broken{number}.jpg").touch()
    result = visrec("train", *words.split())
    assert result.exit_code == 1
    assert cause in result.output.splitlines()[-1]


def test_the_sample_is_checked_without_an_experiment():
    assert visrec_torch.check("sample")["classes"] == ["person"]
