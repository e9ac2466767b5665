"""The feature pyramids of training images, as bytes on disk, since every round of a part model reads them again."""

import inspect
from pathlib import Path

import torch
from torch import Tensor

from visrec_torch.data.depth import identity_of
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.parts.maps import CellMaps, build_maps, last_step, patch_rows
from visrec_torch.detection.pyramid import build_pyramid
from visrec_torch.tasks.feature_cache import LIMIT, FeatureCache, trim

_GAIN = 300  # no HOG value is above 255 / 300


class StoredMaps:
    """Past the cache's limit, or without `cache`, features are computed each time, to the same values."""

    def __init__(self, first: int, levels: int, device: torch.device, cache: bool) -> None:
        self.first, self.levels, self.device = first, levels, device
        code = b"".join(Path(inspect.getfile(part)).read_bytes() for part in (build_maps, build_pyramid, StoredMaps))
        self.cache = FeatureCache([], device, f"{first} {levels}".encode() + code) if cache else None
        self.sizes: dict[str, int] = {}
        if self.cache:
            trim([self.cache])

    def _compute(self, scene: Scene) -> dict[str, Tensor]:
        image = scene.load().to(self.device)
        last = max(self.first, last_step(image.shape[1], image.shape[2], self.levels))
        maps = build_maps(image[None], self.first, last, self.levels)
        # Only the cells within a level are kept.
        grids, which = maps.grids.flatten(0, 1).unique(dim=0, return_inverse=True)
        zero = grids.new_zeros(())
        rows = [
            patch_rows(grid, zero, zero, *shape).flatten()
            for grid, shape in zip(grids, grids[:, 2:].tolist(), strict=True)
        ]
        cells = maps.cells[0].index_select(0, torch.cat([zero[None], *rows]))
        areas = grids[:, 2] * grids[:, 3]
        grids[:, 0], grids[:, 1] = 1 + areas.cumsum(0) - areas, grids[:, 3]
        cells = cells.mul_(_GAIN).add_(0.5).clamp_(max=255).byte()
        return {"cells": cells, "grids": grids[which].view_as(maps.grids), "scales": maps.scales, "size": maps.size}

    def __getitem__(self, scene: Scene) -> CellMaps:
        key = scene.digest + identity_of(scene.pixel_range)
        stored = self.cache and self.cache.get(key)
        if not isinstance(stored, dict):
            stored = self._compute(scene)
            if self.cache and sum(self.sizes.values()) < LIMIT:
                self.cache.put(key, stored)
        self.sizes[scene.digest] = stored["cells"].numel()
        cells, grids = stored["cells"].float().mul_(1 / _GAIN), stored["grids"]
        cells[1:, 31] = 1
        return CellMaps(
            cells[None], grids, grids[0, :, 2:].tolist(), stored["scales"], stored["size"], self.first, self.levels
        )
