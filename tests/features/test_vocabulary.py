import itertools
import math

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

from visrec_torch import features
from visrec_torch.solvers.kmeans import kmeans, nearest


def test_nearest_centre(device):
    points, centres = torch.randn(3000, 20, device=device), torch.randn(70, 20, device=device)
    assert torch.equal(nearest(points, centres), torch.cdist(points.double(), centres.double()).argmin(1))


def test_kmeans_reaches_scikit_learn_objective(device):
    points = torch.randn(4000, 8) * torch.arange(1, 9) + 500
    centres = kmeans(points.to(device), 40, torch.Generator().manual_seed(0)).cpu()
    expected = KMeans(40, init="random", n_init=1, random_state=0).fit(points.double()).inertia_
    assert torch.cdist(points.double(), centres.double()).amin(1).square().sum() < 1.02 * expected


def test_a_spatial_pyramid_counts_by_cell(device):
    keypoints = torch.tensor([[0.0, 0, 1, 0], [90, 5, 1, 0], [80, 60, 1, 0], [85, 55, 1, 0]], device=device)
    one = {"keypoints": keypoints, "descriptors": torch.tensor([[0.1], [0.9], [0.8], [1.3]], device=device)}
    bag = features.Bag(features.Codebook(torch.tensor([[0.0], [1.0]])), levels=1).to(device)
    counts = bag([one, {key: value[:0] for key, value in one.items()}])
    assert (2 * counts).tolist() == [[1, 3, 1, 0, 0, 1, 0, 0, 0, 2], [0] * 10]


RELATIONS = {
    "same_scale": lambda a, b: int(2 * math.log2(a[3])) == int(2 * math.log2(b[3])),
    "same_orientation": lambda a, b: round(a[4] * 4 / math.pi) % 8 == round(b[4] * 4 / math.pi) % 8,
    "above": lambda a, b: a[2] < b[2],
    "left_of": lambda a, b: a[1] < b[1],
    "containment": lambda a, b: a is not b and math.dist(a[1:3], b[1:3]) < 3 * a[3],
}


@pytest.mark.parametrize("kind", RELATIONS)
def test_weak_counts_match_a_loop_over_pairs(kind, device):
    words = torch.cat(
        [
            torch.randint(4, (60, 1)),
            10 * torch.randint(8, (60, 2)),
            1 + 9 * torch.rand(60, 1),
            6.28 * torch.rand(60, 1),
        ],
        1,
    )
    expected = np.zeros((4, 4))
    for a, b in itertools.product(words.tolist(), repeat=2):
        expected[int(a[0]), int(b[0])] += RELATIONS[kind](a, b)
    counter = features.WeakCounts(kind, 4, torch.cartesian_prod(torch.arange(4), torch.arange(4)).T).to(device)
    counts = counter(torch.cat([words, -torch.ones(7, 5)])[None].to(device))[0].cpu()
    np.testing.assert_array_equal(counts, expected.sum(1) if kind == "containment" else expected.ravel())
