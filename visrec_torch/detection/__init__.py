"""Sliding-window detectors: a pyramid, a scorer of all its windows, and suppression."""

from visrec_torch.detection.components import Components
from visrec_torch.detection.detector import Detector
from visrec_torch.detection.finder import BoxFinder
from visrec_torch.detection.parts.detector import PartDetector
from visrec_torch.detection.parts.model import PartModel
from visrec_torch.detection.templates import Bank, BoostedTemplate, LinearTemplate, QuadraticTemplate

__all__ = [
    "Bank",
    "BoostedTemplate",
    "BoxFinder",
    "Components",
    "Detector",
    "LinearTemplate",
    "PartDetector",
    "PartModel",
    "QuadraticTemplate",
]
