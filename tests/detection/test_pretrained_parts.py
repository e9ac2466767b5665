"""The pieces of the detector on a frozen network, each against a peer or a closed form."""

import math

import pytest
import timm
import torch
from torch.nn import functional as F
from torchvision.ops import box_iou, generalized_box_iou

from visrec_torch import InputError, features
from visrec_torch.data.scenes import Scene
from visrec_torch.detection import DetectionHead
from visrec_torch.detection.pretrained.examples import windows_of
from visrec_torch.detection.pretrained.levels import cells_for_objects, choose_levels
from visrec_torch.detection.pretrained.losses import IGNORED, Batch, assign_cells, detection_loss, iou_and_giou
from visrec_torch.detection.pretrained.training import orthogonalised


def scene_of(width, height, *boxes, name="thing"):
    return Scene.of(torch.zeros(1, dtype=torch.uint8).expand(3, height, width), [(name, box, False) for box in boxes])


def test_a_transformers_map_holds_timms_own_layers(device):
    network, images = features.NetworkMap("test_vit").to(device), torch.randint(256, (2, 3, 48, 80), device=device)
    peer = timm.create_model("test_vit", num_classes=0, dynamic_img_size=True).eval().to(device)
    peer.load_state_dict(network.layers.network.state_dict())
    pixels = (images / 255 - 0.5) / 0.5
    layers = peer.forward_intermediates(pixels, [2, 3], intermediates_only=True)
    layers += peer.forward_intermediates(pixels, [5], norm=True, intermediates_only=True)
    torch.testing.assert_close(network(images.byte()), torch.cat(list(map(F.normalize, layers)), 1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("cells", [(33, 70), (1, 1800), (65, 32)])
def test_tiles_put_each_cell_in_its_place(cells):
    network = features.NetworkMap("test_vit")
    network.layers._of_tiles = lambda pixels: F.avg_pool2d(pixels, 16).permute(0, 2, 3, 1)
    pixels = torch.rand(2, 3, 16 * cells[0], 16 * cells[1])
    torch.testing.assert_close(network.layers(pixels), F.avg_pool2d(pixels, 16))


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet"])
@pytest.mark.parametrize("size", [(16, 16), (50, 113)])
def test_a_map_has_a_cell_for_each_whole_stride(name, size, in_either_form):
    network = features.NetworkMap(name)
    maps = in_either_form(network)(torch.zeros(1, 1, *size, dtype=torch.uint8))
    assert maps.shape == (1, network.channels, size[0] // 16, size[1] // 16)


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "hf-hub:someone/model", "resnet_18"])
def test_a_network_that_gives_no_map_is_refused(name):
    with pytest.raises(InputError, match=name):
        features.NetworkMap(name)


def test_generalised_iou_is_torchvisions(device):
    boxes, truths = torch.rand(2, 50, 2, 2, device=device).sort(2).values.flatten(2)
    expected = box_iou(boxes, truths).diag(), generalized_box_iou(boxes, truths).diag()
    torch.testing.assert_close(iou_and_giou(boxes, truths), expected)


def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_their_values():
    left, _, right = torch.linalg.svd(torch.randn(8, 30), full_matrices=False)
    values = left.T @ orthogonalised(left * torch.logspace(0, -2, 8) @ right) @ right.T
    torch.testing.assert_close(values, torch.eye(8), atol=0.33, rtol=0)
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)


def test_a_tiny_object_keeps_its_cell_in_the_middle_of_a_large_one():
    boxes = torch.tensor([[[0.0, 0, 11, 11], [5.1, 5.1, 5.4, 5.4], [0, 0, 0, 0]]])
    centrality, objects, _ = (column.view(11, 11) for column in assign_cells(torch.zeros(1, 1, 11, 11), boxes))
    assert (objects[5, 5], centrality[5, 5], centrality[0, 0]) == (1, 1, 0)
    assert (objects[5, 7], float(centrality[5, 7])) == (0, pytest.approx(math.exp(-((2 / (0.14 * 11)) ** 2) / 2)))


def test_an_ignored_box_is_neither_found_nor_punished(device):
    def gradient(label):
        head = DetectionHead(1, 1, 4).to(device)
        head.initialise(torch.Generator().manual_seed(0))
        maps = torch.zeros(1, 1, 9, 9, device=device)
        maps[..., 4, 4] = 1  # so that the linear classifier's gradient is that of this cell alone
        boxes = torch.tensor([[[2.0, 2, 7, 7]]], device=device) * (label is not None)
        labels = torch.tensor([[label or 0]], device=device)
        detection_loss(head, Batch(maps, boxes, labels), torch.Generator()).backward()
        return float(head.linear_classifier.weight.grad)

    assert gradient(0) < gradient(IGNORED) == 0 < gradient(None)


def test_a_head_behind_a_projection_gives_the_same_answers(device):
    head, maps = DetectionHead(4, 3, 8).to(device), torch.randn(2, 5, 7, 10, device=device)
    mean, projection = torch.randn(10, device=device), torch.randn(10, 4, device=device) / 3
    expected = head(((maps - mean) @ projection).permute(0, 3, 1, 2))
    torch.testing.assert_close(head.behind(mean, projection)(maps.permute(0, 3, 1, 2)), expected, atol=2e-3, rtol=2e-3)


def test_the_levels_follow_the_objects():
    large, small = scene_of(640, 480, [0, 0, 600, 400]), scene_of(640, 480, [0, 0, 16, 16])
    assert choose_levels([large], cells_for_objects([large])) == [400]
    assert cells_for_objects([small]) == 2263  # the nearest step to 640 · 480 · (1.3 / 16)²
    assert choose_levels([small], 2263) == [2263]
    assert choose_levels([small, large], 2263) == [2263, 400]
    assert cells_for_objects([large] * 50 + [scene_of(640, 480, [0, 0, 16, 16], name="rare")]) == 2263
    assert cells_for_objects([scene_of(640, 480, [0, 0, 4, 4])]) == 6400  # cells of 7 pixels


def test_each_object_is_taught_once_at_each_level_that_suits_it():
    scene = scene_of(800, 600, [10, 10, 30, 30], [385, 100, 425, 140], [0, 0, 800, 500])
    taught = []
    for window in windows_of(scene, [4800, 300], ["thing"]):
        corner = torch.tensor([window.columns.start, window.rows.start] * 2)
        pixels = (window.boxes[window.labels == 0] + corner) * (10 if window.level == 4800 else 40)
        taught += [(window.level, box) for box in pixels.round().tolist()]
    assert taught == [
        (4800, [10, 10, 30, 30]),
        (4800, [400, 100, 425, 140]),  # cut at the window's edge
        (300, [385, 100, 425, 140]),
        (300, [0, 0, 800, 500]),
    ]
