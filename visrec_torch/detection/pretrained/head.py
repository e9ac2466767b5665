"""All that is learnt: a score and a box for each cell, and a second look at the best boxes. Boxes are in cells."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_POINTS = 4  # along each side of a box, at which the second stage reads the map. The outer ones lie on its edges.
# The first log-odds of every class, so that the background does not swamp the first steps (Lin et al. 2017).
_RARE = -4.0


def cell_centres(maps: Tensor) -> Tensor:
    """`[rows · columns, 2]`: x and y for `[N, C, rows, columns]`."""
    ys, xs = [torch.arange(side, device=maps.device) + 0.5 for side in maps.shape[2:]]
    return torch.stack([xs.expand(len(ys), -1), ys[:, None].expand(-1, len(xs))], 2).flatten(0, 1)


def _enlarged(coarse: Tensor, fine: Tensor) -> Tensor:
    return F.interpolate(coarse, fine.shape[2:], mode="bilinear")


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.convolution(maps).relu_()


class DetectionHead(nn.Module):
    """Two small stages on a frozen feature map.

    The first is a U-shaped network of six convolutions. From each cell it gives the distances to a box's four edges,
    as FCOS does (Tian et al. 2019), and each class's log-odds. The second, `refine`, reads its last layer on a grid of
    points within a box, and then moves the edges and scores the box again.

    Args:
        channels: of the feature map.
        class_count: how many classes there are.
        width: the channels of its own layers.

    Shape:
        `[N, channels, rows, columns]` to log-odds `[N, cells, classes]`, boxes `[N, cells, 4]` as x1, y1, x2, y2 in
        cells, and the last layer `[N, width, rows, columns]`.

    Example:
        >>> import torch
        >>> from visrec_torch import detection
        >>> log_odds, boxes, _ = detection.DetectionHead(8, 3, 16)(torch.zeros(1, 8, 5, 6))
        >>> log_odds.shape, boxes.shape
        (torch.Size([1, 30, 3]), torch.Size([1, 30, 4]))
    """

    def __init__(self, channels: int, class_count: int, width: int) -> None:
        super().__init__()
        self.channels, self.class_count, self.width, self.points = channels, class_count, width, _POINTS
        self.narrow = nn.Linear(channels, width)
        self.linear_classifier = nn.Linear(channels, class_count)  # which sees what `narrow` drops
        self.fine_in, self.middle_in, self.middle_out, self.fine_out = (_Residual(width) for _ in range(4))
        self.coarse = nn.Sequential(_Residual(width), _Residual(width))
        self.per_cell = nn.Conv2d(width, class_count + 4, 1)
        self.box_in = nn.Linear(_POINTS**2 * width + 2, 2 * width)
        self.box_hidden = nn.Linear(2 * width, 2 * width)
        self.per_box = nn.Linear(2 * width, class_count + 4)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Random weights, from which training starts. The outputs begin near "a small box, and no object"."""
        gains = {self.linear_classifier: 0.0, self.per_cell: 0.1, self.per_box: 0.1}
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                noise = 2 * torch.rand(layer.weight.shape, generator=generator, device="cpu") - 1
                layer.weight.copy_(noise * gains.get(layer, 1.0) * layer.weight[0].numel() ** -0.5)
        for name, bias in self.named_parameters():
            if name.endswith("bias"):
                bias.zero_()
            if name in ("per_cell.bias", "per_box.bias"):
                bias[: self.class_count] = _RARE

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cells = maps.permute(0, 2, 3, 1)
        fine = self.fine_in(self.narrow(cells).permute(0, 3, 1, 2))
        middle = self.middle_in(F.avg_pool2d(fine, 2, ceil_mode=True))
        coarse = self.coarse(F.avg_pool2d(middle, 2, ceil_mode=True))
        middle = self.middle_out(middle + _enlarged(coarse, middle))
        fine = self.fine_out(fine + _enlarged(middle, fine))
        outputs = self.per_cell(fine).flatten(2).mT
        log_odds = outputs[..., : self.class_count] + self.linear_classifier(cells).flatten(1, 2)
        # A distance may be a little negative, since the nearest cell to a tiny object may have its centre outside.
        distances = (1 + outputs[..., self.class_count :]).clamp(max=6.0).exp() - 0.5
        centres = cell_centres(maps)
        return log_odds, torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], 2), fine

    def refine(self, last_layer: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """New log-odds `[N, K, classes]` and boxes, for boxes `[N, K, 4]`."""
        steps = torch.linspace(0, 1, self.points, device=boxes.device)
        grid = torch.stack([steps.expand(self.points, -1), steps[:, None].expand(-1, self.points)], 2).flatten(0, 1)
        sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0.3)
        points = boxes[:, :, None, :2] + grid * sizes[:, :, None]
        points = torch.stack([points[..., 0] / last_layer.shape[3], points[..., 1] / last_layer.shape[2]], 3)
        read = F.grid_sample(last_layer, 2 * points - 1, align_corners=False).permute(0, 2, 3, 1).flatten(2)
        hidden = self.box_in(torch.cat([read, sizes.log()], 2)).relu()
        outputs = self.per_box(hidden + self.box_hidden(hidden).relu())
        # A large box's edges are further off, though less so for its size.
        return outputs[..., : self.class_count], boxes + 0.3 * outputs[..., self.class_count :] * sizes.sqrt().tile([2])

    @torch.no_grad()
    def behind(self, mean: Tensor, projection: Tensor) -> "DetectionHead":
        """The head that gives on a map what this one gives on `(map - mean) @ projection`."""
        state = self.state_dict()
        for name in ("narrow", "linear_classifier"):
            weight = state[f"{name}.weight"] @ projection.T
            state |= {f"{name}.weight": weight, f"{name}.bias": state[f"{name}.bias"] - weight @ mean}
        with torch.random.fork_rng([]):
            head = DetectionHead(len(projection), self.class_count, self.width).to(mean.device)
        head.load_state_dict(state)
        return head
