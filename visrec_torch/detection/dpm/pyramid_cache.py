"""The feature pyramids of training images on disk, since every round of a part model reads them again."""

from pathlib import Path

import torch
from torch import Tensor

from visrec_torch.data.depth import identity_of
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.dpm.detector import PartDetector
from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid, last_step, table_rows
from visrec_torch.features.cache import LIMIT, FeatureCache, trim

_HOG_GAIN = 300  # no HOG value is above 255 / 300, so each fits a byte. Other features are kept as float16
_SOURCES = (
    "pyramid.py",
    "pyramid_numba.py",
    "dpm/feature_pyramid.py",
    "dpm/feature_pyramid_numba.py",
    "dpm/pyramid_cache.py",
)


class PyramidCache:
    """Past the cache's limit, pyramids are computed each time, to the same values.

    Args:
        detector: whose features to compute, on its device.
        first: the step of the largest level.
        key: identifies those features. `None` keeps nothing on disk.
    """

    def __init__(self, detector: PartDetector, first: int, key: bytes | None) -> None:
        self.detector, self.first, self.levels = detector, first, detector.levels
        self.device, self.cache = detector.thresholds.device, None
        self.bytes_by_image: dict[str, int] = {}
        if key is not None:
            code = b"".join((Path(__file__).parents[1] / source).read_bytes() for source in _SOURCES)
            self.cache = FeatureCache(key + f"{first} {self.levels}".encode() + code, self.device)
            trim([self.cache])

    def _compute(self, scene: Scene) -> dict[str, Tensor]:
        image = scene.load().to(self.device)
        last = max(self.first, last_step(image.shape[1], image.shape[2], self.levels, self.detector.stride))
        pyramid = self.detector.feature_pyramid([image[None]], self.first, [last], self.levels)
        # Only the cells within a level are kept, and a level that serves both roots and parts only once.
        grids, grid_of_level = pyramid.grids.flatten(0, 1).unique(dim=0, return_inverse=True)
        zero = grids.new_zeros(())
        shapes = grids[:, 2:].tolist()
        rows = [table_rows(grid, zero, zero, *shape).flatten() for grid, shape in zip(grids, shapes, strict=True)]
        cells = pyramid.cells[0].index_select(0, torch.cat([zero[None], *rows]))
        areas = grids[:, 2] * grids[:, 3]
        grids[:, 0], grids[:, 1] = 1 + areas.cumsum(0) - areas, grids[:, 3]
        is_hog = self.detector.features is None
        return {
            "cells": cells.mul_(_HOG_GAIN).add_(0.5).clamp_(max=255).byte() if is_hog else cells.half(),
            "grids": grids[grid_of_level].view_as(pyramid.grids),
            "scales": pyramid.scales,
            "size": pyramid.size,
        }

    def __getitem__(self, scene: Scene) -> FeaturePyramid:
        key = scene.digest + identity_of(scene.pixel_range)
        stored = self.cache.get(key) if self.cache else None
        if not isinstance(stored, dict):
            stored = self._compute(scene)
            if self.cache and sum(self.bytes_by_image.values()) < LIMIT:
                self.cache.put(key, stored)
        self.bytes_by_image[scene.digest] = stored["cells"].nbytes
        cells, grids = stored["cells"].float(), stored["grids"]
        if stored["cells"].dtype == torch.uint8:
            cells.mul_(1 / _HOG_GAIN)
            cells[1:, -1] = 1
        shapes, stride = [grids[0, :, 2:].tolist()], self.detector.stride
        return FeaturePyramid(
            cells[None], grids, shapes, stored["scales"], stored["size"], self.first, self.levels, stride
        )
