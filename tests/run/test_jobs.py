import shutil

import pytest
import torch
from PIL import Image

import visrec_torch
from visrec_torch import InputError
from visrec_torch.tasks.classification.task import ClassificationTask

METHODS = "svm_rbf svm_cubic ensemble_rbf classical_rbf quadratic fisher nearest_neighbor linear"


def test_gender_compares_all_eight_classifiers(sample_run):
    metrics = sample_run("gender_svm").metrics
    assert all(0 < metrics[f"error/{method}"] < 0.4 for method in METHODS.split())
    assert metrics["error"] == metrics["error/svm_rbf"] < metrics["error/nearest_neighbor"]
    assert metrics["error"] == pytest.approx((metrics["class_error/female"] + metrics["class_error/male"]) / 2)
    page = sample_run("gender_svm").report.read_text()
    assert all(text in page for text in ("synthetic", "data=lfw", "3.38%", "30.65%", "Support faces", "Mistakes"))


def test_gender_on_lfw(real_data, tmp_path):
    assert visrec_torch.train("gender_svm", "lfw", real_data / "lfw", output_dir=tmp_path).metrics["error"] < 0.15


def test_the_robust_recogniser_survives_what_the_linear_one_does_not(sample_run):
    linear, robust = sample_run("coil_tournament").metrics, sample_run("coil_robust").metrics
    assert linear["error"] == linear["error/clean"] < 0.01
    assert linear["error/window_10/hardest_8"] > linear["error/window_4/hardest_8"]
    for key in ("error/shift_10", "error/window_10"):
        assert robust[key] < linear[key] / 3


def test_digits(tmp_path):
    assert visrec_torch.train("svm", "digits", output_dir=tmp_path).metrics["accuracy"] > 0.98


def test_a_users_folder_from_training_to_prediction(photos, tmp_path):
    run = visrec_torch.train("gender_svm", "folder", photos, output_dir=tmp_path / "run", model={"C": 2, "gamma": 0.1})
    assert run.metrics["error"] == 0
    assert run.model.head.machines.kernel.gamma == 0.1
    assert "<b>" not in run.report.read_text()
    path = photos / "down <b>" / "d0.png"
    image = visrec_torch.read_image(path)
    results = visrec_torch.predict(run.model, [path, Image.open(path), image, image.permute(1, 2, 0).numpy() / 255])
    assert [result.label for result in results] == ["down <b>"] * 4
    assert [result.score for result in results] == pytest.approx([float(run.model([image])[0, 1])] * 4, abs=1e-4)
    assert results.plot().width == 4 * results[0].plot().width


def test_a_stopped_run_resumes_to_the_same_result(sample_run, tmp_path, stopped):
    expected, rounds = sample_run("svm").metrics, stopped("svm", ClassificationTask)
    for _ in range(2):
        assert visrec_torch.train("svm", output_dir=tmp_path).metrics == expected
    assert rounds == [0, 1, 2, 2, 3, 4, 5]


def test_another_run_replaces_a_folder_only_when_told(sample_run, tmp_path):
    folder = shutil.copytree(sample_run("svm").output_dir, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="overwrite=true"):
        visrec_torch.train("svm", output_dir=folder, seed=1)
    before = visrec_torch.load(folder).head.machines.bias
    after = visrec_torch.train("svm", output_dir=folder, overwrite=True, model={"C": 0.01}).model.head.machines.bias
    assert not torch.equal(before, after)
    assert (folder / "notes.txt").read_text() == "mine"
