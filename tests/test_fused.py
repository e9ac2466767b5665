"""Each fused loop against its torch definition, and when the loops run."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from scipy.sparse import csr_array

import visrec_torch
from visrec_torch import features
from visrec_torch._utils import fusing as gate
from visrec_torch._utils.fusing import fusing
from visrec_torch._utils.loops import share_out, share_range
from visrec_torch.detection.dpm.feature_pyramid import hog_pyramid
from visrec_torch.detection.dpm.model import PartModel, best_windows
from visrec_torch.detection.ops import batched_nms, peaks
from visrec_torch.detection.pyramid import build_pyramid
from visrec_torch.detection.rigid.templates import correlate
from visrec_torch.features.resizing import resize
from visrec_torch.kernels import ChiSquared
from visrec_torch.sparse import SparseRows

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
        torch.testing.assert_close(*both(correlate, maps, weights, None), atol=1e-4, rtol=1e-5)
        wanted = torch.rand(2, height, 2 * width - 1) < 0.2
        fused, defined = both(correlate, maps, weights, wanted)
        torch.testing.assert_close(fused[wanted], defined[wanted], atol=1e-4, rtol=1e-5)
    with fusing(True), pytest.raises(ValueError, match="maps of 3 channels, not 2"):
        correlate(torch.ones(1, 2, 4, 4), torch.ones(3, 2, 2), None)


@pytest.mark.parametrize("by_union", [False, True])
def test_nms(by_union):
    for count in (1, 2, 30, 900):
        corners, scores = torch.rand(count, 2) * 100, torch.randn(count).round(decimals=1)
        boxes = torch.cat([corners, corners + 5 + torch.rand(count, 2) * 30], 1)
        arguments = boxes, scores, torch.randint(2, (count,)) * 3, 0.4, 400, by_union
        torch.testing.assert_close(*both(batched_nms, *arguments), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("channels", "side"), [(32, 6), (11, 5), (3, 2)])
@pytest.mark.parametrize("exact", [False, True])
def test_part_models(channels, side, exact):
    anchors, costs = torch.randint(3, (2, 9, 2)), torch.rand(2, 9, 4) / 10
    filters = torch.randn(2, 5, 6, channels) / 9, [(5, 4), (4, 6)], torch.randn(2, 9, side, side, channels) / 9
    model = PartModel(*filters, anchors, costs, torch.randn(2, 2), torch.zeros(2, 21, 4))
    for batch in batches(4, 20):
        pyramid = hog_pyramid([batch], 0, [3], 2)
        pyramid = pyramid._replace(cells=pyramid.cells[..., -channels:])
        fused, defined = both(model.scan, pyramid, 1, exact)
        torch.testing.assert_close(fused, defined, atol=1e-4, rtol=0)
        windows = best_windows(*defined, 4)[1].flatten(0, 2)
        torch.testing.assert_close(*(scores for scores, _ in both(model, pyramid, windows)), atol=1e-4, rtol=0)


def test_peaks():
    for floor in (-torch.inf, 0.5):
        scores = torch.randn(3, 20, 30).round().where(torch.rand(3, 20, 30) < 0.6, -torch.inf)
        assert torch.equal(*both(peaks, scores, floor))


def test_moments():
    for batch in batches(6, 40):
        torch.testing.assert_close(*both(features.SIFTMoments(grids=[[1, 1], [2, 2]]), batch), atol=1e-4, rtol=0)


def test_kernels():
    for rows, others, width in [(1, 1, 1), (130, 129, 9), *torch.randint(1, 150, (10, 3)).tolist()]:
        x, z = (torch.randn(count, width).clamp(min=0) for count in (rows, others))
        torch.testing.assert_close(*both(ChiSquared().compare, x, z), atol=2e-4, rtol=1e-4)
        left, right = (SparseRows.from_scipy(csr_array(side.numpy())) for side in (x, z))
        for products in both(left.inner_products, right):
            torch.testing.assert_close(products, x @ z.T, atol=1e-4, rtol=0)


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


@pytest.mark.parametrize("name", ["hog_detector", "haar_components", "dpm", "self_training", "classify", "gender_best"])
def test_whole_models(name):
    model = visrec_torch.load(RELEASED / "0.3.0" / f"{name}.safetensors")
    torch.testing.assert_close(*both(model, [PHOTO, PHOTO.flip(2), PHOTO[:, 9:]]), atol=1e-3, rtol=1e-4)


def test_gradients_come_from_the_definition():
    weights = torch.ones(2, 2, 2, requires_grad=True)
    with fusing(True):
        correlate(torch.ones(1, 2, 3, 4), weights, None).sum().backward()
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


@pytest.mark.parametrize("has_openmp", [True, False])
def test_threads_share_every_item_once_and_pass_errors_on(has_openmp, monkeypatch):
    if not has_openmp:
        monkeypatch.setattr("visrec_torch._utils.loops._OPENMP_REGION", None)
    assert all(covered(count) == list(range(count)) for count in range(30))
    meeting = threading.Barrier(3, timeout=20)  # it breaks unless three jobs run at once
    share_out(lambda _: meeting.wait(), range(3))
    with pytest.raises(ZeroDivisionError):
        share_out(lambda number: 1 / number, range(-9, 9))
