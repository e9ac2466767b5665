"""Estimators that stand in for scikit-learn's SVMs."""

from visrec_torch.sklearn.linear_svc import LinearSVC
from visrec_torch.sklearn.svc import SVC
from visrec_torch.sklearn.svc_cv import SVCCV

__all__ = ["SVC", "SVCCV", "LinearSVC"]
