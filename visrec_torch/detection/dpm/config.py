"""The settings of part models."""

from dataclasses import dataclass

from visrec_torch.detection.feature_map import FeatureMap, as_feature_map
from visrec_torch.errors import InputError, check_positive


@dataclass(kw_only=True)
class DPMConfig:
    """How part models are trained.

    Attributes:
        C: the SVM's cost of a mistake.
        positive_weight: how many times more a mistake on an object counts.
        features: a `FeatureMap` in place of HOG. Without `mirrored_channels`, no object is mirrored.
        components: the most aspect ratios of a class. Each comes with its mirror image.
        parts: of each component.
        root_rounds, part_rounds: of choosing positive windows and mining, before and after the parts are placed.
        images: the most that a round searches, with objects and without. The last two rounds search all.
        megabytes: for the examples, with the solver's copies of them.
        cache: keep each image's features on disk.
        mirror: whether an object's mirror image is one too. `None` lets validation decide for each class.
        levels, viewpoints, min_height, max_height: as for `PartDetector`.
    """

    C: float = 0.002
    positive_weight: float = 6.0
    features: FeatureMap | None = None
    components: int = 3
    parts: int = 8
    root_rounds: int = 2
    part_rounds: int = 3
    images: int = 800
    megabytes: float = 2048
    cache: bool = True
    mirror: bool | None = None
    levels: int = 5
    viewpoints: bool = False
    min_height: float | None = None
    max_height: float | None = None

    def __post_init__(self) -> None:
        counts = ("components", "parts", "root_rounds", "part_rounds", "images", "levels")
        amounts = ("C", "positive_weight", "megabytes", "min_height", "max_height")
        check_positive(**{name: getattr(self, name) for name in (*counts, *amounts)})
        for name in counts:
            if not isinstance(getattr(self, name), int):
                raise InputError(f"{name} must be a whole number, not {getattr(self, name)}.")
        if self.features is not None and as_feature_map(self.features).mirrored_channels is None:
            if self.mirror:
                raise InputError(f"mirror=true needs mirrored_channels, which {type(self.features).__name__} lacks.")
            self.mirror = False
