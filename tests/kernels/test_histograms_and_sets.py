import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import chi2_kernel

from visrec_torch import features, kernels
from visrec_torch.classifiers import Examples


@pytest.mark.parametrize("rows", [5, 150])
@pytest.mark.parametrize("power", [1, 12])
@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_chi_squared_matches_scikit_learn(rows, power, scale, device):
    x, z = (scale * torch.rand(size, 40) ** power * (torch.rand(size, 40) < 0.7) for size in (rows, rows + 30))
    x[0] = z[0] = 0
    ours = kernels.ChiSquared(0.1 / scale)(x.to(device), z.to(device)).cpu()
    np.testing.assert_allclose(ours, chi2_kernel(x.double().numpy(), z.double().numpy(), gamma=0.1 / scale), atol=5e-5)
    with pytest.raises(ValueError, match="negative"):
        kernels.ChiSquared()(-x, z)


def test_intersection(device):
    x, z = torch.rand(90, 500, device=device), torch.rand(70, 500, device=device)
    torch.testing.assert_close(kernels.Intersection()(x, z), x[:, None].minimum(z).sum(2))


def described(sizes, device):
    return [{"descriptors": torch.randn(size, 6, device=device) + size / 30} for size in sizes]


def test_wallraven_matches_its_definition(device, in_either_form):
    found = described([30, 12, 1, 0], device)
    sets = features.Sets(30, torch.zeros(6), torch.eye(6) / 2).to(device)(found)
    ours = in_either_form(kernels.Wallraven())(sets, sets).cpu()
    for i, j in np.ndindex(3, 3):
        similar = (-torch.cdist(found[i]["descriptors"], found[j]["descriptors"]).square() / 4).exp()
        assert ours[i, j] == pytest.approx(float(similar.amax(0).mean() + similar.amax(1).mean()) / 2, abs=1e-5)
    assert ours[3].tolist() == pytest.approx([0, 0, 0, 1], abs=1e-5)


def test_kondor_matches_the_bhattacharyya_formula(device, in_either_form):
    found = described([40, 25, 2, 0], device)
    learner = features.SetLearner(40, rank=3, landmarks=10, eta=0.1)
    module = learner.fit(Examples.of(found, torch.arange(4, device=device))).module
    gaussians = module(found).double().cpu()
    ours = in_either_form(kernels.Kondor()).compare(gaussians, gaussians)
    covariances = gaussians[:, 1:].mT @ gaussians[:, 1:] + torch.eye(10)
    for i, j in np.ndindex(4, 4):
        middle, apart = (covariances[i] + covariances[j]) / 2, gaussians[i, 0] - gaussians[j, 0]
        expected = middle.logdet() / 2 - covariances[[i, j]].logdet().sum() / 4 + apart @ middle.inverse() @ apart / 8
        assert ours[i, j] == pytest.approx(float(expected), abs=1e-8)
    mapped = kernels.RBF()(module.sets(found)[1, :25, :-1], module.landmarks) @ module.projection
    np.testing.assert_allclose(gaussians[1, 0], mapped.mean(0).cpu(), atol=1e-3)
    np.testing.assert_allclose(
        gaussians[1, 1:].square().sum(1), np.linalg.eigvalsh(mapped.T.cov(correction=0).cpu())[-3:], rtol=1e-3
    )
