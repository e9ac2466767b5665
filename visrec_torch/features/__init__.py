"""Modules from images to vectors or keypoints, and the learners of those that need training."""

from visrec_torch.features.combine import Chain, Concatenate
from visrec_torch.features.images import Frame, Mirror, Shift
from visrec_torch.features.pixels import RangeLearner, Rescale, Thumbnail, Vectors

__all__ = [
    "Chain",
    "Concatenate",
    "Frame",
    "Mirror",
    "RangeLearner",
    "Rescale",
    "Shift",
    "Thumbnail",
    "Vectors",
]
