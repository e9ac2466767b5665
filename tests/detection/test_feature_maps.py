"""Detectors on other features than HOG."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import visrec_torch
from visrec_torch import InputError, features
from visrec_torch.data.samples import make_sample
from visrec_torch.detection import Bank, Detector, LinearTemplate, PartDetector
from visrec_torch.detection.dpm.component import Component, assemble
from visrec_torch.detection.dpm.feature_pyramid import table_rows
from visrec_torch.detection.feature_map import border_cells
from visrec_torch.detection.ops import iou_and_iomin
from visrec_torch.detection.rigid.config import HOGConfig
from visrec_torch.exporting import has_torchscript
from visrec_torch.tasks.rigid import RigidTask

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_feature_map"


class Brightness(nn.Module):
    """Each cell's mean, less so many cells of `border` along each axis. An odd border shifts the cells by half."""

    channels, mirrored_channels = 1, None

    def __init__(self, stride, border):
        super().__init__()
        self.stride, self.padding = stride, border * stride // 2

    def forward(self, images):
        return F.avg_pool2d(F.pad(images[:, :1] / 255, [-self.padding] * 4), self.stride)


@pytest.mark.parametrize("stride", [4, 6, 8, 16])
@pytest.mark.parametrize("border", [0, 1, 2, 3, 4, 6])
def test_a_box_lies_on_its_object_whatever_the_stride_and_the_border(stride, border, device):
    image = torch.zeros(3, 288, 336, dtype=torch.uint8)
    image[:, 100:196, 150:246] = 255
    cells, window = 96 // stride + 2 - border % 2, 96 + 2 * stride
    filters = F.pad(torch.ones(1, 1, cells - 2, cells - 2), [1] * 4, value=-1.0)
    template = LinearTemplate(filters / cells**2, torch.tensor(-0.1), [window] * 2, [stride] * 2 + [96 + stride] * 2, 0)
    bank = Bank(Brightness(stride, border), [template])
    detector = Detector(["square"], bank, torch.zeros(1), 95, 97, floor=0, refine=True).to(device)
    assert detector([image.to(device)])[0]["boxes"][0].tolist() == pytest.approx([150, 100, 246, 196], abs=stride / 3)


@pytest.mark.parametrize(
    "feature", [features.HOG(4), features.HOG(), features.TexturedHOG(), features.Haar()], ids=type
)
def test_our_feature_maps_keep_what_they_declare(feature):
    image = torch.randint(256, (1, 3, 128, 128), dtype=torch.uint8)
    maps, first_pixel = feature(image), border_cells(feature) * feature.stride // 2
    start, end = (first_pixel + cell * feature.stride for cell in (6, 7))
    near = slice(start - feature.padding, end + feature.padding)
    elsewhere = torch.randint_like(image, 256)
    elsewhere[:, :, near, near] = image[:, :, near, near]
    torch.testing.assert_close(feature(elsewhere)[..., 6, 6], maps[..., 6, 6])
    assert maps.shape[1] == feature.channels


@pytest.mark.parametrize("border", [0, 2, 4])
def test_a_part_models_pyramid_holds_each_levels_own_cells(border, device):
    component = Component.untrained(3, 3, 2, torch.device("cpu"))
    model = assemble([component], torch.zeros(2, 3, 4), 1.0, [0, 1])
    detector = PartDetector(["thing"], [model], torch.zeros(1), features=Brightness(16, border))
    batch = torch.randint(256, (2, 3, 128, 192), dtype=torch.uint8, device=device)
    pyramid = detector.to(device).feature_pyramid([batch], 0, [2], 2)
    zero = pyramid.grids.new_zeros(())
    roots, parts = (pyramid.cells[:, table_rows(grid, zero, zero, 8, 12)] for grid in pyramid.grids[[0, 1], [0, 2]])
    torch.testing.assert_close(roots[..., 0], F.avg_pool2d(batch[:, 0] / 255, 16))
    assert torch.equal(parts, roots)
    assert pyramid.shapes == [[[8, 12], [6, 9], [4, 6]]]


def test_a_module_that_is_no_feature_map_is_named():
    template = LinearTemplate(torch.zeros(1, 1, 2, 2), torch.zeros(()), (16, 16), (0, 0, 16, 16), 0)
    with pytest.raises(InputError, match="LBP is no feature map: it lacks stride, channels"):
        Bank(features.LBP(), [template])
    wrong = Brightness(8, 0)
    wrong.channels = 2
    with pytest.raises(InputError, match=r"gives \[1, 1, 4, 4\]"):
        Bank(wrong, [template])


@pytest.mark.parametrize(("base", "stride"), [("hog_detector", 8), ("hog_detector", 6), ("dpm", 8)])
def test_the_example_trains_saves_and_exports(base, stride, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    sys.modules.pop("channel_features", None)
    (tmp_path / "experiment").mkdir()
    text = (EXAMPLE / "experiment" / "channels.yaml").read_text()
    (tmp_path / "experiment" / "channels.yaml").write_text(text.replace("[hog_detector,", f"[{base},"))
    run = visrec_torch.train("channels", config_dir=tmp_path, output_dir=tmp_path, model={"features.stride": stride})
    assert run.metrics["ap"] > 0.6
    assert [type(part).__name__ for part in run.model.modules()].count("Channels") == 1
    if has_torchscript():
        images = [scene.source for scene in make_sample("scenes").test[:3]]
        torch.testing.assert_close(torch.jit.script(run.model)(images), run.model(images))


def test_a_part_model_scores_nearly_alike_on_hog_as_any_other_feature_map(sample_run):
    fused, images = sample_run("dpm").model, [scene.source for scene in make_sample("scenes").test if scene.names][:5]
    plain = PartDetector(fused.classes, fused.models, fused.thresholds, features=features.HOG())
    for first, second in zip(fused(images), plain(images), strict=True):
        assert iou_and_iomin(first["boxes"][:1], second["boxes"][:1])[0] > 0.8
        assert float(second["scores"][0]) == pytest.approx(float(first["scores"][0]), abs=0.2)


def test_a_feature_map_that_cannot_be_saved_is_refused_before_training():
    with pytest.raises(InputError, match=r"Cannot save a Brightness.*register"):
        RigidTask(HOGConfig(C=1, features=Brightness(8, 0)), make_sample("scenes"), 0)
