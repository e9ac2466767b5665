"""The classes that pickled estimators of version 0.3 name."""

from visrec_torch.sklearn.decision_functions import DenseDecisionFunction, GramDecisionFunction, SparseDecisionFunction

DenseDecider, GramDecider, SparseDecider = DenseDecisionFunction, GramDecisionFunction, SparseDecisionFunction
