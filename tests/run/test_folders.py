"""A run removes only its own files, shares its folder with no other, and can be stopped at any time."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
import torch
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError
from visrec_torch._utils.files import locked
from visrec_torch._utils.loops import compile_loop
from visrec_torch.cli import app
from visrec_torch.features import cache as feature_cache
from visrec_torch.tasks.classification.task import ClassificationTask

STOPPED_RUN = Path(__file__).parents[1] / "released" / "0.3.0" / "stopped_run"
QUICK = {"C": 1, "gamma": 1, "folds": 2}
WORDS = ["experiment=svm", "model.gamma=1", "model.folds=2"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["metrics.json", "checkpoint.ckpt", "config.yaml", "run.json", "model.safetensors"])
@pytest.mark.parametrize("in_a_run", [False, True])
def test_a_file_from_elsewhere_is_never_replaced(name, in_a_run, sample_run, tmp_path):
    if in_a_run:
        shutil.copytree(sample_run("svm").output_dir, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text('{"config": "mine"}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match="from elsewhere"):
        visrec_torch.train("svm", output_dir=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("write", [lambda path: path.write_text("mine"), lambda path: torch.save({"epoch": 3}, path)])
def test_a_checkpoint_from_elsewhere_stays_in_an_unfinished_run(write, tmp_path):
    write(shutil.copytree(STOPPED_RUN, tmp_path / "run") / "checkpoint.ckpt")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="from elsewhere"):
        visrec_torch.train("svm", output_dir=tmp_path / "run", overwrite=True)
    assert contents(tmp_path) == before


def test_a_sweep_leaves_a_summary_from_elsewhere(tmp_path):
    (tmp_path / "multirun.yaml").write_text("mine")
    result = CliRunner().invoke(app, ["train", "-m", *WORDS, "model.C=1,2", f"output_dir={tmp_path}"])
    assert (result.exit_code, list(contents(tmp_path).values())) == (1, [b"mine"])


def test_a_run_whose_model_is_damaged_is_not_finished(sample_run, tmp_path):
    model = shutil.copytree(sample_run("svm").output_dir, tmp_path / "run") / "model.safetensors"
    model.write_bytes(model.read_bytes()[:-9])
    with pytest.raises(InputError, match="changed after its run"):
        visrec_torch.train("svm", output_dir=model.parent)


def test_trimming_the_cache_removes_only_its_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("VISREC_CACHE", str(tmp_path))
    monkeypatch.setattr(feature_cache, "LIMIT", 1)
    cache = feature_cache.FeatureCache(b"", torch.device("cpu"))
    for key in ("a" * 64, "b" * 64 + "-0-4095"):
        cache.put(key, torch.zeros(3))
    for path in (cache.folder / "notes.txt", tmp_path / "features/mine" / ("c" * 64), tmp_path / "features/list"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    feature_cache.trim([])
    assert list(contents(tmp_path).values()) == [b"mine"] * 3


def test_a_run_that_failed_before_any_work_does_not_block_another(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(ClassificationTask, "run_round", lambda *_: 1 / 0)
        visrec_torch.train("svm", output_dir=tmp_path)
    assert visrec_torch.train("svm", output_dir=tmp_path, model=QUICK).metrics["accuracy"] > 0.6


def test_a_second_run_waits_for_the_first(tmp_path, monkeypatch):
    waits = threading.Event()
    monkeypatch.setattr("visrec_torch.run.jobs.say", lambda line: line.startswith("Waiting") and waits.set())
    with ThreadPoolExecutor() as pool:
        with locked(tmp_path):
            second = pool.submit(visrec_torch.train, "svm", output_dir=tmp_path, model=QUICK)
            assert waits.wait(60)
            assert [path.name for path in tmp_path.iterdir()] == [".visrec.lock"]
        assert second.result().metrics["accuracy"] > 0.6


def test_a_lock_has_one_holder_although_its_file_is_removed(tmp_path):
    holders = []

    def hold(_):
        with locked(tmp_path):
            holders.append(1)
            time.sleep(0.002)
            return len(holders), holders.pop()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(hold, range(40))) == {(1, 1)}


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:300] + bytes(300) + data[600:]]
)
def test_a_damaged_checkpoint_costs_only_time(damage, sample_run, tmp_path):
    checkpoint = shutil.copytree(STOPPED_RUN, tmp_path / "run") / "checkpoint.ckpt"
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    assert visrec_torch.train("svm", output_dir=checkpoint.parent).metrics == sample_run("svm").metrics


def test_a_schedulers_variables_and_all_devices(tmp_path, monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    assert visrec_torch.train("svm", output_dir=tmp_path, model=QUICK, trainer={"devices": -1}).metrics["error"] < 0.4


def test_max_time_stops_after_a_round_and_counts_from_each_start(tmp_path):
    options = {"output_dir": tmp_path, "model": QUICK, "trainer": {"max_time": {"milliseconds": 400}}}
    real, rounds = ClassificationTask.run_round, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ClassificationTask, "run_round", lambda *a: time.sleep(0.4) or rounds.append(a[1]) or real(*a))
        for number in (1, 2):
            with pytest.raises(InputError, match=f"stopped after round {number} of 3"):
                visrec_torch.train("svm", **options)
        assert visrec_torch.train("svm", **options).metrics["accuracy"] > 0.6
    assert rounds == [0, 1, 2]


def test_loops_compile_where_numba_has_nowhere_to_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert compile_loop(lambda x: x + 1)(2) == 3


@pytest.fixture
def signalled(monkeypatch):
    """Sends a signal in the middle of the second round. Gives the rounds that ended."""

    def arrange(number):
        real, ended, sent = ClassificationTask.run_round, [], []

        def run_round(task, turn):
            if turn == 1 and not sent:
                sent.append(number)
                signal.raise_signal(number)
            ended.append(turn)
            return real(task, turn)

        monkeypatch.setattr(ClassificationTask, "run_round", run_round)
        return ended

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    yield arrange
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_sigterm_stops_a_command_at_once_and_it_resumes(signalled, tmp_path):
    ended, words = signalled(signal.SIGTERM), ["train", *WORDS, f"output_dir={tmp_path}"]
    result = CliRunner().invoke(app, words)
    assert (result.exit_code, ended) == (143, [0])
    assert "Stopped. The same command resumes" in result.output
    assert (CliRunner().invoke(app, words).exit_code, ended) == (0, [0, 1, 2])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_ctrl_c_reaches_a_python_caller_as_itself(signalled, tmp_path):
    signalled(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        visrec_torch.train("svm", output_dir=tmp_path, model=QUICK)


CALLER = """
import signal, sys, visrec_torch
signal.signal(signal.SIGTERM, mine := lambda *_: print("my handler"))
signal.signal(signal.SIGHUP, signal.SIG_DFL)
try:
    trainer = {"devices": 2, "accelerator": "cpu"}
    visrec_torch.train("svm", output_dir=sys.argv[1], model={"folds": 200}, trainer=trainer)
except visrec_torch.InputError as error:
    print(error, signal.getsignal(signal.SIGTERM) is mine, signal.getsignal(signal.SIGHUP) == signal.SIG_DFL)
"""


def test_sigterm_ends_two_processes_and_gives_the_caller_its_handlers_back(tmp_path):
    command = [sys.executable, "-c", CALLER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        while not (tmp_path / "checkpoint.ckpt").exists() and run.poll() is None:
            time.sleep(0.02)
        run.terminate()
        said = run.communicate(timeout=25)[0]  # after 30 seconds torchrun would kill them
    assert said == "my handler\nThe run was stopped by SIGTERM. The same command resumes it. True True\n"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["visrec"])
    monkeypatch.setenv("COLUMNS", "200")
    return lambda *words: CliRunner().invoke(app, ["train", "-m", *words], catch_exceptions=False)


def test_a_sweep_goes_on_past_a_bad_value_and_takes_new_ones(sweep, tmp_path):
    result = sweep(*WORDS, "model.C=0.01,-1,10", "output_dir=sweep")
    rows = [line.split() for line in result.stdout.rpartition("Settings")[2].splitlines() if "model.C" in line]
    assert [row[:2] for row in rows] == [["model.C=10", "2"], ["model.C=0.01", "0"], ["model.C=-1", "failed"]]
    assert result.exit_code == 1
    before = contents(tmp_path / "sweep" / "2")
    assert sweep(*WORDS, "model.C=0.01,0.1,1,10", "output_dir=sweep").exit_code == 0
    assert contents(tmp_path / "sweep" / "2") == before
    accuracies = [json.loads((tmp_path / f"sweep/{job}/metrics.json").read_text())["accuracy"] for job in (0, 1, 3, 2)]
    assert accuracies == sorted(accuracies)


def test_a_sweep_over_experiments(sweep, tmp_path):
    result = sweep("experiment=svm,robust_pca", "data.classes=[1,2]")
    assert result.exit_code == 0
    assert all(word in result.stdout.rpartition("Settings")[2] for word in ("validation_accuracy", "validation_error"))
    assert len(list(tmp_path.glob("outputs/experiments-sweep-*/[01]/metrics.json"))) == 2
