"""Pontil and Verri's ways to spoil a view, for testing a recogniser or for training one that survives them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from visrec_torch.features.images import Images, batches, grey
from visrec_torch.features.resizing import resize

SIDE = 128  # of the image that noise and shifts are measured in
CELLS = 32  # a side of the grid that windows, rows and columns are measured in


@dataclass
class Corruption:
    """Images to grey `[N, 1, 128, 128]`, spoilt at random. The same calls give the same results.

    Attributes:
        noise: adds up to this many grey levels, of either sign, to each pixel. Only `clipped` keeps 0 to 255.
        shift: moves the content by this many pixels and repeats the edge.
        direction: of the shift, in degrees from rightward. `None` draws one for each image.
        window, columns, rows: a square of this side, and this many columns and rows, become random grey cells.
    """

    noise: float = 0
    clipped: bool = False
    shift: float = 0
    direction: float | None = 0
    window: int = 0
    columns: int = 0
    rows: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        self.generator = torch.Generator().manual_seed(self.seed)

    @classmethod
    def named(cls, name: str, seed: int = 0) -> "Corruption":
        """From a name such as "shift_3_noise_25". "anyshift" is in any direction, and "clipped" is clipped noise."""
        settings: dict[str, Any] = {}
        for kind, amount in re.findall(r"([a-z]+)_(\d+)", name):
            settings[{"anyshift": "shift", "clipped": "noise"}.get(kind, kind)] = int(amount)
        if "anyshift" in name:
            settings["direction"] = None
        settings.pop("size", None)  # it names a recogniser
        return cls(**settings, clipped="clipped" in name, seed=seed)

    def __call__(self, images: Images) -> Tensor:
        views = torch.cat([resize(grey(batch)[:, None], SIDE, SIDE) for batch in batches(images)])[:, 0]
        if self.shift:
            views = self._shifted(views)
        if self.noise:
            views = self._draw(views, SIDE, SIDE).mul_(2 * self.noise).sub_(self.noise).add_(views)
        if self.window or self.columns or self.rows:
            cells = views.reshape(-1, CELLS, SIDE // CELLS, CELLS, SIDE // CELLS)
            greys = 255 * self._draw(views, CELLS, CELLS)
            views = greys[:, :, None, :, None].where(self._covered(views)[:, :, None, :, None], cells).view_as(views)
        return (views.clamp(0, 255) if self.clipped else views)[:, None]

    def _draw(self, views: Tensor, *shape: int) -> Tensor:
        return torch.rand(len(views), *shape, generator=self.generator, device="cpu").to(views.device)

    def _shifted(self, views: Tensor) -> Tensor:
        angles = 2 * math.pi * self._draw(views, 1)
        if self.direction is not None:
            angles.fill_(math.radians(self.direction))
        places = torch.arange(SIDE, device=views.device)
        rows, columns = (
            (places - (self.shift * part).round().long()).clamp(0, SIDE - 1) for part in (angles.sin(), angles.cos())
        )
        return views.gather(1, rows[:, :, None].expand_as(views)).gather(2, columns[:, None].expand_as(views))

    def _covered(self, views: Tensor) -> Tensor:
        corners = (self._draw(views, 2, 1) * (CELLS - self.window + 1)).long()
        offsets = torch.arange(CELLS, device=views.device) - corners
        ys, xs = ((offsets >= 0) & (offsets < self.window)).unbind(1)
        rows, columns = self._draw(views, 2, CELLS).argsort(2).unbind(1)
        return (ys[:, :, None] & xs[:, None]) | (rows < self.rows)[:, :, None] | (columns < self.columns)[:, None]


def corrupted_copies(names: Sequence[str]) -> list[Corruption]:
    """An experiment's `copies`. Each has a seed of its own."""
    return [Corruption.named(name, seed=number) for number, name in enumerate(names)]
