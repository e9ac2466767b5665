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
    """Each image's descriptors as one padded tensor, for `kernels.Wallraven`. `SetLearner` makes one.

    Args:
        size: how many of an image's first descriptors to keep.
        mean: `[D]`, which is subtracted from each.
        transform: `[D, D]`, by which each is then multiplied.

    Shape:
        What `LocalFeatures` gives, to `[N, size, D + 1]`. A member ends in a 1, and padding is all zeros.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.Sets(2, torch.zeros(1), torch.eye(1))([{"descriptors": torch.tensor([[5.0]])}]).tolist()
        [[[5.0, 1.0], [0.0, 0.0]]]
    """

    mean: Tensor
    transform: Tensor

    def __init__(self, size: int, mean: Tensor, transform: Tensor) -> None:
        super().__init__()
        self.size = size
        hold(self, mean=mean, transform=transform)

    def forward(self, described: Described) -> Tensor:
        sets: list[Tensor] = []
        for image in described:
            members = F.pad((image["descriptors"][: self.size] - self.mean) @ self.transform, [0, 1], value=1.0)
            sets.append(F.pad(members, [0, 0, 0, self.size - members.shape[0]]))
        return torch.stack(sets)


class SetGaussians(nn.Module):
    """Each image's descriptors as a Gaussian in an RBF kernel's feature space, for `kernels.Kondor`.

    That space is one Nyström map, scaled so that the covariance's regulariser is the identity. `SetLearner` makes one.

    Args:
        sets: chooses and scales the descriptors.
        landmarks: `[M, D]`, of the Nyström map.
        projection: `[M, M]`, from the kernel's values at the landmarks into that space.
        rank: how many of the longest axes to keep.

    Shape:
        What `LocalFeatures` gives, to `[N, 1 + rank, M]`: the mean, and then the axes.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> sets = features.Sets(10, torch.zeros(3), torch.eye(3))
        >>> gaussians = features.SetGaussians(sets, torch.randn(8, 3), torch.eye(8), rank=2)
        >>> gaussians([{"descriptors": torch.randn(10, 3)}]).shape
        torch.Size([1, 3, 8])
    """

    landmarks: Tensor
    projection: Tensor

    def __init__(self, sets: Sets, landmarks: Tensor, projection: Tensor, rank: int) -> None:
        super().__init__()
        self.sets, self.rank, self.minor = sets, rank, RBF()
        hold(self, landmarks=landmarks, projection=projection)

    def forward(self, described: Described) -> Tensor:
        gaussians: list[Tensor] = []
        for start in range(0, len(described), 64):
            sets = self.sets(described[start : start + 64])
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
    """Learns to scale descriptors so that the minor kernel between two of them is exp(−‖a − b‖²).

    Args:
        size: how many of an image's first descriptors to keep.
        sharpness: the mean squared distance between two descriptors, once scaled.
        whiten: even out the descriptors' variance in all directions first.
        rank: axes of each Gaussian. `None` gives the sets themselves.
        landmarks: the size of the Nyström map.
        eta: the regulariser η, as a share of the variance in that map.

    Shape:
        `fit` takes `Examples` of what `LocalFeatures` gives, and gives `Sets` or, with a `rank`, `SetGaussians`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers, features
        >>> described = features.DenseSIFT(step=8)(torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8))
        >>> examples = classifiers.Examples.of(described, torch.tensor([0, 1]))
        >>> features.SetLearner(size=30).fit(examples).module(described).shape
        torch.Size([2, 30, 129])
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
