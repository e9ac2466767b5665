"""On a GPU each call of torch is a launch, and some are waits. Neither may follow the pairs, windows or keypoints."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from sklearn.datasets import make_blobs
from torch.overrides import TorchFunctionMode

import visrec_torch
from visrec_torch import features
from visrec_torch.sklearn import SVC

RELEASED = Path(__file__).parent / "released"
WAITS = {"__bool__", "__float__", "__int__", "bincount", "cpu", "equal", "item", "nonzero", "tolist", "unique"}


class Calls(TorchFunctionMode):
    def __init__(self, job, *arguments):
        super().__init__()
        names = self.names = Counter()
        with self:
            self.result = job(*arguments)
        self.launches = names.total() - names["__get__"] - names["dim"] - names["__len__"]
        self.waits = sum(names[name] for name in WAITS)

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.names[function.__name__] += 1
        return function(*arguments, **options or {})


def assert_flat(few, many):
    assert few.waits > 0
    assert many.waits <= few.waits + 2
    assert many.launches <= 1.35 * few.launches  # the CPU works in tiles that fit its cache


def test_more_class_pairs_take_no_more_calls(device):
    def fit_and_predict(classes):
        x, y = make_blobs(240, 8, centers=classes, cluster_std=4, random_state=0)
        return SVC(device=device).fit(x, y).predict(x)

    assert_flat(Calls(fit_and_predict, 3), Calls(fit_and_predict, 30))


def test_more_keypoints_take_no_more_calls(device):
    image = visrec_torch.read_image(RELEASED / "image.png")[None].to(device)
    few, many = (Calls(features.SIFT(contrast=contrast).to(device), image) for contrast in (0.12, 0.001))
    assert len(many.result[0]["keypoints"]) > 5 * len(few.result[0]["keypoints"])
    assert_flat(few, many)


@pytest.mark.parametrize("kind", ["hog_detector", "haar_components", "dpm"])
def test_more_images_of_windows_take_no_more_calls_and_give_the_same_boxes(kind, device):
    model = visrec_torch.load(RELEASED / f"{kind}.safetensors").to(device)
    image = visrec_torch.read_image(RELEASED / "image.png").to(device)
    image = features.Resize(96, 96)([image])[0]  # four of these fit in one of the CPU's tiles
    images = [image, image.flip(2), image * 0, image.roll(9, 1)]
    few, many = Calls(model, images[:1]), Calls(model, images)
    assert_flat(few, many)
    mixed = [images[1], image[:, :9], image, image[:, 8:], images[2], image]
    torch.testing.assert_close(model(mixed), [model([one])[0] for one in mixed], atol=2e-3, rtol=0)
