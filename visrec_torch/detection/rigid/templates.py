"""Classifiers of a window of features, applied to every window of a map at once."""

from collections.abc import Sequence

from torch import Tensor, nn

from visrec_torch._utils.tensors import convolve, hold, tile_rows


class Template(nn.Module):
    """Maps `[N, C, H, W]` to scores `[N, H-h+1, W-w+1]`, with `filters` `[K, C, h, w]`.

    Args:
        window: its height and width in pixels.
        box: the whole object's box, in pixels from the window's corner.
        label: the object's class.
    """

    filters: Tensor
    bias: Tensor

    def __init__(self, filters: Tensor, bias: Tensor, window: Sequence[int], box: Sequence[float], label: int) -> None:
        super().__init__()
        self.window, self.box, self.label = list(window), [float(edge) for edge in box], label
        hold(self, filters=filters, bias=bias)


class LinearTemplate(Template):
    """One filter. A matrix product and a shifted sum are ten times as fast as convolving to one channel."""

    def forward(self, maps: Tensor) -> Tensor:
        count, (height, width), (rows, columns) = maps.shape[0], maps.shape[2:], self.filters.shape[2:]
        cells = count * height * width
        products = self.filters[0].flatten(1).T @ maps.permute(0, 2, 3, 1).flatten(0, 2).T
        places = cells - (rows - 1) * width - (columns - 1)
        sums = products.as_strided([rows, columns, places], [columns * cells + width, cells + 1, 1]).sum(0).sum(0)
        return sums.as_strided([count, height - rows + 1, width - columns + 1], [height * width, width, 1]) + self.bias


class BoostedTemplate(Template):
    """Thresholds on single features, as `Stumps` has them. `filters` holds how much each feature decides."""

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

    def forward(self, maps: Tensor) -> Tensor:
        rows, columns = maps.shape[2] - self.filters.shape[2] + 1, maps.shape[3] - self.filters.shape[3] + 1
        planes = maps.transpose(0, 1).contiguous()
        channels, ys, xs = self.places.unbind(1)
        # Each stump reads one stretch of memory, which holds its feature for every window in turn.
        count = planes[0].numel() - (self.filters.shape[2] - 1) * maps.shape[3] - self.filters.shape[3] + 1
        starts = channels * planes[0].numel() + ys * maps.shape[3] + xs
        stretches, total = planes.flatten().unfold(0, count, 1), maps.new_zeros(planes[0].numel())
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
    """xᵀAx + b·x + bias for the `standardise`d window x, whatever the number of support vectors.

    The filters are all ones, then b, and then A's main eigenvectors, whose eigenvalues are the `gains`.
    """

    gains: Tensor

    def __init__(
        self, filters: Tensor, gains: Tensor, bias: Tensor, window: Sequence[int], box: Sequence[float], label: int
    ) -> None:
        super().__init__(filters, bias, window, box, label)
        hold(self, gains=gains)

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps - 1  # near the mean, which keeps digits
        sums, (rows, columns) = convolve(maps, self.filters).permute(0, 2, 3, 1), self.filters.shape[2:]
        squares = maps.square().sum(1).unfold(1, rows, 1).sum(3).unfold(2, columns, 1).sum(3)
        energy = (squares - sums[..., 0].square() / self.filters[0].numel()).clamp(min=0.0) + 1
        return (sums[..., 2:].square() @ self.gains) / energy + sums[..., 1] * energy.rsqrt() + self.bias
