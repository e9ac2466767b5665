"""Classifiers of a window of features, applied to every window of a map at once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import convolve, hold, tile_rows


class Template(nn.Module):
    """Maps `[N, C, H, W]` to scores `[N, H-h+1, W-w+1]`, with `filters` `[K, C, h, w]`.

    A second argument may say which windows are wanted, from the map's corner on. The others' scores are then undefined.

    Args:
        window: its height and width in pixels.
        box: the whole object's box, in pixels from the window's corner.
        label: the object's class.
    """

    filters: Tensor
    bias: Tensor

    def __init__(self, filters: Tensor, bias: Tensor, window: Sequence[int], box: Sequence[float], label: int) -> None:
        super().__init__()
        self.window = list(window)
        self.box = [float(edge) for edge in box]
        self.label = label
        hold(self, filters=filters, bias=bias)


@fused_in("templates_numba", torch.float32)
def correlate(maps: Tensor, weights: Tensor, wanted: Tensor | None) -> Tensor:
    """`[N, C, H, W]` with one filter `[C, h, w]`, by a matrix product and a shifted sum.

    That is ten times as fast as convolving to one channel. Where `wanted` `[1 or N, rows, columns]` is false, a
    score may be anything.
    """
    count = maps.shape[0]
    (height, width) = maps.shape[2:]
    (rows, columns) = weights.shape[1:]
    cells = count * height * width
    products = weights.flatten(1).T @ maps.permute(0, 2, 3, 1).flatten(0, 2).T
    places = cells - (rows - 1) * width - (columns - 1)
    sums = products.as_strided([rows, columns, places], [columns * cells + width, cells + 1, 1]).sum(0).sum(0)
    return sums.as_strided([count, height - rows + 1, width - columns + 1], [height * width, width, 1])


class LinearTemplate(Template):
    """A linear classifier of a window of features, applied to every window of a map.

    Args:
        filters: `[1, C, h, w]`.
        bias: a scalar.
        window: its height and width, in pixels.
        box: the whole object's x1, y1, x2, y2, in pixels from the window's corner.
        label: the number of the object's class.

    Shape:
        Maps `[N, C, H, W]` to scores `[N, H − h + 1, W − w + 1]`.

    Example:
        >>> import torch
        >>> from visrec_torch import detection
        >>> template = detection.LinearTemplate(torch.ones(1, 1, 2, 2), torch.tensor(-1.0), (16, 16), (0, 0, 16, 16), 0)
        >>> template(torch.ones(1, 1, 2, 3))
        tensor([[[3., 3.]]])
    """

    def forward(self, maps: Tensor, wanted: Tensor | None = None) -> Tensor:
        return correlate(maps, self.filters[0], wanted) + self.bias


class BoostedTemplate(Template):
    """Boosted decision stumps on a window of features, applied to every window of a map.

    Args:
        filters: `[1, C, h, w]`: how much each feature decides. Only their shape affects the scores.
        places: `[stumps, 3]`: the channel, row and column of each stump's feature.
        thresholds, steps: `[stumps]`: a stump adds its step where its feature is above its threshold.
        bias: a scalar.
        window: its height and width, in pixels.
        box: the whole object's x1, y1, x2, y2, in pixels from the window's corner.
        label: the number of the object's class.

    Shape:
        Maps `[N, C, H, W]` to scores `[N, H − h + 1, W − w + 1]`.

    Example:
        >>> import torch
        >>> from visrec_torch import detection
        >>> stump = torch.tensor([[0, 0, 0]]), torch.tensor([0.5]), torch.tensor([2.0]), -torch.ones(())
        >>> template = detection.BoostedTemplate(torch.zeros(1, 1, 1, 1), *stump, (8, 8), (0, 0, 8, 8), 0)
        >>> template(torch.tensor([[[[0.0, 1.0]]]]))
        tensor([[[-1.,  1.]]])
    """

    places: Tensor
    thresholds: Tensor
    steps: Tensor

    def __init__(
        self,
        filters: Tensor,
        places: Tensor,
        thresholds: Tensor,
        steps: Tensor,
        bias: Tensor,
        window: Sequence[int],
        box: Sequence[float],
        label: int,
    ) -> None:
        super().__init__(filters, bias, window, box, label)
        hold(self, places=places, thresholds=thresholds, steps=steps)

    def forward(self, maps: Tensor, wanted: Tensor | None = None) -> Tensor:
        rows = maps.shape[2] - self.filters.shape[2] + 1
        columns = maps.shape[3] - self.filters.shape[3] + 1
        planes = maps.transpose(0, 1).contiguous()
        channels, ys, xs = self.places.unbind(1)
        # Each stump reads one stretch of memory, which holds its feature for every window in turn.
        count = planes[0].numel() - (self.filters.shape[2] - 1) * maps.shape[3] - self.filters.shape[3] + 1
        starts = channels * planes[0].numel() + ys * maps.shape[3] + xs
        stretches = planes.flatten().unfold(0, count, 1)
        total = maps.new_zeros(planes[0].numel())
        size = tile_rows(maps, 8 * count)
        for first in range(0, len(starts), size):
            fired = stretches[starts[first : first + size]].gt_(self.thresholds[first : first + size, None])
            total[:count] += self.steps[first : first + size] @ fired
        return total.view_as(planes[0])[:, :rows, :columns] + self.bias


def standardise(windows: Tensor) -> Tensor:
    """Rows with a mean of zero and a length of one, unless they are nearly flat."""
    centred = windows - windows.mean(1, keepdim=True)
    return centred / (centred.square().sum(1, keepdim=True) + 1).sqrt()


class QuadraticTemplate(Template):
    """An SVM with a quadratic kernel, applied to every window of a map.

    It computes xᵀAx + b·x + bias for the window x, centred and at about unit length, so its cost does not depend on the
    number of support vectors.

    Args:
        filters: `[2 + rank, C, h, w]`: all ones, then b, and then A's main eigenvectors, each with a mean of zero.
        gains: `[rank]`, their eigenvalues.
        bias: a scalar.
        window: its height and width, in pixels.
        box: the whole object's x1, y1, x2, y2, in pixels from the window's corner.
        label: the number of the object's class.

    Shape:
        Maps `[N, C, H, W]` to scores `[N, H − h + 1, W − w + 1]`.

    Example:
        >>> import torch
        >>> from visrec_torch import detection
        >>> filters = torch.cat([torch.ones(1, 2, 3, 3), torch.zeros(2, 2, 3, 3)])
        >>> template = detection.QuadraticTemplate(filters, torch.ones(1), torch.ones(()), (24, 24), (0, 0, 24, 24), 0)
        >>> template(torch.rand(1, 2, 3, 4))
        tensor([[[1., 1.]]])
    """

    gains: Tensor

    def __init__(
        self, filters: Tensor, gains: Tensor, bias: Tensor, window: Sequence[int], box: Sequence[float], label: int
    ) -> None:
        super().__init__(filters, bias, window, box, label)
        hold(self, gains=gains)

    def forward(self, maps: Tensor, wanted: Tensor | None = None) -> Tensor:
        maps = maps - 1  # near the mean, which keeps digits
        sums = convolve(maps, self.filters).permute(0, 2, 3, 1)
        (rows, columns) = self.filters.shape[2:]
        squares = maps.square().sum(1).unfold(1, rows, 1).sum(3).unfold(2, columns, 1).sum(3)
        energy = (squares - sums[..., 0].square() / self.filters[0].numel()).clamp(min=0.0) + 1
        return (sums[..., 2:].square() @ self.gains) / energy + sums[..., 1] * energy.rsqrt() + self.bias
