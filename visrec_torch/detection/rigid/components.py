"""Scoring a window by its components (Mohan, Papageorgiou and Poggio 2001)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import hold, row_tiles, tile_rows
from visrec_torch.detection.pyramid import Pyramid, locate, to_input, whole_windows
from visrec_torch.detection.rigid.bank import Bank


class Components(nn.Module):
    """Scores a window by the best place of each of its components (Mohan, Papageorgiou and Poggio 2001).

    Args:
        bank: a template for each component, whose `box` is the whole object's.
        window: the whole window's height and width, in pixels.
        box: the object's x1, y1, x2, y2, in pixels from the whole window's corner.
        places: `[components, P, 3]`, where each may be: levels down, and pixels along x and y from its usual place.
        weights: `[components]`, of the linear combination. With none, the components vote: the weakest decides.
        bias: a scalar.
        floor: the score below which a component is simply absent, and counts against the window no further.

    Shape:
        As `Bank`, with one template and a stride of 8.

    Example:
        >>> import torch
        >>> from visrec_torch import detection, features
        >>> head = detection.LinearTemplate(torch.ones(1, 31, 2, 2), torch.zeros(()), (16, 16), (0, 0, 16, 32), 0)
        >>> legs = detection.LinearTemplate(torch.ones(1, 31, 2, 2), torch.zeros(()), (16, 16), (0, -16, 16, 16), 0)
        >>> bank, places = detection.Bank(features.HOG(), [head, legs]), torch.zeros(2, 1, 3, dtype=torch.int64)
        >>> scorer = detection.Components(bank, (32, 16), (0, 0, 16, 32), places, torch.ones(2), torch.zeros(()))
        >>> scorer.combine(torch.tensor([3.0, -9.0]).view(1, 2, 1, 1)).item()  # the hidden legs count as −1
        2.0
    """

    places: Tensor
    weights: Tensor
    bias: Tensor
    boxes: Tensor
    labels: Tensor
    halves: Tensor

    def __init__(
        self,
        bank: Bank,
        window: Sequence[int],
        box: Sequence[float],
        places: Tensor,
        weights: Tensor,
        bias: Tensor,
        floor: float = -1.0,
    ) -> None:
        super().__init__()
        self.bank = bank
        self.window = list(window)
        self.box = [float(edge) for edge in box]
        self.floor = float(floor)
        self.stride, self.padding, self.windows = 8, bank.padding, [self.window]
        self.box_list, self.label_list = [self.box], bank.label_list[:1]
        hold(self, places=places, weights=weights, bias=bias)
        self.register_buffer("boxes", bias.new_tensor([self.box]), persistent=False)
        self.register_buffer("labels", bank.labels[:1].clone(), persistent=False)
        self.register_buffer("halves", bias.new_tensor(bank.windows).flip(1)[:, None] / 2, persistent=False)

    def _candidates(self, pyramid: Pyramid, layouts: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Every allowed place of each component of K windows: levels `[K, components, P]`, and map cells (x, y)."""
        layouts = layouts[:, None, None]
        window_levels, corners = locate(pyramid, self.stride, rows[:, None, None], columns[:, None, None], layouts)
        first, last = pyramid.owner[:, 0, 0], pyramid.owner.amax([1, 2])
        levels = (window_levels + self.places[..., 0]).clamp(first[layouts], last[layouts])
        resting = (self.boxes[:, :2] - self.bank.boxes[:, :2])[:, None] + self.halves
        centres = (corners + resting + self.places[..., 1:]) * (pyramid.scales[levels] / pyramid.scales[window_levels])
        # The nudge keeps a place that lies halfway between two cells from depending on rounding.
        return levels, ((centres - self.halves + pyramid.origins[levels]) / self.bank.stride - 0.499).floor().long()

    def best(
        self, pyramid: Pyramid, maps: Tensor, layouts: Tensor, rows: Tensor, columns: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From the bank's scores: each component's best score `[N / B, K, components]`, and which place has it."""
        cells = self._candidates(pyramid, layouts, rows, columns)[1]
        components = torch.arange(maps.shape[1], device=maps.device)[:, None] + maps.shape[1] * layouts[:, None, None]
        xs = cells[..., 0].clamp(0, maps.shape[3] - 1)
        ys = cells[..., 1].clamp(0, maps.shape[2] - 1)
        places = (components * maps.shape[2] + ys) * maps.shape[3] + xs
        by_layout = maps.reshape(len(maps) // len(pyramid.owner), -1)
        scores, chosen = by_layout.index_select(1, places.flatten()).unflatten(1, places.shape).max(3)
        return scores.clamp(min=-3.0), chosen  # a place outside its level scores −∞, which would spoil the sum

    def component_scores(self, pyramid: Pyramid) -> Tensor:
        """`[N, components, rows, columns]`, on the grid of whole windows."""
        maps = self.bank(pyramid)
        shape = [size // self.stride - 2 for size in pyramid.canvas.shape[2:]]
        scores = maps.new_full([maps.shape[0], maps.shape[1], shape[0], shape[1]], -float("inf"))
        windows = whole_windows(pyramid, self.stride, self.window[0], self.window[1], shape).nonzero()
        by_layout = scores.unflatten(0, [-1, len(pyramid.owner)]).permute(0, 1, 3, 4, 2)
        for tile in row_tiles(windows, tile_rows(maps, 4 * self.places.numel())):
            layouts, rows, columns = tile.unbind(1)
            by_layout[:, layouts, rows, columns] = self.best(pyramid, maps, layouts, rows, columns)[0]
        return scores

    def combine(self, scores: Tensor) -> Tensor:
        weakest = scores.amin(1, keepdim=True)
        if self.weights.shape[0] == 0:
            return weakest
        return torch.where(
            weakest.isfinite(),
            (scores.clamp(min=self.floor) * self.weights[:, None, None]).sum(1, keepdim=True) + self.bias,
            weakest,
        )

    def forward(self, pyramid: Pyramid) -> Tensor:
        return self.combine(self.component_scores(pyramid))

    def component_boxes(self, pyramid: Pyramid, rows: Tensor, columns: Tensor) -> Tensor:
        """`[K, components, 4]` in input pixels, for windows of the first image."""
        layouts = torch.zeros_like(rows)
        chosen = self.best(pyramid, self.bank(pyramid), layouts, rows, columns)[1][0, :, :, None, None]
        cells = self._candidates(pyramid, layouts, rows, columns)[1].take_along_dim(chosen, 2)[:, :, 0]
        levels, corners = locate(pyramid, self.bank.stride, cells[..., 1], cells[..., 0])
        return to_input(pyramid, levels, corners, nn.functional.pad(2 * self.halves[:, 0], [2, 0]))
