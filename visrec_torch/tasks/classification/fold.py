"""The features and methods that are fitted to one training set, each once."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.examples import Examples, Fitted, Pool, select, widened
from visrec_torch.errors import InputError
from visrec_torch.tasks.classification.config import ClassificationConfig
from visrec_torch.tasks.classification.extraction import Extracted


def _side_by_side(parts: list[Pool]) -> Pool:
    """A part that is a tensor of its own then becomes a view of the result, so that it is held only once."""
    tensors = [part.values for part in parts if isinstance(part.values, Tensor)]
    if len(tensors) < len(parts):
        raise InputError("A method with several features needs a vector from each. Add a vocabulary to the keypoints.")
    joined = torch.cat(tensors, 1)
    for part, tensor, view in zip(parts, tensors, joined.split([t.shape[1] for t in tensors], 1), strict=True):
        if tensor.is_contiguous() and tensor.dtype == joined.dtype:
            part.values = view
    return Pool(joined)


@dataclass
class Encoded:
    """All the examples' features, with what needs training learnt on `examples`. Every fold shares `fixed`."""

    config: ClassificationConfig
    extracted: Extracted
    examples: Examples
    fixed: dict[tuple[str, ...], Pool]
    pools: dict[tuple[str, ...], Pool] = field(default_factory=dict)
    learnt: dict[str, nn.Module] = field(default_factory=dict)

    def pool(self, names: Iterable[str]) -> Pool:
        names = tuple(names)
        pools = self.pools if any(self.config.features[name].learn for name in names) else self.fixed
        if names not in pools:
            raw = self.extracted.pools[names[0]]
            if len(names) > 1:
                pools[names] = _side_by_side([self.pool([name]) for name in names])
            elif learner := self.config.features[names[0]].learn:
                self.learnt[names[0]] = module = learner.fit(replace(self.examples, pool=raw)).module
                pools[names] = Pool(module(widened(raw.values) if isinstance(raw.values, Tensor) else raw.values))
            else:
                pools[names] = raw
        return pools[names]


@dataclass
class Fold:
    encoded: Encoded
    examples: Examples
    fitted: dict[str, Fitted] = field(default_factory=dict)

    def _pool(self, method: str) -> Pool:
        return self.encoded.pool(self.encoded.config.features_of(method))

    def fit(self, method: str) -> Fitted:
        if method not in self.fitted:
            learner = self.encoded.config.methods[method].learner
            self.fitted[method] = learner.fit(replace(self.examples, pool=self._pool(method)))
        return self.fitted[method]

    def score(self, method: str, examples: Tensor) -> Tensor:
        """Scores for some of the data set's examples, as the whole model would give them."""
        extracted, views = self.encoded.extracted, self.encoded.config.views
        rows = (torch.isin(extracted.source, examples) & (extracted.variant < views)).nonzero()[:, 0]
        rows = rows[extracted.source[rows].argsort(stable=True)]
        scores = self.fit(method).module(select(self._pool(method).values, rows))
        return scores.unflatten(0, (-1, views)).mean(1).float()

    def model(self, dataset: Dataset, method: str) -> nn.Module:
        head = self.fit(method).module
        return self.encoded.config.assemble(dataset, method, self.encoded.learnt, head)
