"""Modules from images to vectors or keypoints, and the learners of those that need training."""

from visrec_torch.features.combine import Chain, Concatenate
from visrec_torch.features.images import Frame, Mirror
from visrec_torch.features.pixels import LocalLevels, RangeLearner, Rescale, Thumbnail, Vectors

__all__ = [
    "Chain",
    "Concatenate",
    "Frame",
    "LocalLevels",
    "Mirror",
    "RangeLearner",
    "Rescale",
    "Thumbnail",
    "Vectors",
]
