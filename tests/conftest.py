import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image

import visrec_torch
from visrec_torch._utils.fusing import loops_repay
from visrec_torch.exporting import has_torchscript

ROOT = Path(__file__).parent.parent
# A tiny network with random weights, in place of one that is downloaded.
OFFLINE = {
    "classify_pretrained": {
        "model.backbone": "test_vit",
        "model.size": 64,
        "model.features.network.extract._target_": "visrec_torch.features.Backbone",
    },
    "detect_pretrained": {
        "+model.features._target_": "visrec_torch.features.NetworkMap",
        "+model.features.name": "test_vit",
        "model": {"cells": 200, "steps": 120, "width": 16},
    },
}
NEEDS_CUDA = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("torchscript") and not has_torchscript():
        pytest.skip(f"torch {torch.__version__} has no TorchScript: install the extra torchscript")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["module", pytest.param("scripted", marks=pytest.mark.torchscript)])
def in_either_form(request):
    """Gives a module as it is, and then as TorchScript."""
    return torch.jit.script if request.param == "scripted" else lambda module: module


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _past_the_first_call():
    """So that the fused loops run in every test, whichever comes first."""
    loops_repay()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISREC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def sample_run(tmp_path_factory):
    """An experiment on its sample, trained once for all the tests that ask, in whichever worker."""
    pytest.importorskip("hydra")  # a bare GPU machine may lack it
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder

    @cache
    def run(experiment):
        options = OFFLINE.get(experiment, {})
        with FileLock(folder / f"{experiment}.lock"), torch.random.fork_rng([]):
            torch.manual_seed(0)  # for a random network, whichever test comes first
            return visrec_torch.train(experiment, output_dir=folder / experiment, **options)

    return run


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Leaves in `tmp_path` a run that failed in its third round. Gives the list of rounds begun, which goes on."""

    def stop(experiment, task_class):
        real, rounds = task_class.run_round, []

        def fail_once(task, number):
            rounds.append(number)
            if rounds == [0, 1, 2]:
                raise OSError("disk full")
            return real(task, number)

        monkeypatch.setattr(task_class, "run_round", fail_once)
        with pytest.raises(OSError, match="disk full"):
            visrec_torch.train(experiment, output_dir=tmp_path)
        return rounds

    return stop


@pytest.fixture
def photos(tmp_path):
    """Two classes of noisy ramps, in mixed sizes, under a name that Hydra's grammar would trip on."""
    root, rng = tmp_path / "my photos, [é] (1)", np.random.default_rng(0)
    for axis, name in enumerate(["across", "down <b>"]):
        (root / name).mkdir(parents=True)
        for number in range(10):
            shape = 40 + number, 36
            ramp = np.indices(shape)[1 - axis] * 4 + rng.integers(0, 60, shape)
            Image.fromarray(ramp.astype(np.uint8)).save(root / name / f"{name[0]}{number}.png")
    return root
