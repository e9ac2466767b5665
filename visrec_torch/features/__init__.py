"""Modules from images to vectors or keypoints, and the learners of those that need training."""

from visrec_torch.features.backbone import Backbone, pretrained_backbone
from visrec_torch.features.blobs import DifferenceOfGaussians, HarrisAffine
from visrec_torch.features.combine import Chain, Concatenate, Normalise
from visrec_torch.features.dense import DenseSIFT
from visrec_torch.features.descriptors import Jet, SIFTDescriptor
from visrec_torch.features.geometry import WeakCounts
from visrec_torch.features.haar import Haar
from visrec_torch.features.histograms import LBP, ColourHistogram
from visrec_torch.features.hog import HOG, TexturedHOG
from visrec_torch.features.images import Frame, Mirror, Resize
from visrec_torch.features.local import SIFT, LocalFeatures
from visrec_torch.features.moments import SIFTMoments
from visrec_torch.features.network_map import NetworkMap, pretrained_map
from visrec_torch.features.pixels import LocalLevels, RangeLearner, Rescale, Thumbnail, Vectors
from visrec_torch.features.sets import SetGaussians, SetLearner, Sets
from visrec_torch.features.vocabulary import Bag, Codebook, VocabularyLearner

__all__ = [
    "HOG",
    "LBP",
    "SIFT",
    "Backbone",
    "Bag",
    "Chain",
    "Codebook",
    "ColourHistogram",
    "Concatenate",
    "DenseSIFT",
    "DifferenceOfGaussians",
    "Frame",
    "Haar",
    "HarrisAffine",
    "Jet",
    "LocalFeatures",
    "LocalLevels",
    "Mirror",
    "NetworkMap",
    "Normalise",
    "RangeLearner",
    "Rescale",
    "Resize",
    "SIFTDescriptor",
    "SIFTMoments",
    "SetGaussians",
    "SetLearner",
    "Sets",
    "TexturedHOG",
    "Thumbnail",
    "Vectors",
    "VocabularyLearner",
    "WeakCounts",
    "pretrained_backbone",
    "pretrained_map",
]
