"""Sliding-window detectors: an image pyramid, a feature map, a score for every window, and NMS."""

from visrec_torch.detection.base import BaseDetector
from visrec_torch.detection.dpm.detector import PartDetector
from visrec_torch.detection.dpm.model import PartModel
from visrec_torch.detection.feature_map import FeatureMap
from visrec_torch.detection.pretrained.detector import PretrainedDetector
from visrec_torch.detection.pretrained.head import DetectionHead
from visrec_torch.detection.rigid.bank import Bank
from visrec_torch.detection.rigid.components import Components
from visrec_torch.detection.rigid.detector import Detector
from visrec_torch.detection.rigid.templates import BoostedTemplate, LinearTemplate, QuadraticTemplate

__all__ = [
    "Bank",
    "BaseDetector",
    "BoostedTemplate",
    "Components",
    "DetectionHead",
    "Detector",
    "FeatureMap",
    "LinearTemplate",
    "PartDetector",
    "PartModel",
    "PretrainedDetector",
    "QuadraticTemplate",
]
