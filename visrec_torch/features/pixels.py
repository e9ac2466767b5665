"""Features that are the input's own values: thumbnails, and plain vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import hold
from visrec_torch.data.examples import Examples, Fitted
from visrec_torch.features.images import Images, batches, grey


def area_weights(old: int, new: int, device: torch.device) -> Tensor:
    """`[new, old]`: the share of each new pixel that each old one covers."""
    edges = torch.arange(new + 1, device=device)[:, None] * old
    starts = torch.arange(old, device=device) * new
    return (edges[1:].minimum(starts + new) - edges[:-1].maximum(starts)).clamp(min=0) / old


def equalise(values: Tensor, weights: Tensor) -> Tensor:
    """Replace grey levels `[N, D]` by their rank in the row, from 0 to 1, among entries of weight `[D]`.

    Levels are shared between their two nearest bins, so that a rounding error cannot swap two ranks.
    """
    values = values.clamp(0, 255)
    below = values.floor().clamp(max=254).long()
    part = values - below
    counts = values.new_zeros(values.shape[0], 256).scatter_add(1, below, (1 - part) * weights)
    counts = counts.scatter_add(1, below + 1, part * weights)
    ranks = (counts.cumsum(1) - counts / 2) / weights.sum()
    return ranks.gather(1, below).lerp(ranks.gather(1, below + 1), part)


class Thumbnail(nn.Module):
    """Grey values from −½ to ½, each the mean of the area that it covers.

    Args:
        height, width: of the thumbnail, in pixels.
        equalised: flatten the histogram of the pixels that the mask keeps.
        masked: zero the corners outside an ellipse, where a face has hair and background.

    Shape:
        Images of any sizes to `[N, height × width]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.Thumbnail(1, 2)(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))
        tensor([[-0.5000, -0.5000]])
    """

    mask: Tensor

    def __init__(self, height: int, width: int, equalised: bool = False, masked: bool = False) -> None:
        super().__init__()
        self.height, self.width, self.equalised, self.masked = height, width, equalised, masked
        ys, xs = ((2 * torch.arange(size, device="cpu") + 1) / size - 1 for size in (height, width))
        inside = ys[:, None].hypot(xs) <= (1.1 if masked else 2)
        self.register_buffer("mask", inside.flatten().float(), persistent=False)

    def forward(self, images: Images) -> Tensor:
        thumbnails: list[Tensor] = []
        for batch in batches(images):
            rows = area_weights(batch.shape[2], self.height, batch.device)
            columns = area_weights(batch.shape[3], self.width, batch.device)
            thumbnails.append((rows @ (grey(batch) @ columns.T)).flatten(1))
        values = torch.cat(thumbnails)
        return ((equalise(values, self.mask) if self.equalised else values / 255) - 0.5) * self.mask


class LocalLevels(nn.Module):
    """Which grey levels v each cell of a thumbnail holds, as the cell's means of cos ωv and sin ωv.

    A pixel can move these only so far, however wrong it is, so they survive occlusion. Those of a blurred thumbnail
    survive noise.

    Args:
        side: of the square thumbnail, in pixels.
        cell: a cell's side, in the thumbnail's pixels.
        sharp, blurred: the frequencies ω for each thumbnail, in radians from black to white.

    Shape:
        Images of any sizes to `[N, 2 × frequencies × (side / cell)²]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.LocalLevels(32, 8, sharp=[6], blurred=[3])(images).shape
        torch.Size([2, 64])
    """

    def __init__(self, side: int, cell: int, sharp: Sequence[float], blurred: Sequence[float]) -> None:
        super().__init__()
        self.side, self.cell, self.thumbnail = side, cell, Thumbnail(side, side)
        self.sharp = [float(omega) for omega in sharp]
        self.blurred = [float(omega) for omega in blurred]

    def forward(self, images: Images) -> Tensor:
        sharp = self.thumbnail(images).view(-1, 1, self.side, self.side)
        blurred = F.avg_pool2d(F.pad(sharp, [1, 1, 1, 1], "replicate"), 3, 1)
        phases = torch.cat([sharp * omega for omega in self.sharp] + [blurred * omega for omega in self.blurred], 1)
        return F.avg_pool2d(torch.cat([phases.cos(), phases.sin()], 1), self.cell).flatten(1)


class Vectors(nn.Module):
    """The feature of data that is vectors already.

    Shape:
        `[N, D]`, or a list of `[D]`, to `[N, D]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.Vectors()([torch.ones(3), torch.zeros(3)]).shape
        torch.Size([2, 3])
    """

    def forward(self, rows: Images) -> Tensor:
        return rows if isinstance(rows, Tensor) else torch.stack(rows)


class Rescale(nn.Module):
    """(x − low) × scale, as float32. `RangeLearner` makes one.

    Args:
        low, scale: `[D]`.

    Shape:
        `[N, D]` to `[N, D]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.Rescale(torch.tensor([10.0]), torch.tensor([0.5]))(torch.tensor([[12.0]]))
        tensor([[1.]])
    """

    low: Tensor
    scale: Tensor

    def __init__(self, low: Tensor, scale: Tensor) -> None:
        super().__init__()
        hold(self, low=low, scale=scale)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.low) * self.scale).float()


class RangeLearner:
    """Learns to scale each column from 0 to 1 on the training rows, as LIBSVM's guide advises.

    Shape:
        `fit` takes `Examples` of `[N, D]`, and gives a `Rescale`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers, features
        >>> x = torch.tensor([[10.0], [30.0]])
        >>> features.RangeLearner().fit(classifiers.Examples.of(x, torch.tensor([0, 1]))).module(x).tolist()
        [[0.0], [1.0]]
    """

    def fit(self, examples: Examples) -> Fitted:
        low, high = examples.tensor.aminmax(dim=0)
        return Fitted(Rescale(low, (1 / (high - low)).nan_to_num(posinf=0.0)))
