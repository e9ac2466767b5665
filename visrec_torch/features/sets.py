"""An image's descriptors as one tensor, in the forms that the set kernels compare."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import hold
from visrec_torch.data.examples import Examples, Fitted
from visrec_torch.features.vocabulary import Described, sample_descriptors
from visrec_torch.kernels import RBF
from visrec_torch.solvers.kmeans import kmeans


class Sets(nn.Module):
    """Keypoints to `[N, size, D + 1]`: the first `size` descriptors, transformed, each with a 1, and then zeros."""

    mean: Tensor
    transform: Tensor

    def __init__(self, size: int, mean: Tensor, transform: Tensor) -> None:
        super().__init__()
        self.size = size
        hold(self, mean=mean, transform=transform)

    def forward(self, found: Described) -> Tensor:
        sets: list[Tensor] = []
        for one in found:
            members = F.pad((one["descriptors"][: self.size] - self.mean) @ self.transform, [0, 1], value=1.0)
            sets.append(F.pad(members, [0, 0, 0, self.size - members.shape[0]]))
        return torch.stack(sets)


class SetGaussians(nn.Module):
    """Keypoints to `[N, 1 + rank, M]`: each set's mean and its longest axes in an RBF kernel's feature space.

    That space is one Nyström map on M landmarks, scaled so that the covariance's regulariser is the identity.
    """

    landmarks: Tensor
    projection: Tensor

    def __init__(self, sets: Sets, landmarks: Tensor, projection: Tensor, rank: int) -> None:
        super().__init__()
        self.sets, self.rank, self.minor = sets, rank, RBF()
        hold(self, landmarks=landmarks, projection=projection)

    def forward(self, found: Described) -> Tensor:
        gaussians: list[Tensor] = []
        for start in range(0, len(found), 64):
            sets = self.sets(found[start : start + 64])
            mapped = self.minor(self.landmarks, sets[..., :-1].flatten(0, 1)).T @ self.projection
            shares = sets[..., -1:] / sets[..., -1:].sum(1, keepdim=True).clamp(min=1.0)
            mapped = mapped.unflatten(0, sets.shape[:2])
            mean = shares.mT @ mapped
            offsets = ((mapped - mean) * shares.sqrt()).double()
            variances, axes = torch.linalg.eigh(offsets.mT @ offsets)
            axes = (axes * variances.clamp(min=0.0).sqrt()[:, None]).mT[:, -self.rank :]
            gaussians.append(torch.cat([mean, axes.float()], 1))
        return torch.cat(gaussians)


class SetLearner:
    """Scales descriptors so that the minor kernel is exp(−‖a − b‖²), and gives `Sets` or `SetGaussians`.

    Args:
        sharpness: the mean squared distance between two descriptors, once scaled.
        whiten: even out the descriptors' variance in all directions first.
        rank: axes of each Gaussian. `None` gives the sets themselves.
        landmarks, eta: the size of the Nyström map, and the regulariser η as a share of the variance there.
    """

    def __init__(
        self,
        size: int = 200,
        sharpness: float = 1.0,
        whiten: bool = False,
        rank: int | None = None,
        landmarks: int = 128,
        eta: float = 0.01,
    ) -> None:
        self.size, self.sharpness, self.whiten = size, sharpness, whiten
        self.rank, self.landmarks, self.eta = rank, landmarks, eta

    def fit(self, examples: Examples) -> Fitted:
        sample = sample_descriptors(examples, 20_000)
        mean = sample.mean(0)
        sample = sample - mean
        transform = _inverse_root(sample.T @ sample) if self.whiten else torch.eye(len(mean), device=mean.device)
        transform *= (self.sharpness / (2 * (sample @ transform).square().sum(1).mean() + 1e-20)).sqrt()
        sets, sample = Sets(self.size, mean, transform), sample @ transform
        if self.rank is None:
            return Fitted(sets)
        landmarks = kmeans(sample, self.landmarks, examples.generator())
        projection = _inverse_root(RBF()(landmarks, landmarks))
        variance = (RBF()(landmarks, sample).T @ projection).var(0, correction=0).sum()
        return Fitted(SetGaussians(sets, landmarks, projection / (self.eta * variance + 1e-12).sqrt(), self.rank))


def _inverse_root(matrix: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix.double())
    return (vectors * (values + 1e-5 * values[-1] + 1e-20).rsqrt()).float()
