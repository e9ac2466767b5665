"""Modules from features to class scores, and the learners that train them."""

from visrec_torch.classifiers.bayes import NaiveBayesLearner
from visrec_torch.classifiers.boosting import BoostLearner, GeometryLearner, Stumps, WeakGeometry
from visrec_torch.classifiers.gaussian import Affine, GaussianLearner, Gaussians
from visrec_torch.classifiers.neighbours import NearestNeighbour, NeighbourLearner
from visrec_torch.classifiers.pipeline import ImageClassifier, VectorClassifier
from visrec_torch.classifiers.radial import RadialLearner, RadialNetwork
from visrec_torch.classifiers.rules import OneVsOne, OneVsRest, Tournament
from visrec_torch.classifiers.svm import SVM, KernelMachines, LinearMachines
from visrec_torch.classifiers.svm_learner import SVMLearner
from visrec_torch.classifiers.transformed import TransformedLearner
from visrec_torch.data.examples import Examples

__all__ = [
    "SVM",
    "Affine",
    "BoostLearner",
    "Examples",
    "GaussianLearner",
    "Gaussians",
    "GeometryLearner",
    "ImageClassifier",
    "KernelMachines",
    "LinearMachines",
    "NaiveBayesLearner",
    "NearestNeighbour",
    "NeighbourLearner",
    "OneVsOne",
    "OneVsRest",
    "RadialLearner",
    "RadialNetwork",
    "SVMLearner",
    "Stumps",
    "Tournament",
    "TransformedLearner",
    "VectorClassifier",
    "WeakGeometry",
]
