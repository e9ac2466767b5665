import pytest
import torch
from sklearn.decomposition import PCA

import visrec_torch
from visrec_torch.subspace import fit_pca


@pytest.fixture
def images(device):
    """Of rank three, with a little noise."""
    waves = (torch.arange(32)[:, None] * torch.rand(4, 1, 1) + torch.arange(24) * torch.rand(4, 1, 1)).mul(0.4).sin()
    return (128 + 40 * waves[0] + torch.einsum("nk,kyx->nyx", 12 * torch.randn(60, 3), waves[1:])).to(device)


def covered(images, fill):
    known = torch.ones_like(images, dtype=torch.bool)
    for mask, y, x in zip(known, torch.randint(21, (60,)), torch.randint(13, (60,)), strict=True):
        mask[y : y + 12, x : x + 12] = False
    return (images + torch.randn_like(images)).where(known, fill.to(images)), known


def error(model, images):
    return float((model.project(images[None]) - images).square().mean().sqrt())


@pytest.mark.parametrize("count", [20, 900])
def test_plain_pca_is_scikit_learns(count, device):
    pixels = 128 + torch.randn(count, 6, 5) * torch.linspace(1, 30, 30).view(6, 5)
    model, peer = fit_pca(pixels.to(device), 4, robust=False)[0].cpu(), PCA(4).fit(pixels.flatten(1))
    overlap = model.basis[0].flatten(1) @ torch.tensor(peer.components_).float().T
    torch.testing.assert_close(overlap.abs(), torch.eye(4), atol=2e-3, rtol=0)
    assert model.variances[0].tolist() == pytest.approx(peer.explained_variance_ * (count - 1) / count, rel=1e-3)


def test_missing_pixels_never_reach_the_fit(images):
    seen, known = covered(images, torch.tensor(torch.nan))
    model, weights = fit_pca(seen, 3, known, robust=False)
    assert error(model, images) < 0.6
    assert torch.equal(weights > 0, known)
    with pytest.raises(visrec_torch.InputError, match="NaN"):
        fit_pca(seen, 3)


@pytest.mark.parametrize("shape", [(60, 1, 1), (60, 32, 24)], ids=["flat", "speckled"])
def test_outliers_are_found_without_a_mask(shape, images):
    seen, known = covered(images, 255 * torch.rand(shape))
    model, weights = fit_pca(seen, 3)
    assert error(model, images) < 0.15 * error(fit_pca(seen, 3, robust=False)[0], images)
    assert ((weights > 0.5) == known).float().mean() > 0.93

    new, known = covered(images, 255 * torch.rand(shape))
    for mask in (None, known):
        found = model(new.clamp(0, 255).round().byte()[:, None], mask)
        assert (found["reconstructions"] - images).abs().mean() < 1.5
    assert not found["outliers"][~known].any()


def test_subspaces_in_a_batch_are_those_fitted_alone(images):
    both = torch.stack([covered(own, 255 * torch.rand(60, 1, 1))[0] for own in (images, 255 - images.flip(1))])
    together, alone = fit_pca(both, 3)[0], fit_pca(both[1], 3)[0]
    torch.testing.assert_close(together.project(both)[1], alone.project(both[1:])[0], atol=0.2, rtol=0)
    assert together(both[:, 0, None].clamp(0, 255).byte())["scores"].argmax(1).tolist() == [0, 1]


def test_the_experiment_beats_standard_pca(sample_run):
    run = sample_run("robust_pca")
    assert run.metrics["error/clean"] < run.metrics["error/robust"] < 0.9 * run.metrics["error/standard"]
    assert "mean and eigenimages" in run.report.read_text()


def test_a_fixed_camera(tmp_path):
    metrics = visrec_torch.train("robust_pca", sample="footage", output_dir=tmp_path).metrics
    assert metrics["error/robust"] < 0.4 * metrics["error/standard"]
