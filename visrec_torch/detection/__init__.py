"""Sliding-window detectors: a pyramid, a scorer of all its windows, and suppression."""

from visrec_torch.detection.components import Components
from visrec_torch.detection.detector import Detector
from visrec_torch.detection.templates import Bank, LinearTemplate, QuadraticTemplate

__all__ = ["Bank", "Components", "Detector", "LinearTemplate", "QuadraticTemplate"]
