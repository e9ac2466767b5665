"""Everything that a finished experiment has to show."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from visrec_torch.data.dataset import Dataset


@dataclass
class ClassificationResult:
    """Attributes are on the CPU.

    Attributes:
        rows: the examples that were tested, each by a model that had not seen it.
        scores: each method's scores for them.
        titles: each method's name in a table.
        kept: the method that `model` uses.
        details: what its learner noted, and what the studies did.
    """

    dataset: Dataset
    protocol: str
    rows: Tensor
    scores: dict[str, Tensor]
    titles: dict[str, str]
    kept: str
    model: Any  # a whole module, of the kind that the experiment makes
    metrics: dict[str, float]
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> Tensor:
        return self.dataset.labels[self.rows]
