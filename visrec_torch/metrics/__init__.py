"""Metrics, as torchmetrics classes."""

from visrec_torch.metrics.classification import MeanRank, classification_metrics, confusion

__all__ = ["MeanRank", "classification_metrics", "confusion"]
