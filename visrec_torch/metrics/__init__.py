"""Metrics, as torchmetrics classes."""

from visrec_torch.metrics.classification import MeanRank, classification_metrics, confusion
from visrec_torch.metrics.detection import AveragePrecision, DetectionRate

__all__ = ["AveragePrecision", "DetectionRate", "MeanRank", "classification_metrics", "confusion"]
