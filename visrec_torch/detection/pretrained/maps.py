"""The feature maps of a set's images. The network runs once for each, and the disk keeps what it gave."""

import inspect
import shutil
from collections.abc import Sequence
from contextlib import closing
from itertools import batched

import torch
from torch import Tensor

from visrec_torch._utils import processes
from visrec_torch._utils.progress import say
from visrec_torch._utils.tensors import within_memory
from visrec_torch.data.depth import identity_of
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.feature_map import FeatureMap, border_cells
from visrec_torch.detection.ground_truth import with_images
from visrec_torch.detection.pretrained.levels import grid_of, to_level
from visrec_torch.errors import InputError
from visrec_torch.features.cache import FeatureCache, trim
from visrec_torch.features.images import batches, by_size


class MapCache:
    """Each scene's float16 `[rows, columns, channels]` at each of the `levels`.

    Args:
        key: stands for the features' settings and weights.
    """

    def __init__(self, features: FeatureMap, levels: Sequence[int], key: bytes, device: torch.device) -> None:
        self.features, self.device, self.border = features, device, border_cells(features, device)
        code = inspect.getsource(grid_of) + inspect.getsource(to_level) + inspect.getsource(MapCache._compute)
        self.caches = {cells: FeatureCache(key + f"{cells} {code}".encode(), device) for cells in levels}

    def fill(self, scenes: Sequence[Scene]) -> None:
        """Compute those that are missing, in batches and shared among the processes."""
        self._check_room(len(self._missing(scenes)))
        processes.each_share(self._fill, scenes)
        trim(list(self.caches.values()))

    def _missing(self, scenes: Sequence[Scene]) -> list[Scene]:
        return [scene for scene in scenes if not all(_entry(scene) in cache for cache in self.caches.values())]

    def _check_room(self, image_count: int) -> None:
        folder = next(iter(self.caches.values())).folder
        needed = 2 * self.features.channels * sum(self.caches) * image_count
        if folder.is_dir() and needed > shutil.disk_usage(folder).free:
            raise InputError(
                f"The feature maps need {needed / 2**30:.1f} GB in {folder.parent}, whose disk has less. "
                "Set VISREC_CACHE to a folder on another disk, or lower model.cells."
            )

    def _fill(self, scenes: Sequence[Scene]) -> None:
        with closing(with_images(self._missing(scenes), self.device, "Feature maps")) as decoded:
            resized = ((scene, [self._resize(image, cells) for cells in self.caches]) for scene, image in decoded)
            for some in batched(resized, 4 if self.device.type == "cpu" else 64):
                for level, cache in enumerate(self.caches.values()):
                    maps = within_memory(self._compute, [images[level] for _, images in some])
                    for (scene, _), cells in zip(some, maps, strict=True):
                        cache.put(_entry(scene), cells)
                    if _entry(some[-1][0]) not in cache:
                        say(f"Training is slower, since {cache.folder} takes no feature maps. Set VISREC_CACHE.")
                        return

    def _resize(self, image: Tensor, cells: int) -> Tensor:
        return to_level(image[None], cells, self.features.stride, self.border)[0]

    def _compute(self, images: list[Tensor]) -> list[Tensor]:
        grouped, places = by_size(images)
        maps = [cells.permute(1, 2, 0).half() for batch in batches(grouped, 100_000) for cells in self.features(batch)]
        return [maps[place] for place in places]

    def get(self, scene: Scene, cells: int) -> Tensor:
        stored = self.caches[cells].get(_entry(scene))
        if not isinstance(stored, Tensor):
            stored = self._compute([self._resize(scene.load().to(self.device), cells)])[0]
            self.caches[cells].put(_entry(scene), stored)
        return stored


def _entry(scene: Scene) -> str:
    return scene.digest + identity_of(scene.pixel_range)
