import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import visrec_torch

TRAIN = Path(__file__).parents[2] / "train.py"


def train(*words, launcher=(), **options):
    done = subprocess.run([sys.executable, *launcher, TRAIN, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-2000:]
    return done


def test_folds_and_features_in_two_processes_under_torchrun(sample_run, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=localhost"]
    done = train("experiment=gender_svm", f"output_dir={tmp_path}", "logger=csv", launcher=torchrun)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics == pytest.approx(sample_run("gender_svm").metrics, abs=0.005)
    assert done.stdout.count("Report:") == 1
    (log,) = tmp_path.rglob("metrics.csv")
    assert float(list(csv.DictReader(log.read_text().splitlines()))[-1]["error"]) == metrics["error"]


def test_a_process_that_dies_ends_the_run_and_mining_resumes(sample_run, tmp_path):
    words = ["experiment=hog_detector", f"output_dir={tmp_path}", "trainer.devices=2", "trainer.accelerator=cpu"]
    with subprocess.Popen([sys.executable, TRAIN, *words], stderr=subprocess.PIPE, text=True) as run:
        while not (tmp_path / "checkpoint.ckpt").exists() and run.poll() is None:
            time.sleep(0.02)
        workers = subprocess.run(["pgrep", "-P", str(run.pid)], capture_output=True, text=True).stdout.split()
        os.kill(int(workers[-1]), signal.SIGKILL)
        assert "The same command resumes" in run.communicate(timeout=90)[1]
    assert run.returncode == 1
    assert "Resuming" in train(*words).stderr
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics == pytest.approx(sample_run("hog_detector").metrics, abs=0.005)


SHARED_SOLVING = """
import sys, torch, visrec_torch
from visrec_torch._utils import processes
from visrec_torch.classifiers import Examples, SVMLearner
torch.manual_seed(0)
x, labels = torch.randn(150, 4), torch.arange(150) % 5
fit = lambda: SVMLearner("rbf", C=1, gamma=0.5).fit(Examples.of(x + labels[:, None], labels)).module.machines(x)
alone = fit()
with processes.together():
    torch.testing.assert_close(fit(), alone, atol=5e-3, rtol=0)
    assert processes.shared(lambda own: [(n, processes.rank()) for n in own], range(3)) == [(0, 0), (1, 1), (2, 0)]
assert visrec_torch.train("dpm", output_dir=sys.argv[1], model={"root_rounds": 1}).metrics["ap"] > 0.8
from visrec_torch.data.samples import make_sample
from visrec_torch.detection.pretrained.config import PretrainedConfig
from visrec_torch.tasks.pretrained import PretrainedTask
def boxes():
    config = PretrainedConfig(features=visrec_torch.features.HOG(), cells=64, steps=40, width=8)
    task = PretrainedTask(config, make_sample("scenes"), 0)
    task.on_train_start()
    with torch.no_grad():
        for number in range(task.round_count):
            task.finished.append(task.run_round(number))
    return [output for _, output in task.result.evaluation.detections]
with processes.together():
    together = boxes()
assert sum(len(output["boxes"]) for output in together)
torch.testing.assert_close(together, boxes(), atol=1e-2, rtol=0)
"""


def test_class_pairs_part_models_and_feature_maps_are_shared(tmp_path):
    (tmp_path / "script.py").write_text(SHARED_SOLVING)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=localhost"]
    done = subprocess.run([sys.executable, *torchrun, tmp_path / "script.py", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_sweep_shares_one_cache_and_ends_in_a_table(launcher, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("VISREC_CACHE", str(tmp_path / "cache"))
    words = ["-m", "experiment=classify", "model.kernel=linear,rbf", f"hydra/launcher={launcher}"]
    output = train(*words, "data=folder", f"data.root={photos}", cwd=tmp_path).stdout
    (sweep,) = (tmp_path / "outputs").iterdir()
    scores = [json.loads((sweep / job / "metrics.json").read_text())["validation_accuracy"] for job in "01"]
    rows = [line.split() for line in output.rpartition("Settings")[2].splitlines() if "model.kernel" in line]
    assert sorted(row[:2] for row in rows) == [["model.kernel=linear", "0"], ["model.kernel=rbf", "1"]]
    assert [float(row[2]) for row in rows] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
    assert [len(list(folder.iterdir())) for folder in (tmp_path / "cache" / "features").iterdir()] == [20] * 6


def test_the_slurm_config_composes():
    output = train("experiment=svm", "hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher").stdout
    assert all(line in output for line in ("SlurmLauncher", "cpus_per_task: 4"))


def test_a_local_job_takes_its_share_of_the_cores(monkeypatch):
    from omegaconf import OmegaConf

    from visrec_torch.run.sweeps import share_cores

    taken = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 12)
    monkeypatch.setattr(torch, "set_num_threads", taken.append)
    for launcher in ({"n_jobs": 3}, {"n_jobs": -1}, {"_target_": "LocalLauncher"}, {"_target_": "BasicLauncher"}):
        share_cores(OmegaConf.create({"launcher": launcher, "sweeper": {"max_batch_size": 2}}))
    assert taken == [4, 1, 6]


def test_tensorboard_gets_the_rounds_and_the_result(tmp_path):
    run = visrec_torch.train("svm", output_dir=tmp_path, logger="tensorboard")
    events = EventAccumulator(str(tmp_path / "lightning_logs" / "version_0")).Reload()
    assert events.Scalars("accuracy")[-1].value == pytest.approx(run.metrics["accuracy"])
    assert len(events.Scalars("validation_accuracy/svm")) == 6
