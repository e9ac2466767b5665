"""Classifiers of a window of features, applied to every window of a map at once."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from visrec_torch.detection.pyramid import Pyramid, whole_windows
from visrec_torch.tensors import convolve, hold, tile_rows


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


class Bank(nn.Module):
    """Templates on one kind of feature: a pyramid to scores `[N, templates, rows, columns]`.

    A window that is not within one level scores −∞. This is the form of every scorer: each also has a `stride`,
    and for each template a row of `windows` (height, width), of `boxes` and of `labels`. `box_list` and
    `label_list` hold the last two for loops in Python, which must not wait on the device.
    """

    boxes: Tensor
    labels: Tensor

    def __init__(self, features: nn.Module, templates: Iterable[Template]) -> None:
        super().__init__()
        templates = list(templates)
        self.features, self.templates = features, nn.ModuleList(templates)
        self.stride, self.reach = int(features.cell), int(features.reach)  # type: ignore[arg-type]
        self.windows, device = [template.window for template in templates], templates[0].bias.device
        self.cells = [list(template.filters.shape[2:]) for template in templates]
        self.box_list, self.label_list = [t.box for t in templates], [t.label for t in templates]
        self.register_buffer("boxes", torch.tensor(self.box_list, device=device), persistent=False)
        self.register_buffer("labels", torch.tensor(self.label_list, device=device), persistent=False)

    def maps(self, canvas: Tensor) -> Tensor:
        """The features, computed in strips that stay in cache."""
        cells = max(32, tile_rows(canvas, 8 * canvas.shape[0] * canvas.shape[3] * self.stride))
        strips: list[Tensor] = []
        for top in range(0, canvas.shape[2] // self.stride - 3, cells):
            halo = min(top, self.reach)
            strip = self.features(
                canvas[:, :, (top - halo) * self.stride : (top + cells + self.reach + 3) * self.stride]
            )
            strips.append(strip[:, :, halo : halo + cells].permute(0, 2, 3, 1))
        return torch.cat(strips, 1).permute(0, 3, 1, 2)

    def score(self, pyramid: Pyramid, maps: Tensor) -> Tensor:
        shape = [size // self.stride - 2 for size in pyramid.canvas.shape[2:]]
        scores = maps.new_full([maps.shape[0], len(self.windows), shape[0], shape[1]], -float("inf"))
        rows = max(64, tile_rows(maps, 64 * maps.shape[0] * maps.shape[3]))
        for number, template in enumerate(self.templates):
            height, width = self.cells[number][0], self.cells[number][1]
            for top in range(0, maps.shape[2] - height + 1 if maps.shape[3] >= width else 0, rows):
                part = template(maps[:, :, top : top + rows + height - 1])
                scores[:, number, top : top + part.shape[1], : part.shape[2]] = part
            whole = whole_windows(pyramid, self.stride, self.windows[number][0], self.windows[number][1], shape)
            scores[:, number].masked_fill_(~whole, -float("inf"))
        return scores

    def forward(self, pyramid: Pyramid) -> Tensor:
        return self.score(pyramid, self.maps(pyramid.canvas))
