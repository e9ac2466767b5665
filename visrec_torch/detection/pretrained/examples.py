"""What the head trains on: whitened maps with their boxes, in batches, within a budget of memory."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from visrec_torch._utils.tensors import inner_products, spans
from visrec_torch.data.scenes import Scene
from visrec_torch.data.video_dataset import spread_over
from visrec_torch.detection.ops import clip_boxes
from visrec_torch.detection.pretrained.levels import LARGEST_OBJECT, grid_of
from visrec_torch.detection.pretrained.losses import IGNORED, Batch
from visrec_torch.detection.pretrained.maps import MapCache
from visrec_torch.features.network_map import WHOLE_MAP_CELLS

BATCH_CELLS = 2400
_WINDOW_SIDE = 40  # cells, into which a large map is cut
_PCA_CELLS, _PCA_WINDOWS = 12_000, 100  # ten cells for each of DINOv2's channels
_ZOOM = 0.4  # the logarithm of the most that a batch is enlarged or shrunk


@dataclass(eq=False)
class Window:
    """A scene's map at one level, or a part of a large one. `boxes` are in cells from its corner."""

    scene: Scene
    level: int
    rows: slice
    columns: slice
    boxes: Tensor
    labels: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


def windows_of(scene: Scene, levels: Sequence[int], classes: Sequence[str]) -> Iterator[Window]:
    """A level leaves to the others the objects that are too large or too small for it."""
    width, height = scene.size
    labels = torch.tensor([classes.index(name) for name in scene.names], dtype=torch.int64, device="cpu")
    labels[scene.difficult] = IGNORED
    for level in levels:
        rows, columns = grid_of(height, width, level)
        boxes = scene.boxes * scene.boxes.new_tensor([columns / width, rows / height] * 2)
        sides = (boxes[:, 2:] - boxes[:, :2]).amax(1)
        suits = ((sides < 1.5 * LARGEST_OBJECT) | (level == levels[-1])) & ((sides > 0.75) | (level == levels[0]))
        longest = level if level <= WHOLE_MAP_CELLS else _WINDOW_SIDE
        for down, across in product(spans(rows, longest), spans(columns, longest)):
            size = boxes.new_tensor([across.stop - across.start, down.stop - down.start])
            shifted = boxes - boxes.new_tensor([across.start, down.start] * 2)
            clipped, centres = clip_boxes(shifted, size), (shifted[:, :2] + shifted[:, 2:]) / 2
            kept = suits & (clipped[:, 2:] > clipped[:, :2]).all(1)
            has_centre = ((centres >= 0) & (centres <= size)).all(1)
            yield Window(scene, level, down, across, clipped[kept], labels.where(has_centre, IGNORED)[kept])


def batches_of(windows: Sequence[Window], seed: int) -> Iterator[list[Window]]:
    """For ever, pass after pass. A batch's windows are alike in shape. At most half of a pass are without an object."""
    chance = random.Random(seed)
    with_objects = [window for window in windows if (window.labels != IGNORED).any()]
    empty = [window for window in windows if not (window.labels != IGNORED).any()]
    while True:
        chosen = with_objects + chance.sample(empty, min(len(empty), max(1, len(with_objects))))
        chosen.sort(key=lambda w: (w.level, math.log(w.shape[0] / w.shape[1]) + chance.gauss(0, 0.1)))
        batches: list[list[Window]] = []
        for window in chosen:
            is_new = not batches or batches[-1][0].level != window.level
            if is_new or (len(batches[-1]) + 0.5) * math.prod(window.shape) > BATCH_CELLS:
                batches.append([])
            batches[-1].append(window)
        chance.shuffle(batches)
        yield from batches


def fit_whitening(maps: MapCache, windows: Sequence[Window], channels: int) -> tuple[Tensor, Tensor]:
    """The mean `[C]` and a projection `[C, channels]` by PCA, whose outputs have a mean variance of 1.

    It whitens halfway, dividing by the root of each standard deviation. That brings out weak directions, such as
    those that tell one playing card from another, without raising the noise as much.
    """
    generator, windows = torch.Generator().manual_seed(0), spread_over(windows, _PCA_WINDOWS)
    samples = []
    for window in windows:
        cells = maps.get(window.scene, window.level)[window.rows, window.columns].flatten(0, 1)
        samples.append(
            cells[torch.randperm(len(cells), generator=generator, device="cpu")[: _PCA_CELLS // len(windows)]]
        )
    rows = torch.cat(samples).float()
    mean = rows.mean(0)
    columns = (rows - mean).T.contiguous()
    variances, axes = torch.linalg.eigh(inner_products(columns, columns) / len(rows))
    deviations = (variances[-channels:].clamp(min=0) + 1e-6 * variances[-1] + 1e-12).sqrt()
    return mean, axes[:, -channels:] / (deviations * deviations.mean()).sqrt()


class WhitenedMaps:
    """The first windows stay in memory until `budget` bytes are full. The rest are read again, to the same values."""

    def __init__(self, maps: MapCache, mean: Tensor, projection: Tensor, budget: float) -> None:
        self.maps, self.room = maps, budget
        self.axes, self.offsets = projection.T.contiguous(), -mean @ projection
        self.held: dict[Window, Tensor] = {}

    def __getitem__(self, window: Window) -> Tensor:
        if (cells := self.held.get(window)) is None:
            raw = self.maps.get(window.scene, window.level)[window.rows, window.columns]
            cells = inner_products(raw.flatten(0, 1).float(), self.axes, self.offsets).half().view(*window.shape, -1)
            if cells.nbytes <= self.room:
                self.held[window], self.room = cells, self.room - cells.nbytes
        return cells

    def batch(self, windows: Sequence[Window], generator: torch.Generator) -> Batch:
        """Every other batch is stretched at random. None is mirrored: a network's cells know left from right."""
        coin, zoom, *stretches = (2 * torch.rand(4, generator=generator, device="cpu") - 1).tolist()
        rows, columns = (
            max(1, round(side * math.exp(_ZOOM * (zoom + stretch / 2)))) if coin > 0 else side
            for side, stretch in zip(windows[len(windows) // 2].shape, stretches, strict=True)
        )
        maps, boxes = [], []
        for window in windows:
            cells = self[window][None].float()
            if window.shape != (rows, columns):
                cells = F.interpolate(cells.permute(0, 3, 1, 2), (rows, columns), mode="bilinear").permute(0, 2, 3, 1)
            maps.append(cells)
            scales = window.boxes.new_tensor([columns / window.shape[1], rows / window.shape[0]] * 2)
            boxes.append(F.pad(window.boxes * scales, [0, 0, 0, 1]))  # an empty box, so that there is always one
        labels = [F.pad(window.labels, [0, 1]) for window in windows]
        device = self.axes.device
        return Batch(
            torch.cat(maps).permute(0, 3, 1, 2),
            pad_sequence(boxes, True).to(device),
            pad_sequence(labels, True).to(device),
        )
