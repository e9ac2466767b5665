"""Files that released versions wrote, with the answers that those gave. They are never written again."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app

RELEASED = Path(__file__).parent / "released"
V0_3 = RELEASED / "0.3.0"  # the files beside this folder are from earlier versions
ROWS = torch.arange(12.0).view(2, 6)


@pytest.fixture
def image():
    return visrec_torch.read_image(RELEASED / "image.png")


@pytest.mark.parametrize("path", sorted(V0_3.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_model_of_0_3_gives_the_same_answers(path, image):
    model = visrec_torch.load(path)
    found = model(ROWS if path.stem == "svm" else [image, image.flip(2)[:, 8:, :150]])
    if isinstance(found, list):  # each image's boxes above the threshold, and at least its best one
        counts = [max(1, int((one["scores"] >= model.thresholds[one["labels"]]).sum())) for one in found]
        found = {f"{key}.{n}": value[: counts[n]] for n, one in enumerate(found) for key, value in one.items()}
    expected = load_file(path.with_suffix(".answers"))
    assert all(value.numel() for value in expected.values())
    torch.testing.assert_close(found if isinstance(found, dict) else {"scores": found}, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_an_earlier_model_gives_the_same_answers(path, image):
    found = visrec_torch.load(path)(ROWS if path.stem == "svm" else [image])
    if isinstance(found, list):
        found = {key: value[:1] for key, value in found[0].items()}
    expected = load_file(path.with_suffix(".answers"))
    assert expected["scores"].numel()
    if path.stem == "dpm":  # a box is the mean of its near copies, and the default mode may choose other ones
        torch.testing.assert_close(found.pop("boxes"), expected.pop("boxes"), atol=0.1, rtol=0)
    torch.testing.assert_close(found if isinstance(found, dict) else {"scores": found}, expected, atol=2e-3, rtol=2e-3)


def test_an_earlier_part_model_gives_the_same_exact_list(image):
    found = visrec_torch.load(RELEASED / "dpm.safetensors", exact=True)([image])
    torch.testing.assert_close(found[0], load_file(RELEASED / "dpm.exact"), atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("folder", [RELEASED, V0_3], ids=lambda folder: folder.name)
def test_a_released_index_gives_the_same_hits(folder, tmp_path):
    shutil.copy(folder / "index.sqlite", tmp_path)
    hits = json.loads(CliRunner().invoke(app, ["search", "person", "--index", str(tmp_path), "--json"]).stdout)
    assert hits == json.loads((folder / "hits.json").read_text()) != []


@pytest.mark.parametrize("name", ["finished_run", "stopped_run"])
def test_a_released_run_folder_ends_with_the_same_result(name, tmp_path):
    pytest.importorskip("hydra")
    run = visrec_torch.train("svm", output_dir=shutil.copytree(V0_3 / name, tmp_path / "run"))
    released = json.loads((V0_3 / "finished_run" / "metrics.json").read_text())
    assert {key: run.metrics[key] for key in released} == pytest.approx(released)
    torch.testing.assert_close(run.model(ROWS), load_file(V0_3 / "svm.answers")["scores"], atol=2e-3, rtol=2e-3)


def test_a_released_run_folder_is_evaluated(tmp_path):
    pytest.importorskip("hydra")
    words = ["evaluate", f"checkpoint={V0_3 / 'finished_run'}", f"output_dir={tmp_path}"]
    assert CliRunner().invoke(app, words).exit_code == 0
    trained = json.loads((V0_3 / "finished_run" / "metrics.json").read_text())
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy"] == pytest.approx(
        trained["accuracy"], abs=0.05
    )


@pytest.mark.parametrize(
    ("experiment", "kind", "released"),
    [
        ("hog_detector", "yolo", "846ffef3"),
        ("gender_svm", "folder", "b3a8ba8d"),
        ("svm", "libsvm", "9874734e"),
    ],
)
def test_a_command_still_finds_the_folder_that_0_3_gave_it(experiment, kind, released):
    pytest.importorskip("hydra")
    from visrec_torch.run.composing import compose_settings
    from visrec_torch.run.identity import hash_of_settings

    settings = compose_settings("train", [f"experiment={experiment}", f"data={kind}", "data.root=/photos"])
    assert hash_of_settings(settings).startswith(released)


def test_a_released_run_is_evaluated_on_its_own_data_by_the_reader_that_it_names(tmp_path):
    pytest.importorskip("hydra")
    run = shutil.copytree(V0_3 / "finished_run", tmp_path / "run")
    best = visrec_torch.predict(run, ROWS[:1])[0].label
    (tmp_path / "rows").write_text(f"{best} 2:1 3:2 4:3 5:4 6:5")
    data = {"_target_": "visrec_torch.data.vectors.read_libsvm", "root": str(tmp_path / "rows"), "test": None}
    (run / "config.yaml").write_text(json.dumps({"data": data}))
    assert CliRunner().invoke(app, ["evaluate", f"checkpoint={run}", f"output_dir={tmp_path}/out"]).exit_code == 0
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["accuracy"] == 1


def test_estimators_that_0_3_pickled_give_the_same_answers():
    for estimator, rows, decisions, probabilities in pickle.loads((V0_3 / "estimators.pickle").read_bytes()):
        assert estimator.decision_function(rows) == pytest.approx(decisions, abs=1e-5)
        assert probabilities is None or estimator.predict_proba(rows) == pytest.approx(probabilities, abs=1e-5)
