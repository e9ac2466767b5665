"""The latent SVM's steps, against an exact search of every window."""

import pytest
import torch
from torchvision.ops import box_iou

from visrec_torch.data.samples import make_sample
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.dpm.component import Component, assemble
from visrec_torch.detection.dpm.feature_pyramid import hog_pyramid, mirrored_cells, mirrored_channels_of
from visrec_torch.detection.dpm.mining import SceneMiner
from visrec_torch.detection.dpm.model import best_windows
from visrec_torch.detection.ops import clip_boxes
from visrec_torch.features import HOG

MIRROR = mirrored_channels_of(HOG())
IMAGE = make_sample("scenes").train[1].source[:, :128, :160]


def random_component(part_count):
    anchors = torch.tensor([[0, 1], [2, 4]])[:part_count]
    deformation = torch.tensor([0.01, 0.004, 0.02, -0.003]).repeat(part_count, 1)
    return Component(
        0.05 * torch.randn(6, 5, 32), 0.05 * torch.randn(part_count, 6, 6, 32), anchors, deformation, torch.zeros(2)
    )


@pytest.fixture
def searched():
    """A miner of a scene whose one object is the best window, and every window's score and IoU with that object."""
    pyramid = hog_pyramid([IMAGE[None]], 0, [4], 2)
    model = assemble([random_component(0)], torch.zeros(2, 3, 4), 1.0, MIRROR)
    dense, places = model.scan(pyramid, 0, exact=True)
    scores, windows = (column[0, 0] for column in best_windows(dense, places, int(dense.isfinite().sum())))
    boxes = clip_boxes(model.root_boxes(pyramid, windows), pyramid.size)
    scene = Scene.of(IMAGE, [("thing", boxes[0].tolist(), False)])
    return SceneMiner(model, scene, pyramid, MIRROR, False, torch.Generator()), scores, box_iou(boxes, boxes[:1])[:, 0]


def test_the_hardest_negative_is_the_best_window_off_the_object(searched):
    miner, scores, iou = searched
    hardest = float(miner.hard_negatives(3, 0, -10.0).scores[0])
    assert hardest == pytest.approx(float(scores[iou <= 0.3].max()), abs=1e-4)
    assert hardest < scores[0] - 1e-3


def test_a_latent_positive_is_the_best_window_on_the_object(searched):
    miner, scores, iou = searched
    assert (iou >= 0.7).sum() > 2
    assert miner.latent_positives(None).scores.tolist() == pytest.approx([float(scores[0])], abs=1e-4)


def test_a_mirrored_component_is_the_mirror_image_of_its_filters_in_place():
    def drawn(component):
        canvas = torch.zeros(12, 10, 32)
        for part, (x, y) in zip(component.parts, component.anchors, strict=True):
            canvas[y : y + 6, x : x + 6] += part
        return canvas

    component = random_component(2)
    mirrored = component.mirrored(MIRROR)
    torch.testing.assert_close(drawn(mirrored), mirrored_cells(drawn(component), MIRROR))
    torch.testing.assert_close(mirrored.deformation[0], torch.tensor([0.01, -0.004, 0.02, -0.003]))


def test_a_displacement_costs_something_even_where_the_examples_would_reward_it():
    component = random_component(1)
    examples = torch.zeros(20, component.root.numel() + component.parts.numel() + 5, dtype=torch.float16)
    examples[:10, -5] = examples[:10, -3] = -1  # only the positives' parts are displaced
    fitted, _ = component.fitted(examples, torch.tensor([1.0, -1.0]).repeat_interleave(10))
    assert fitted.deformation[0, ::2].min() > 0
