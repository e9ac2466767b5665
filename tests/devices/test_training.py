"""Every experiment's training on the GPU's paths, with little data."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import visrec_torch
from visrec_torch._utils.fusing import fusing
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.scenes import SceneSet
from visrec_torch.detection.linear_svm import fit_linear_svm
from visrec_torch.run import jobs
from visrec_torch.run.composing import compose_settings

FOLDS, WORDS = {"folds": 2}, {"folds": 2, "k": 20}
PARTS = {"root_rounds": 1, "part_rounds": 1, "parts": 2, "levels": 2, "components": 1}
NETWORK = {"features.network.extract._target_": "visrec_torch.features.Backbone", "backbone": "test_vit", "size": 32}
QUICK = {
    "bag_of_keypoints": WORDS | {"methods.boosting.learner.rounds": 10},
    "classify": FOLDS,
    "classify_pretrained": FOLDS | NETWORK,
    "coil_robust": {},
    "coil_tournament": {},
    "detect_pretrained": {"backbone": "test_vit", "cells": 64, "steps": 12, "width": 8},
    "dpm": PARTS | {"mirror": True},
    "dpm_viewpoint": PARTS | {"mirror": True},
    "gender_best": FOLDS,
    "gender_svm": FOLDS,
    "haar_components": {"rounds": 1, "rank": 4, "mirror": True, "min_height": 120, "occlusion": False, "megabytes": 8},
    "hog_detector": {"rounds": 1, "megabytes": 1},
    "robust_pca": {"size": 16, "rank": 2},
    "self_training": {"frames": 6},
    "set_kernels": FOLDS,
    "svm": FOLDS,
    "weak_geometry": WORDS
    | {
        f"methods.{method}.learner.rounds": 30
        for method in ("counts", "same_scale", "same_orientation", "containment", "relative_position", "mixed")
    },
}


def little(data):
    if isinstance(data, SceneSet):
        return replace(data, train=data.train[:10], test=data.test[1:3])
    if isinstance(data, Dataset):
        data = data.select(data.classes[:3])
        return data.take(list(range(0, len(data), (len(data) // 20) | 1)))
    return replace(data, train=data.train[:20], test=data.test[:3])


def test_every_experiment_is_listed():
    assert sorted(QUICK) == sorted(path.stem for path in (Path(__file__).parents[2] / "conf/experiment").iterdir())


@pytest.mark.parametrize("experiment", QUICK)
def test_training_gives_the_cpus_figure(experiment, stand_in, tmp_path, monkeypatch):
    def figure(device, mode):
        def run(task, *arguments, **options):
            # Both run the definitions. With so few examples, a last digit can decide a visual word, and so the figure.
            with torch.no_grad(), mode, fusing(False):
                task.on_train_start()
                for number in range(task.round_count):
                    task.finished.append(task.run_round(number))
            raise Finished(task.result.metrics)

        torch.manual_seed(0)  # for a random network
        monkeypatch.setattr("visrec_torch.tasks.base.Task.run", run)
        monkeypatch.setattr("visrec_torch.tasks.base.Task.device", device)
        monkeypatch.setattr("visrec_torch.tasks.self_training.SelfTrainingTask.run", lambda task, *a, **k: run(task))
        monkeypatch.setattr("visrec_torch.tasks.self_training.SelfTrainingTask.folder", tmp_path, raising=False)
        with pytest.raises(Finished) as finished:
            visrec_torch.train(experiment, output_dir=tmp_path, model=QUICK[experiment], **rounds)
        return finished.value.args[0]["ap" if "ap" in finished.value.args[0] else "error"]

    class Finished(Exception):
        """Its report would take longer than its training."""

    rounds = {"learners.hog.rounds": 1} if experiment == "self_training" else {}
    data = little(jobs.read_dataset(compose_settings("train", [f"experiment={experiment}"])["data"]))
    monkeypatch.setattr(jobs, "read_dataset", lambda _: data)
    monkeypatch.setattr("visrec_torch.features.NetworkMap.fetch_weights", lambda _: None)
    # The two devices take different steps to a part model's optimum, so both must get there.
    monkeypatch.setattr(
        "visrec_torch.detection.dpm.component.fit_linear_svm",
        lambda examples, costs, tolerance: fit_linear_svm(examples, costs, tolerance=1e-8),
    )
    gpu = stand_in()
    assert figure(torch.device("cuda", 0), gpu) == pytest.approx(figure(torch.device("cpu"), nullcontext()), abs=0.1)
    assert gpu.kernels.launches > 0
    assert gpu.kernels.peak < 2**30
