"""What a call costs a GPU in launches and waits, counted on the stand-in."""

from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_digits, make_classification
from torch.utils._pytree import tree_map_only

import visrec_torch
from visrec_torch.features.resizing import resize, resize_each
from visrec_torch.sklearn import SVC, LinearSVC
from visrec_torch.solvers import primal, smo_numba

RELEASED = Path(__file__).parents[1] / "released"
PHOTO = visrec_torch.read_image(RELEASED / "image.png")
CUDA = torch.device("cuda", 0)
SIZES = [(150, 200), (200, 150), (120, 240), (160, 160), (133, 200), (200, 133), (150, 201), (90, 120)]


def counted(stand_in, model, images):
    """The answers, and the launches of a second call."""
    with stand_in():
        model, images = model.to(CUDA), [image.to(CUDA) for image in images]
        answers = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), model(images))
    with stand_in() as gpu:
        model(images)
    return answers, gpu.kernels.launches


@pytest.mark.parametrize(
    ("source", "options", "size", "most"),
    [(RELEASED / "hog_detector.safetensors", {"min_height": 96}, (480, 640), 300), ("car", {}, (375, 500), 600)],
    ids=["hog", "car"],
)
def test_one_photo(source, options, size, most, stand_in):
    answers, launches = counted(stand_in, visrec_torch.load(source, **options), [resize(PHOTO[None], *size)[0]])
    assert len(answers[0]["boxes"]) > 0  # or NMS would have been left out
    assert launches <= most


@pytest.mark.parametrize("name", ["hog_detector", "haar_components", "dpm"])
@pytest.mark.parametrize("longest", [0, 180])
def test_mixed_sizes_share_their_launches_and_keep_their_own_answers(name, longest, stand_in):
    model = visrec_torch.load(RELEASED / "0.3.0" / f"{name}.safetensors", longest=longest)
    images = [resize(PHOTO[None], *size)[0] for size in SIZES]
    images[3] = images[3][:1]
    expected = [model([image])[0] for image in images]
    answers, launches = counted(stand_in, model, images)
    torch.testing.assert_close(answers, expected, atol=1e-3, rtol=1e-4)
    assert sum(len(answer["boxes"]) > 0 for answer in answers) > len(images) / 2
    assert launches < 1.3 * counted(stand_in, model, images[:1])[1]


@pytest.mark.parametrize("name", ["hog_detector", "dpm", "dpm_viewpoint"])
def test_images_with_no_room_for_an_object_do_not_disturb_the_others(name, stand_in):
    model = visrec_torch.load(RELEASED / "0.3.0" / f"{name}.safetensors")
    images = [PHOTO[:, :3, :4], PHOTO, PHOTO[:, :4, :3], PHOTO[:, 5:], PHOTO[:, :1]]
    expected = model(images)
    with stand_in():
        answers = tree_map_only(torch.Tensor, torch.Tensor.cpu, model.to(CUDA)([image.to(CUDA) for image in images]))
    torch.testing.assert_close(answers, expected, atol=1e-3, rtol=1e-4)


def test_resizing_many_sizes_at_once_gives_the_cpus_bytes(stand_in, monkeypatch):
    monkeypatch.setattr("visrec_torch.features.resizing.tile_rows", lambda *_: 3)
    batches = [torch.randint(256, (1, 3, *size), dtype=torch.uint8) for size in torch.randint(1, 90, (20, 2)).tolist()]
    sizes = torch.randint(1, 90, (20, 2)).tolist()
    with stand_in():
        resized = [batch.cpu() for batch in resize_each([batch.to(CUDA) for batch in batches], sizes)]
    assert all(
        torch.equal(ours, resize(batch, *size)) for ours, batch, size in zip(resized, batches, sizes, strict=True)
    )


@pytest.fixture
def fit_on_gpu(stand_in, monkeypatch):
    """Gives the waits of a fit, in which the inner loop stays on the device, as Triton's does."""

    def in_place(tensors):
        with torch._C.DisableTorchFunction():
            smo_numba.run(*(tensor.as_subclass(torch.Tensor) for tensor in tensors))
        return True

    def fit(estimator, x, y):
        with monkeypatch.context() as patch, stand_in() as gpu:
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr("visrec_torch.solvers.smo._ran_on_gpu", in_place)
            estimator.set_params(device="cuda").fit(x, y).set_params(device="cpu")
        return gpu.kernels.waits

    return fit


def test_a_large_kernel_svm_waits_once_a_round(fit_on_gpu):
    x, y = make_classification(6000, 8, flip_y=0.3, random_state=0)
    model = SVC()
    assert fit_on_gpu(model, x, y) <= 50
    assert model.decision_function(x[:200]) == pytest.approx(
        SVC(device="cpu").fit(x, y).decision_function(x[:200]), abs=0.01
    )


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_linear_svm_hardly_waits(loss, fit_on_gpu):
    (x, y), model = load_digits(return_X_y=True), LinearSVC(loss=loss, tol=1e-6)
    assert fit_on_gpu(model, x / 16, y) <= 25
    assert model.coef_ == pytest.approx(LinearSVC(loss=loss, tol=1e-6, device="cpu").fit(x / 16, y).coef_, abs=0.02)


@pytest.mark.parametrize("limit", [0.7, torch.inf])
def test_the_line_search_by_sorting_finds_where_the_slope_is_zero(limit):
    pulls, rates, stiffness = (torch.randn(30, 50, dtype=torch.float64) for _ in range(3))
    rates[:, :5], stiffness[:, 3:8] = 0, 0
    weights, direction, limits = (
        -torch.ones(30, 1).double() * 40,
        torch.ones(30, 1).double(),
        torch.full_like(pulls, limit),
    )
    length = primal._search_by_sorting(weights, direction, pulls, stiffness.abs(), limits, rates)
    duals = (pulls - stiffness.abs() * rates * length).clamp(0, limit)
    assert (weights + length - (duals * rates).sum(1, keepdim=True)).abs().max() < 1e-8
