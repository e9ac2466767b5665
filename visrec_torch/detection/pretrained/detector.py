"""The detector: a frozen feature map at a few levels, and a trained head."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from visrec_torch._utils.tensors import tile_rows
from visrec_torch.detection.base import BaseDetector, HeightRange
from visrec_torch.detection.feature_map import FeatureMap, as_feature_map, border_cells
from visrec_torch.detection.ops import clip_boxes
from visrec_torch.detection.pretrained.head import DetectionHead
from visrec_torch.detection.pretrained.levels import MOST_CELLS, to_level


class PretrainedDetector(BaseDetector):
    """A trained head on the feature map of a frozen network.

    Every image is resized to the same number of cells, so objects are sought at their share of the frame in training.
    A score is a third of the log-odds of a well-placed box, which gives it the range of an SVM's margin.

    Args:
        classes: their names.
        features: a `FeatureMap`, usually a `features.NetworkMap`.
        head: on its channels.
        thresholds: `[classes]`, the score from which `predict` reports a box.
        levels: the numbers of cells at which each image is searched, finest first.
        least_cells: the height of the smallest objects that the head knows. A `min_height` that is under it at the
            finest level adds finer ones.
        min_height, max_height: of the objects, in pixels.
        overlap, floor, overlap_measure: as for `BaseDetector`.

    Shape:
        As for `BaseDetector`.

    Example:
        >>> import torch
        >>> from visrec_torch import detection, features
        >>> network = features.NetworkMap("test_vit")
        >>> head = detection.DetectionHead(network.channels, 1, 16)
        >>> detector = detection.PretrainedDetector(["cat"], network, head, torch.zeros(1), [100], 2)
        >>> sorted(detector([torch.zeros(3, 90, 120, dtype=torch.uint8)])[0])
        ['boxes', 'labels', 'scores']
    """

    levels: list[int]

    def __init__(
        self,
        classes: Sequence[str],
        features: FeatureMap,
        head: DetectionHead,
        thresholds: Tensor,
        levels: Sequence[int],
        least_cells: float,
        min_height: float | None = None,
        max_height: float | None = None,
        overlap: float = 0.45,
        floor: float = -1.25,
        overlap_measure: str = "union",
    ) -> None:
        super().__init__(classes, thresholds, overlap, floor, overlap_measure, longest=0, trained_side=0)
        self.features, self.head = as_feature_map(features), head.requires_grad_(False)
        self.levels, self.least_cells, self.most_cells = list(levels), float(least_cells), max(MOST_CELLS, levels[0])
        self.stride, self.border = features.stride, border_cells(features, thresholds.device)
        self.set_heights(min_height, max_height)

    def levels_for(self, height: int, width: int, least_height: float) -> list[int]:
        """Its own, after those that smaller objects need, which are an octave apart."""
        finer: list[int] = []
        cells = int(height * width * (self.least_cells / least_height) ** 2) if least_height > 0 else 0
        if cells > self.most_cells:
            lowest = math.ceil(self.least_cells * math.sqrt(height * width / self.most_cells))
            raise ValueError(f"The image is too large to find objects this small. Raise min_height to {lowest}.")
        while cells > 1.5 * self.levels[0]:
            finer.append(cells)
            cells = cells // 4
        return finer + self.levels

    def propose(self, batches: list[Tensor], heights: list[HeightRange]) -> dict[str, Tensor]:
        batch = batches[0]
        height, width = batch.shape[2], batch.shape[3]
        levels = self.levels_for(height, width, heights[0].least)
        tables: list[dict[str, Tensor]] = []
        count = tile_rows(batch, 1000 * levels[0])  # a small image takes as much room as any, once it is resized
        for first in range(0, len(batch), count):
            some = batch[first : first + count]
            maps = [self.features(to_level(some, cells, self.stride, self.border)) for cells in levels]
            tables.append(self.propose_from(maps, height, width, heights[0]))
            tables[-1]["images"].add_(first)
        return {key: torch.cat([table[key] for table in tables]) for key in tables[0]}

    def propose_from(self, maps: list[Tensor], height: int, width: int, heights: HeightRange) -> dict[str, Tensor]:
        """`propose`, from each level's `[N, channels, rows, columns]` of images of this size."""
        size = torch.tensor([width, height], device=maps[0].device)
        found = [self._best_boxes(cells) for cells in maps]
        boxes = clip_boxes(torch.cat([level[0] for level in found], 1) * size.tile([2]), size)
        scores = torch.cat([level[1] for level in found], 1)
        images, rows, labels = (scores > self.floor).nonzero().unbind(1)
        table = {
            "boxes": boxes[images, rows],
            "scores": scores[images, rows, labels],
            "labels": labels,
            "images": images,
        }
        kept = self.in_range(table["boxes"], table["scores"], images, [heights])
        return {key: value[kept] for key, value in table.items()}

    def _best_boxes(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Of the most promising cells: boxes `[N, K, 4]` as shares of the frame, and scores `[N, K, classes]`."""
        log_odds, boxes, last_layer = self.head(maps)
        cell_count = boxes.shape[1]
        best = log_odds.amax(2).topk(min(cell_count, max(150, cell_count // 4))).indices[..., None]
        second_log_odds, boxes = self.head.refine(last_layer, boxes.take_along_dim(best, 1))
        probabilities = (log_odds.take_along_dim(best, 1).sigmoid() * second_log_odds.sigmoid()).sqrt()
        grid = torch.tensor([maps.shape[3], maps.shape[2]] * 2, device=maps.device)
        return boxes / grid, probabilities.logit(1e-6) / 3
