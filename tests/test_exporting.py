import subprocess
import sys
from pathlib import Path

import pytest
import torch

import visrec_torch
from visrec_torch import features, kernels
from visrec_torch._utils.fusing import fusing
from visrec_torch.data.samples import make_sample

WITHOUT_THE_LIBRARY = """
import json, sys, torch
sys.modules["visrec_torch"] = None
for path in sys.argv[1:]:
    inputs, expected, classes = torch.load(path + ".cases")
    extra = {"classes.json": ""}
    if path.endswith(".pt"):
        model = torch.jit.load(path, None, extra)
    else:
        model = torch.export.load(path, extra_files=extra).module()
    torch.testing.assert_close(model(inputs), expected, atol=1e-4, rtol=0)
    assert json.loads(extra["classes.json"]) == classes == getattr(model, "classes", classes)
    if path.endswith(".pt2"):
        assert "cpu" not in model.code
        moved = model.to("meta")(inputs.to("meta"))
        assert all(value.is_meta for value in (moved.values() if isinstance(moved, dict) else [moved]))
    else:
        assert 'value="cpu"' not in str(model.inlined_graph)
print("equal")
"""
FORMATS = dict.fromkeys(["gender_svm", "svm", "coil_tournament", "coil_robust", "classify", "gender_best"], ".pt .pt2")
FORMATS |= dict.fromkeys(["bag_of_keypoints", "weak_geometry", "set_kernels", "hog_detector", "haar_components"], ".pt")
FORMATS |= {"dpm": ".pt", "dpm_viewpoint": ".pt", "self_training": ".pt", "robust_pca": ".pt .pt2"}
FORMATS["detect_pretrained"] = ".pt"
FORMATS["classify_pretrained"] = ".pt .pt2"


def new_inputs(experiment):
    if experiment in ("hog_detector", "haar_components", "dpm", "dpm_viewpoint", "self_training", "detect_pretrained"):
        return torch.stack([scene.source for scene in make_sample("scenes", draw=1).test[1:4]])
    return make_sample("vectors" if experiment == "svm" else "objects", draw=1).items[:3]


@pytest.mark.parametrize("suffix", [pytest.param(".pt", marks=pytest.mark.torchscript), ".pt2"])
@pytest.mark.parametrize("experiment", FORMATS)
def test_exported_files_need_only_torch(experiment, suffix, sample_run, tmp_path):
    model, file, inputs = sample_run(experiment).model, tmp_path / f"model{suffix}", new_inputs(experiment)
    if suffix not in FORMATS[experiment].split():
        with pytest.raises(visrec_torch.InputError, match="TorchScript"):
            visrec_torch.export(model, file)
        return
    if experiment != "svm":
        mixed = [inputs[0], inputs[1, :, :70], inputs[2].repeat(1, 6, 3)]
        inputs = mixed if suffix == ".pt" else inputs.repeat(1, 1, 5, 1)
    visrec_torch.export(model, file)
    with fusing(False):  # test_fused holds the loops to these definitions
        torch.save((inputs, model(inputs), model.classes), f"{file}.cases")
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_LIBRARY, file], capture_output=True, text=True)
    assert done.stdout.strip() == "equal", done.stderr[-600:]


def test_without_torchscript_one_line_names_the_ways_out(monkeypatch, tmp_path):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    with pytest.raises(visrec_torch.InputError, match=r"^[^\n]*\[torchscript\][^\n]*\.pt2[^\n]*$"):
        visrec_torch.export(visrec_torch.load("car"), tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


def test_importing_the_library_needs_nothing_of_torchscript():
    script = (
        "import torch, torchvision; torch.jit = None;"
        "from visrec_torch import classifiers, detection, exporting, features, inference, kernels, storage, subspace"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("experiment", FORMATS)
def test_a_model_follows_its_input_to_any_device(experiment, sample_run, device):
    model = visrec_torch.load(sample_run(experiment).output_dir)
    items = new_inputs(experiment)
    expected, items = model(items), items.to(device)
    model.to(device)
    with torch.device("meta"):
        torch.testing.assert_close(model(items), expected, atol=1e-3, rtol=0, check_device=False)
    held = [value for module in model.to("meta").modules() for value in (*vars(module).values(), *module.buffers())]
    assert all(value.is_meta for value in held if isinstance(value, torch.Tensor))


def test_inference_imports_no_training_framework(sample_run):
    script = (
        "import sys, numpy, visrec_torch; visrec_torch.predict(sys.argv[1], numpy.zeros((9, 9)));"
        "print(*{'lightning', 'hydra', 'matplotlib', 'numba', 'scipy', 'sklearn', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, sample_run("gender_svm").output_dir]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "torch"


def test_every_experiment_is_listed():
    assert set(FORMATS) == {path.stem for path in (Path(__file__).parents[1] / "conf" / "experiment").iterdir()}


@pytest.mark.torchscript
@pytest.mark.parametrize("name", sorted(set(kernels.__all__) - {"DistanceKernel", "Kernel"}))
def test_every_kernel_scripts(name):
    kernel = getattr(kernels, name)()
    for rows in (5, 130):  # large inputs take another path
        x = torch.rand(rows, 4, 6) if name in ("Kondor", "Wallraven") else torch.rand(rows, 6)
        torch.testing.assert_close(torch.jit.script(kernel)(x, x), kernel(x, x))


@pytest.mark.torchscript
@pytest.mark.parametrize(
    "name", ["ColourHistogram", "DenseSIFT", "HOG", "Haar", "LBP", "SIFT", "SIFTMoments", "TexturedHOG"]
)
def test_every_feature_scripts(name):
    feature, images = getattr(features, name)(), list(make_sample("objects").items[:2])
    with fusing(False):
        torch.testing.assert_close(torch.jit.script(feature)(images), feature(images))
