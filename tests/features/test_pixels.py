import cv2
import numpy as np
import pytest
import scipy.stats
import torch

from visrec_torch.features import Frame, LocalLevels, Thumbnail
from visrec_torch.features.corruptions import Corruption


def test_thumbnails_match_opencv_area_resize(device):
    images = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in [(112, 72), (112, 72), (50, 31)]]
    for image, values in zip(images, Thumbnail(21, 12).to(device)([i.to(device) for i in images]), strict=True):
        grey = cv2.cvtColor(image.permute(1, 2, 0).float().numpy(), cv2.COLOR_RGB2GRAY)
        expected = cv2.resize(grey, (12, 21), interpolation=cv2.INTER_AREA)
        np.testing.assert_allclose(values.cpu().view(21, 12), expected / 255 - 0.5, atol=1e-4)


def test_equalising_gives_ranks_inside_the_mask(device):
    image, module = torch.randint(256, (1, 1, 21, 12), dtype=torch.uint8), Thumbnail(21, 12, True, True)
    inside = module.mask > 0
    values = module.to(device)(image.to(device))[0].cpu()
    ranks = (scipy.stats.rankdata(image.flatten()[inside]) - 0.5) / int(inside.sum())
    np.testing.assert_allclose(values[inside], ranks - 0.5, atol=1e-5)
    assert not inside[0]
    assert not values[~inside].any()


def test_the_lfw_crop_is_exact():
    image = torch.randint(256, (1, 3, 250, 250), dtype=torch.uint8)
    assert torch.equal(Frame([0.356, 0.284, 0.644, 0.732])(image), image[..., 71:183, 89:161])


def test_local_levels_of_a_flat_image(device):
    values = LocalLevels(8, 4, [3], [5]).to(device)(torch.full((1, 3, 20, 20), 255, device=device))
    np.testing.assert_allclose(values.cpu().view(4, 4).T, [[*np.cos([1.5, 2.5]), *np.sin([1.5, 2.5])]] * 4, atol=1e-5)


def test_corruptions_follow_the_protocol(device):
    views = torch.randint(256, (20, 1, 128, 128), device=device).float()
    shifted = Corruption.named("shift_10")(views)
    assert torch.equal(shifted[..., 10:], views[..., :-10])
    assert torch.equal(shifted[..., :10], views[..., :1].expand(-1, -1, -1, 10))
    assert torch.equal(Corruption.named("shift_4_direction_90")(views)[:, :, 4:], views[:, :, :-4])
    noise = Corruption.named("noise_250")(views) - views
    assert float(noise.std()) == pytest.approx(250 / 3**0.5, rel=0.01)
    assert Corruption.named("clipped_250")(views).max() == 255
    for name, cells in [("window_10", 100), ("columns_2_rows_1", 94)]:
        assert (Corruption.named(name)(views) != views).sum((1, 2, 3)).tolist() == [16 * cells] * 20
