"""Each fused loop against its torch definition, and when the loops run."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import visrec_torch
from visrec_torch import features
from visrec_torch._utils import fusing as gate
from visrec_torch._utils.fusing import fusing
from visrec_torch._utils.loops import share_out, share_range
from visrec_torch.detection.dpm.feature_pyramid import hog_pyramid
from visrec_torch.detection.pyramid import build_pyramid
from visrec_torch.detection.rigid.templates import correlate
from visrec_torch.features.resizing import resize

RELEASED = Path(__file__).parent / "released"
PHOTO = visrec_torch.read_image(RELEASED / "image.png")


@pytest.fixture(autouse=True)
def _in_many_parts(monkeypatch):
    """So that tiny inputs meet the seams between the threads' shares."""
    monkeypatch.setattr("visrec_torch._utils.loops._LEAST_SHARE", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


def both(function, *arguments):
    with fusing(True):
        fused = function(*arguments)
    with fusing(False):
        return fused, function(*arguments)


def batches(count, least, most=90):
    """Grey and colour, in both layouts in memory: noise, and smooth images with flat areas."""
    for number in range(count):
        height, width = torch.randint(least, most, (2,)).tolist()
        batch = torch.randint(256, (1 + number % 2, 3 if number % 3 else 1, height, width), dtype=torch.uint8)
        if number % 4 > 1:
            batch = resize(batch[..., :5, :5], height, width).clamp(60, 200)
        yield batch.contiguous(memory_format=torch.channels_last) if number % 5 > 2 else batch


@pytest.mark.parametrize("kind", [features.HOG, features.TexturedHOG])
@pytest.mark.parametrize("cell", [2, 4, 6, 8, 16])
def test_hog(kind, cell):
    for batch in batches(12, 3 * cell - cell // 2):
        torch.testing.assert_close(*both(kind(cell), batch), atol=2e-5, rtol=0)


def test_pyramids():
    for batch in batches(12, 1):
        fused, defined = both(build_pyramid, batch, [2.3, 1.0, 0.7, 0.45, 0.3, 0.1], int(torch.randint(20, ())))
        assert torch.equal(fused.canvas, defined.canvas)
        fused, defined = both(hog_pyramid, [batch], int(torch.randint(-2, 4, ())), [5], 2)
        torch.testing.assert_close(fused.cells, defined.cells, atol=2e-5, rtol=0)


def test_templates():
    for channels, rows, columns, height, width in torch.randint(1, 14, (40, 5)).tolist():
        maps, weights = (
            torch.randn(2, channels, rows + height - 1, columns + 2 * width - 2),
            torch.randn(channels, rows, columns),
        )
        torch.testing.assert_close(*both(correlate, maps, weights), atol=1e-4, rtol=1e-5)
    with fusing(True), pytest.raises(ValueError, match="maps of 3 channels, not 2"):
        correlate(torch.ones(1, 2, 4, 4), torch.ones(3, 2, 2))


def test_dense_sift():
    for number, batch in enumerate(batches(24, 28)):
        module = features.DenseSIFT(1 + number % 7, 4 * (1 + number % 6), root=number % 2 == 0)
        fused, defined = both(module.grid, batch)
        torch.testing.assert_close(fused.square(), defined.square(), atol=1e-4, rtol=0)  # a root magnifies rounding


@pytest.mark.parametrize(
    "module",
    [
        features.SIFT(),
        features.SIFT(contrast=0.01, upsample=False, upright=True),
        features.SIFT("harris_affine"),
        features.LocalFeatures(features.DifferenceOfGaussians(), features.Jet()),
    ],
    ids=["sift", "upright", "harris", "jet"],
)
def test_keypoints(module):
    """Rounding decides a few keypoints that lie on a threshold."""
    noise = resize(torch.randint(256, (2, 1, 35, 40), dtype=torch.uint8), 141, 162)
    images, matched, total = [PHOTO, *noise, *(batch[0] for batch in batches(6, 1, 40))], 0, 0
    for fused, defined in zip(*both(module, images), strict=True):
        total += max(len(fused["keypoints"]), len(defined["keypoints"]))
        ours, theirs = (torch.cat([one["keypoints"], one["descriptors"]], 1) for one in (fused, defined))
        matched += int((torch.cdist(ours, theirs, p=torch.inf) < 0.01).any(1).sum())
    assert total > 300
    assert matched > 0.98 * total


@pytest.mark.parametrize("name", ["hog_detector", "haar_components", "dpm", "self_training", "classify"])
def test_whole_models(name):
    model = visrec_torch.load(RELEASED / "0.3.0" / f"{name}.safetensors")
    torch.testing.assert_close(*both(model, [PHOTO, PHOTO.flip(2), PHOTO[:, 9:]]), atol=1e-3, rtol=1e-4)


def test_gradients_come_from_the_definition():
    weights = torch.ones(2, 2, 2, requires_grad=True)
    with fusing(True):
        correlate(torch.ones(1, 2, 3, 4), weights).sum().backward()
    assert weights.grad.unique().tolist() == [6]


FIRST_CALLS = """
import sys, visrec_torch
from visrec_torch import cli, features
released = sys.argv[1]
call = {call}
for _ in range(2):
    call()
    print("numba" in sys.modules, file=sys.stderr)
"""


@pytest.mark.parametrize(
    "call",
    [
        "lambda: cli.app(['predict', 'car', released + '/image.png', '--viewpoints'], standalone_mode=False)",
        "lambda: features.SIFT()([visrec_torch.read_image(released + '/image.png')])",
    ],
    ids=["command", "module"],
)
def test_a_first_call_waits_for_no_loop_and_the_second_has_them(call):
    command = [sys.executable, "-c", FIRST_CALLS.format(call=call), RELEASED]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr.split() == ["False", "True"]


def test_a_first_predict_changes_to_the_loops_once_they_repay(monkeypatch):
    model, choices = visrec_torch.load(RELEASED / "0.3.0" / "hog_detector.safetensors"), []
    model.register_forward_hook(lambda *_: choices.append(gate.loops_repay()))
    monkeypatch.setattr(gate, "_has_been_called", False)
    monkeypatch.setattr("visrec_torch.inference._PIXELS", 1)
    monkeypatch.setattr("visrec_torch.inference.REPAYING_PIXELS", 2 * PHOTO[0].numel())
    visrec_torch.predict(model, [PHOTO] * 4)
    assert choices == [False, False, True, True]


def covered(count):
    parts = []
    share_range(lambda first, last: parts.extend(range(first, last)), count, 10)
    return sorted(parts)


def test_threads_share_every_item_once_and_pass_errors_on():
    assert all(covered(count) == list(range(count)) for count in range(30))
    with pytest.raises(ZeroDivisionError):
        share_out(lambda number: 1 / number, range(-9, 9))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    covered(20)
    worker = multiprocessing.get_context("fork").Process(target=covered, args=[20])
    worker.start()
    worker.join(20)
    assert worker.exitcode == 0
