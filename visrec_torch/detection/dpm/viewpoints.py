"""Simulated changes of viewpoint (Morel and Yu 2009), as stretches that keep areas and turn nothing."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


def _matrix(tilt: float, angle: float) -> list[float]:
    """xx, xy and yy of the stretch by √tilt along `angle`, in degrees, and by 1/√tilt across it."""
    mean, half = (tilt**0.5 + tilt**-0.5) / 2, (tilt**0.5 - tilt**-0.5) / 2
    cos = math.cos(math.radians(2 * angle))
    sin = math.sin(math.radians(2 * angle))
    return [mean + half * cos, half * sin, mean - half * cos]


def stretched_size(width: int, height: int, tilt: float, angle: float) -> tuple[int, int]:
    """The width and height of a frame that holds all of a stretched image."""
    xx, xy, yy = _matrix(tilt, angle)
    return int(xx * width + abs(xy) * height + 0.5), int(abs(xy) * width + yy * height + 0.5)


def stretch(batch: Tensor, tilt: float, angle: float) -> Tensor:
    """uint8 `[N, C, H, W]`, stretched about its centre. The border repeats."""
    (xx, xy, yy), (height, width) = _matrix(tilt, angle), batch.shape[2:]
    columns, rows = stretched_size(width, height, tilt, angle)
    ys, xs = [(2 * torch.arange(count, device=batch.device) + 1.0 - count) for count in [rows, columns]]
    grid = torch.stack([(yy * xs - xy * ys[:, None]) / width, (xx * ys[:, None] - xy * xs) / height], 2)[None]
    # Two samples along the direction that shrinks stand in for a blur.
    apart, turn = math.sqrt(tilt - 1), math.radians(angle)
    nudge = torch.tensor([-apart * math.sin(turn) / width, apart * math.cos(turn) / height], device=batch.device)
    planes = batch.flatten(0, 1)[None].float()
    samples = F.grid_sample(
        planes.expand(2, -1, -1, -1), torch.cat([grid - nudge, grid + nudge]), "bilinear", "border", False
    )
    return samples[0].add_(samples[1]).add_(1).mul_(0.5).byte().reshape(batch.shape[0], -1, rows, columns)


def stretch_boxes(boxes: Tensor, tilt: float, angle: float, before: Tensor, after: Tensor) -> Tensor:
    """`[..., 4]` from a frame of the size `before` to one of the size `after`. A tilt of 1/t undoes one of t.

    Each box goes as its inscribed ellipse does, since its corners would inflate it.
    """
    xx, xy, yy = _matrix(tilt, angle)
    matrix = torch.tensor([[xx, xy], [xy, yy]], device=boxes.device)
    centres = ((boxes[..., :2] + boxes[..., 2:] - before) @ matrix + after) / 2
    halves = ((boxes[..., 2:] - boxes[..., :2]).square() @ matrix.square()).sqrt() / 2
    return torch.cat([centres - halves, centres + halves], -1)
