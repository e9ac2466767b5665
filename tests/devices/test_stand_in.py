"""Inference and the estimators on the GPU's paths."""

from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from sklearn.datasets import make_blobs
from torch.utils._pytree import tree_map_only

import visrec_torch
from visrec_torch.data.samples import make_sample
from visrec_torch.detection.pyramid import build_pyramid
from visrec_torch.features.resizing import resize
from visrec_torch.sklearn import SVC, SVCCV, LinearSVC

RELEASED = Path(__file__).parents[1] / "released"
MODELS = sorted((RELEASED / "0.3.0").glob("*.safetensors"))
CUDA = torch.device("cuda", 0)
# About a fifth above today's counts for two small images, so that a loop over rows or windows shows.
LAUNCHES = {"bag_of_keypoints": 1150, "classify": 1250, "dpm": 1700, "dpm_viewpoint": 7400, "gender_best": 1950}
LAUNCHES |= {"haar_components": 1300, "weak_geometry": 1200}


@pytest.mark.parametrize(
    "mistake",
    [torch.add, lambda there, here: here[there], lambda there, _: there.numpy(), lambda there, _: there @ there],
)
def test_the_stand_in_refuses_what_cuda_refuses(mistake, stand_in):
    with stand_in(), pytest.raises((RuntimeError, TypeError), match="CUDA"):
        mistake(torch.arange(3, device="cuda"), torch.arange(3))


def test_resizing_gives_the_cpus_bytes(stand_in):
    for height, width, *size in [*torch.randint(1, 300, (150, 4)).tolist(), [40, 4000, 80, 9], [64, 64, 32, 64]]:
        image = torch.randint(256, (2, height, width, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
        with stand_in():
            found = resize(image.to(CUDA), *size).cpu()
        assert torch.equal(found, resize(image, *size)), (height, width, size)


def inputs_for(path):
    image = visrec_torch.read_image(RELEASED / "image.png")
    return torch.rand(2, 6) if path.stem == "svm" else torch.stack([image, image.flip(2)])


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_model_gives_the_cpus_answers(path, stand_in):
    model, inputs = visrec_torch.load(path), inputs_for(path)
    expected = model(inputs)
    with stand_in() as gpu:
        found = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), model.to(CUDA)(inputs.to(CUDA)))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert 0 < gpu.kernels.launches < LAUNCHES.get(path.stem, 1000)


@pytest.mark.parametrize("name", ["classify", "gender_best", "gender_svm", "coil_tournament", "coil_robust"])
def test_a_classifiers_whole_batch_fits_a_small_gpu(name, kernels):
    model = visrec_torch.load(RELEASED / "0.3.0" / f"{name}.safetensors").to("meta")
    with kernels() as counted:
        model(torch.empty(128, 3, 256, 256, dtype=torch.uint8, device="meta"))
    assert 128 * 3 * 256**2 <= counted.peak < 2 * 2**30


def test_the_scores_of_a_large_pyramid_fit_a_small_gpu(kernels):
    scorer = visrec_torch.load(RELEASED / "0.3.0" / "hog_detector.safetensors").scorer.to("meta")
    with kernels() as counted:
        scorer(build_pyramid(torch.empty(1, 3, 3000, 4000, dtype=torch.uint8, device="meta"), [1, 0.8, 0.6], 24))
    assert 3 * 3000 * 4000 < counted.peak < 2 * 2**30


@pytest.mark.torchscript
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_torchscript_gives_the_same_answers_once_it_fuses(path):
    """On CUDA it fuses element-wise steps after a first, profiling call. On the CPU it must be told to."""
    model, inputs = visrec_torch.load(path), inputs_for(path)[:1]
    inputs = inputs if inputs.ndim == 2 else resize(inputs, 128, 64)
    before = torch._C._jit_can_fuse_on_cpu(), torch._C._jit_get_te_must_use_llvm_cpu()
    torch._C._jit_override_can_fuse_on_cpu(True)
    torch._C._jit_set_te_must_use_llvm_cpu(False)
    try:
        scripted = torch.jit.script(model)
        expected = model(inputs)
        for _ in range(2):
            torch.testing.assert_close(scripted(inputs), expected, atol=1e-3, rtol=1e-3)
        fused = "TensorExprGroup" in str(torch.jit.last_executed_optimized_graph())
        assert fused or path.stem == "classify_pretrained"
    finally:
        torch._C._jit_override_can_fuse_on_cpu(before[0])
        torch._C._jit_set_te_must_use_llvm_cpu(before[1])


@pytest.mark.parametrize("fault", [ImportError("No module named 'triton'"), RuntimeError("Failed to find C compiler")])
def test_a_fit_is_right_where_triton_cannot_run(fault, stand_in, monkeypatch, capsys):
    x, y = make_blobs(100, 5, cluster_std=3, random_state=0)
    expected, broken = SVC(device="cpu").fit(x, y).decision_function(x), Mock(run=Mock(side_effect=fault))
    monkeypatch.setattr("visrec_torch.solvers.smo._triton_works", True)
    monkeypatch.setattr("visrec_torch.solvers.smo_triton", broken, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    with stand_in():
        assert SVC(device="cuda").fit(x, y).decision_function(x) == pytest.approx(expected, abs=0.01)
    assert (broken.run.call_count, capsys.readouterr().err.count(str(fault))) == (1, 1)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(probability=True),
        SVC(cache_size=0.1),
        SVCCV(Cs=[1, 10], kernel="linear"),
        LinearSVC(loss="hinge"),
        LinearSVC(penalty="l1"),
        LinearSVC(multi_class="crammer_singer"),
    ],
    ids=repr,
)
def test_an_estimator_gives_the_cpus_answers(estimator, stand_in, monkeypatch):
    x, y = make_blobs(300, 5, cluster_std=3, random_state=0)
    expected = estimator.set_params(device="cpu").fit(x / 5, y).predict(x / 5)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with stand_in():
        assert (estimator.set_params(device="cuda").fit(x / 5, y).predict(x / 5) == expected).mean() > 0.99


def test_a_pretrained_detector_runs_a_batch_in_the_launches_of_one_image(sample_run, stand_in):
    model, images = visrec_torch.load(sample_run("detect_pretrained").output_dir), make_sample("scenes").test[:8]
    images, launches = torch.stack([scene.source for scene in images]), []
    expected = model(images)
    for count in (1, 8):
        with stand_in() as gpu:
            found = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), model.to(CUDA)(images[-count:].to(CUDA)))
        launches.append(gpu.kernels.launches)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert launches[1] < 1.3 * launches[0]
