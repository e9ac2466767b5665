import math

import numpy as np
import pytest
import scipy.linalg
import torch

from visrec_torch import features
from visrec_torch.features.moments import matrix_root


def slow_hog(image, cell):
    """Felzenszwalb's features, a pixel and a cell at a time."""
    pixels, (height, width) = image.double().numpy(), image.shape[1:]
    rows, columns = int(height / cell + 0.5), int(width / cell + 0.5)
    votes = np.zeros((rows + 2, columns + 2, 18))
    for y, x in np.ndindex(rows * cell - 2, columns * cell - 2):
        v, u = min(y + 1, height - 2), min(x + 1, width - 2)
        dx, dy = pixels[:, v, u + 1] - pixels[:, v, u - 1], pixels[:, v + 1, u] - pixels[:, v - 1, u]
        best = np.argmax(dx**2 + dy**2)
        direction = round(math.atan2(dy[best], dx[best]) * 9 / math.pi - 1e-4) % 18
        (i, down), (j, right) = divmod((y + 1.5) / cell + 0.5, 1), divmod((x + 1.5) / cell + 0.5, 1)
        shares = np.outer([1 - down, down], [1 - right, right])
        votes[int(i) : int(i) + 2, int(j) : int(j) + 2, direction] += shares * math.hypot(dx[best], dy[best])
    signed = votes[1:-1, 1:-1]
    unsigned = signed[..., :9] + signed[..., 9:]
    energy, result = (unsigned**2).sum(2), np.zeros((31, rows - 2, columns - 2))
    for i, j in np.ndindex(rows - 2, columns - 2):
        for block, (a, b) in enumerate([(1, 1), (0, 1), (1, 0), (0, 0)]):
            norm = math.sqrt(energy[i + a : i + a + 2, j + b : j + b + 2].sum() + 1e-4)
            clipped = np.minimum(np.append(signed[i + 1, j + 1], unsigned[i + 1, j + 1]) / norm, 0.2)
            result[:27, i, j] += clipped / 2
            result[27 + block, i, j] = 0.2357 * clipped[:18].sum()
    return result


@pytest.mark.parametrize(("size", "cell"), [((40, 48), 8), ((45, 35), 8), ((23, 21), 4)])
def test_hog_matches_the_definition(size, cell, device):
    images = torch.randint(256, (2, 3, *size), dtype=torch.uint8)
    np.testing.assert_allclose(features.HOG(cell)(images.to(device))[1].cpu(), slow_hog(images[1], cell), atol=1e-5)


def test_hog_of_blank_and_tiny_images():
    assert not features.HOG()(torch.zeros(1, 3, 40, 40)).any()
    assert features.HOG()(torch.zeros(2, 3, 5, 40)).shape == (2, 31, 0, 3)


def test_colour_histogram_matches_numpy(device):
    image = torch.randint(256, (3, 20, 30), dtype=torch.uint8)
    halves = [np.histogramdd(half.flatten(1).T.numpy(), 4, [(0, 256)] * 3)[0].ravel() for half in image.chunk(2, 1)]
    ours = features.ColourHistogram(4, (2, 1))([image.to(device)])[0].cpu()
    np.testing.assert_allclose(ours, np.concatenate(halves) / 600, atol=1e-7)


def test_lbp_matches_the_definition(device):
    image = torch.randint(8, (1, 12, 14), dtype=torch.uint8)
    padded, ring = np.pad(image[0], 2, "edge"), [(0, 0), (0, 2), (0, 4), (2, 4), (4, 4), (4, 2), (4, 0), (2, 0)]
    uniform = [
        code for code in range(256) if np.abs(np.diff(np.unpackbits(np.uint8([code, code]))[:9].astype(int))).sum() <= 2
    ]
    expected = np.zeros(59)
    for y, x in np.ndindex(12, 14):
        code = sum(2**bit for bit, (i, j) in enumerate(ring) if padded[y + i, x + j] >= padded[y + 2, x + 2])
        expected[uniform.index(code) if code in uniform else 58] += 1 / 168
    np.testing.assert_allclose(features.LBP(2).to(device)([image.to(device)])[0].cpu(), expected, atol=1e-6)


def test_sift_moments_are_the_root_of_each_regions_moments(device):
    image, module = torch.randint(256, (1, 1, 92, 92), dtype=torch.uint8), features.SIFTMoments(grids=[[1, 1], [2, 2]])
    values = module.sift.grid(image)[0] @ module.projection.T + module.offsets
    ours = module.to(device)(image.to(device)).view(5, -1).cpu()
    for row, region in [(0, values), (2, values[:10, 10:])]:
        moments = region.flatten(0, 1).T @ region.flatten(0, 1)
        np.testing.assert_allclose(ours[row], matrix_root(moments[None])[0].numpy()[np.triu_indices(49)], atol=1e-4)
    np.testing.assert_allclose(
        matrix_root((moments + torch.eye(49))[None], 20)[0],
        scipy.linalg.sqrtm((moments + torch.eye(49)) / (moments.trace() + 49)),
        atol=1e-4,
    )
