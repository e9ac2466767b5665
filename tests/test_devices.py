"""The GPU's paths on a stand-in, whose tensors compute on the CPU, claim to be on CUDA, and refuse to mix with others.

It finds a tensor that is left behind, and runs the branches for a GPU. It says nothing of CUDA's own kernels.
"""

from pathlib import Path

import pytest
import torch
from sklearn.datasets import make_blobs
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import visrec_torch
from visrec_torch.features.resizing import resize
from visrec_torch.sklearn import SVC, SVCCV, LinearSVC

RELEASED = Path(__file__).parent / "released"
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
ANSWERS = {"device": CUDA, "is_cpu": False, "is_cuda": True}
MAY_MIX = {"copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __deepcopy__(self, memo):
        return self.clone()


def names_cuda(value):
    return isinstance(value, torch.device | str) and str(value).startswith("cuda")


def check(name, arguments, options):
    tensors = [value for value in tree_leaves((arguments, options)) if isinstance(value, torch.Tensor)]
    remote = any(isinstance(tensor, OnDevice) for tensor in tensors)
    if remote and name in ("numpy", "__array__"):
        raise TypeError("A CUDA tensor is no NumPy array.")
    if remote and name == "interpolate" and not arguments[0].is_floating_point():
        raise TypeError("CUDA does not resize bytes.")
    if name in ("__getitem__", "__setitem__"):  # indices may lie on the CPU, and a slice may be copied across
        indexed = any(isinstance(part, torch.Tensor | list) for part in tree_leaves(arguments[1]))
        if isinstance(arguments[0], OnDevice) or not indexed:
            tensors = [value for value in (arguments[0], *arguments[2:]) if indexed and isinstance(value, torch.Tensor)]
        else:
            tensors = [value for value in tensors if value.dim() > 0 or value is not arguments[-1]]
        remote = any(isinstance(tensor, OnDevice) for tensor in tensors)
    scalars_pass = name not in ("stack", "cat")
    local = [t for t in tensors if not isinstance(t, OnDevice) and (t.dim() > 0 or not scalars_pass)]
    if remote and local and name not in MAY_MIX:
        raise RuntimeError(f"{name} has tensors on both CUDA and the CPU.")
    return remote if name != "__getitem__" else isinstance(arguments[0], OnDevice)


class StandIn(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        first = arguments[0] if arguments else None
        if name == "__get__" and isinstance(first, OnDevice) and function.__self__.__name__ in ANSWERS:
            return ANSWERS[function.__self__.__name__]
        if function is torch.device or name == "_parse_to":
            return function(*arguments, **options)
        target = options.get("device") or {"cpu": CPU, "cuda": CUDA}.get(name)
        if name == "to" and len(arguments) > 1 and not isinstance(arguments[1], torch.dtype | None):
            place = arguments[1]
            target = (CUDA if isinstance(place, OnDevice) else CPU) if isinstance(place, torch.Tensor) else place
            arguments = first, CPU if names_cuda(place) else place, *arguments[2:]
        if target is None:
            remote = check(name, arguments, options)
        else:
            remote = names_cuda(target)
            options |= {"device": CPU} if "device" in options else {}
        result = first if name == "cuda" else function(*arguments, **options)
        if name in ("copy_", "expand_as", "view_as"):
            remote = isinstance(first, OnDevice)
        if target is not None and result is first and remote != isinstance(first, OnDevice):
            result = result.clone()
        kind = OnDevice if remote else torch.Tensor
        if target is None and not remote:
            return result
        return tree_map_only(torch.Tensor, lambda t: t if type(t) is kind else t.as_subclass(kind), result)


@pytest.fixture(autouse=True)
def _without_triton(monkeypatch):
    monkeypatch.setattr("visrec_torch.solvers.smo._triton_works", False)


@pytest.mark.parametrize("mistake", [torch.add, lambda there, here: here[there], lambda there, _: there.numpy()])
def test_the_stand_in_refuses_what_cuda_refuses(mistake):
    with StandIn(), pytest.raises((RuntimeError, TypeError), match="CUDA"):
        mistake(torch.arange(3, device="cuda"), torch.arange(3))


def test_resizing_gives_the_cpus_bytes():
    for height, width, *size in [*torch.randint(1, 300, (150, 4)).tolist(), [40, 4000, 80, 9], [64, 64, 32, 64]]:
        image = torch.randint(256, (2, height, width, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
        with StandIn():
            found = resize(image.to(CUDA), *size).cpu()
        assert torch.equal(found, resize(image, *size)), (height, width, size)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_model_gives_the_cpus_answers(path):
    image = visrec_torch.read_image(RELEASED / "image.png")
    model, inputs = (
        visrec_torch.load(path),
        torch.rand(2, 6) if path.stem == "svm" else torch.stack([image, image.flip(2)]),
    )
    if path.stem == "classify_pretrained":
        pytest.skip("the stand-in moves buffers, and not parameters")
    expected = model(inputs)
    with StandIn():
        found = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), model.to(CUDA)(inputs.to(CUDA)))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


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
def test_an_estimator_gives_the_cpus_answers(estimator, monkeypatch):
    x, y = make_blobs(300, 5, cluster_std=3, random_state=0)
    expected = estimator.set_params(device="cpu").fit(x / 5, y).predict(x / 5)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with StandIn():
        assert (estimator.set_params(device="cuda").fit(x / 5, y).predict(x / 5) == expected).mean() > 0.99


@pytest.mark.parametrize("experiment", ["bag_of_keypoints", "coil_tournament", "dpm", "gender_svm", "hog_detector"])
def test_training_gives_the_cpus_figure(experiment, sample_run, tmp_path, monkeypatch):
    def run(task, *arguments, **options):
        with torch.no_grad(), StandIn():
            task.on_train_start()
            for number in range(task.round_count):
                task.finished.append(task.run_round(number))

    expected = sample_run(experiment).metrics
    monkeypatch.setattr("visrec_torch.tasks.rounds.RoundTask.run", run)
    monkeypatch.setattr("visrec_torch.tasks.rounds.RoundTask.device", CUDA)
    found, key = visrec_torch.train(experiment, output_dir=tmp_path).metrics, "ap" if "ap" in expected else "error"
    assert found[key] == pytest.approx(expected[key], abs=0.05)
