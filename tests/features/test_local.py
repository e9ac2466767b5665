import math

import cv2
import numpy as np
import pytest
import scipy.ndimage
import torch
from sklearn.datasets import load_sample_image

from visrec_torch import features, read_image
from visrec_torch.features.filters import blur, eight_directions

PHOTO = torch.tensor(load_sample_image("china.jpg")[90:283, 100:325]).permute(2, 0, 1)
GREY = cv2.cvtColor(PHOTO.permute(1, 2, 0).numpy(), cv2.COLOR_RGB2GRAY)
MODULES = {
    "sift": features.SIFT(),
    "harris": features.SIFT("harris_affine", root=True),
    "jet": features.LocalFeatures(features.DifferenceOfGaussians(), features.Jet(), upright=True),
    "dense": features.DenseSIFT(step=6, size=16),
}


def as_opencv_orders_it(descriptors):
    """OpenCV measures angles from x to −y."""
    return descriptors.view(-1, 16, 8).flip(2).roll(1, 2).flatten(1)


@pytest.mark.parametrize("shape", [(3, 37, 50), (1, 700, 900), (2, 1, 1)])
def test_blur_matches_scipy(shape, device):
    planes = torch.rand(shape)
    expected = scipy.ndimage.gaussian_filter(planes.numpy(), 2, mode="nearest", radius=7, axes=(1, 2))
    planes = planes.to(device)
    for result in (blur(planes, 2.0), blur(planes, 2.0, torch.empty_like(planes))):
        np.testing.assert_allclose(result.cpu(), expected, atol=1e-5)


def test_eight_directions_add_up_to_the_gradient():
    gradient = torch.randn(500, dtype=torch.complex64)
    shares = eight_directions(gradient.real, gradient.imag)
    torch.testing.assert_close((shares * (1j * math.pi / 4 * torch.arange(8)).exp()).sum(1), gradient)
    assert ((shares > 0).sum(1) == 2).all()


def test_sift_finds_and_describes_what_opencv_does(device):
    points, expected = cv2.SIFT_create(enable_precise_upscale=True).detectAndCompute(GREY, None)
    ours = {key: value.cpu() for key, value in features.SIFT().to(device)([PHOTO.to(device)])[0].items()}
    theirs = torch.tensor([[*point.pt, point.size / 2, math.radians(point.angle)] for point in points])
    distances, rows = torch.cdist(theirs, ours["keypoints"]).min(1)
    same = distances < 0.6
    assert same.float().mean() > 0.7
    likeness = torch.cosine_similarity(as_opencv_orders_it(ours["descriptors"][rows]), torch.tensor(expected))
    assert likeness[same].median() > 0.98


def test_a_blob_is_found_at_its_place_and_size(device):
    y, x = np.indices((90, 120))
    image = torch.tensor(255 * np.exp(-((x - 70.3) ** 2 + (y - 40.6) ** 2) / (2 * 6**2))).byte()[None]
    keypoint = features.SIFT().to(device)([image.to(device)])[0]["keypoints"][0].tolist()
    assert keypoint[:3] == pytest.approx([70.3, 40.6, 6 / 2 ** (1 / 6)], abs=0.15)


@pytest.mark.parametrize("name", ["sift", "harris", "jet"])
def test_descriptors_survive_a_quarter_turn(name):
    straight, turned = MODULES[name].cpu()([PHOTO, PHOTO.rot90(1, (1, 2))])
    rows = torch.cdist(straight["descriptors"], turned["descriptors"]).argmin(1)
    x, y = straight["keypoints"][:, :2].T
    errors = turned["keypoints"][rows, :2] - torch.stack([y, PHOTO.shape[2] - 1 - x], 1)
    assert len(rows) > 50
    assert (errors.norm(dim=1) < 1).float().mean() > 0.85


def test_affine_shapes_match_better_across_a_wide_change_of_view(real_data):
    views = [read_image(real_data / "graf" / f"img{number}.png") for number in (1, 4)]
    homography, matches = np.loadtxt(real_data / "graf" / "H1to4p"), []
    for adaptations in (0, 5):
        first, second = features.SIFT(features.HarrisAffine(adaptations=adaptations), upsample=False)(views)
        rows = torch.cdist(first["descriptors"], second["descriptors"]).argmin(1)
        expected = cv2.perspectiveTransform(first["keypoints"][None, :, :2].numpy().copy(), homography)[0]
        matches.append((np.linalg.norm(second["keypoints"][rows, :2].numpy() - expected, axis=1) < 3).sum())
    assert matches[1] > 1.5 * matches[0]


def test_dense_sift_matches_opencv_on_its_grid(device):
    ours = features.DenseSIFT(step=10, size=24).to(device)([PHOTO.to(device)])[0]
    assert ours["keypoints"][:2, :2].tolist() == [[11.5, 11.5], [21.5, 11.5]]
    points = [cv2.KeyPoint(x, y, 4, 0) for x, y, _, _ in ours["keypoints"].tolist()]
    expected = torch.tensor(cv2.SIFT_create().compute(GREY, points)[1])
    assert torch.cosine_similarity(as_opencv_orders_it(ours["descriptors"].cpu()), expected).median() > 0.97


@pytest.mark.parametrize("name", MODULES)
def test_any_list_gives_each_image_its_own_result_also_when_scripted(name, device, in_either_form):
    blank = [torch.zeros(3, *size, dtype=torch.uint8) for size in [(40, 40), (1, 1), (3, 200)]]
    images = [image.to(device) for image in (PHOTO[:, :80, :90], PHOTO[:, 100:180, :90], *blank)]
    module = MODULES[name].to(device)
    together = in_either_form(module)(images)
    with torch.device("meta"):
        alone = [module([image])[0] for image in images]
    for ours, expected in zip(together, alone, strict=True):
        torch.testing.assert_close(ours, expected, atol=5e-3, rtol=1e-3)
    assert len(alone[0]["keypoints"]) > 5
    assert not any(one["descriptors"].any() for one in alone[2:])
