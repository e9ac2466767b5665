"""The settings of `experiment=detect_pretrained`."""

from dataclasses import dataclass

from visrec_torch.detection.feature_map import FeatureMap, as_feature_map
from visrec_torch.detection.pretrained.levels import MOST_CELLS
from visrec_torch.errors import InputError
from visrec_torch.features import pretrained_map

BACKBONES = {"accurate": "vit_small_patch14_dinov2.lvd142m", "fast": "mobilenetv3_large_100.ra_in1k"}
_USUAL_CELLS = 100_000  # in the maps of a set of 250 images, for which the steps and the width were chosen


@dataclass(kw_only=True)
class PretrainedConfig:
    """Settings that are `None` follow the training data.

    Attributes:
        backbone: "accurate", "fast", or timm's name for a network that `features.NetworkMap` takes.
        features: any `FeatureMap`, in its place.
        cells: to how many each image is resized.
        steps: of gradient descent.
        width: the channels of the head's layers.
        channels: how many of the map's principal components the head reads.
        megabytes: for the maps that stay in memory. The others are read from the cache again.
    """

    backbone: str = "accurate"
    features: FeatureMap | None = None
    cells: int | None = None
    steps: int | None = None
    width: int | None = None
    channels: int = 512
    megabytes: float = 1024

    def __post_init__(self) -> None:
        if self.cells is not None and not 16 <= self.cells <= MOST_CELLS:
            raise InputError(f"model.cells must be from 16 to {MOST_CELLS}, not {self.cells}.")

    def feature_map(self) -> FeatureMap:
        if self.features is not None:
            return as_feature_map(self.features)
        return pretrained_map(BACKBONES.get(self.backbone, self.backbone))

    def steps_for(self, cell_count: int) -> int:
        """For a set whose maps have so many cells. A large one needs fewer passes."""
        return self.steps or max(200, round(340 * (cell_count / _USUAL_CELLS) ** 0.7))

    def width_for(self, cell_count: int) -> int:
        return self.width or (48 if cell_count < 3 * _USUAL_CELLS else 64 if cell_count < 10 * _USUAL_CELLS else 96)
