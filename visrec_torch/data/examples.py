"""What a learner is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import take
from visrec_torch.data.folds import assign_folds
from visrec_torch.errors import InputError

Values = Tensor | list[dict[str, Tensor]]  # one row for each example, or its keypoints and descriptors


def select(values: Values, rows: Tensor) -> Values:
    return widened(take(values, rows)) if isinstance(values, Tensor) else [values[row] for row in rows.tolist()]


def widened(values: Tensor) -> Tensor:
    """Features may be kept as float16, but nothing computes in it."""
    return values.float() if values.dtype == torch.float16 else values


@dataclass
class Pool:
    """The features of a whole data set, and the pairwise tables that its folds share."""

    values: Values
    tables: dict[Any, Any] = field(default_factory=dict)

    def table(self, key: Any, compute: Callable[[Any], Any], widen: bool = True) -> Any:
        if key not in self.tables:
            self.tables[key] = compute(
                widened(self.values) if widen and isinstance(self.values, Tensor) else self.values
            )
        return self.tables[key]


@dataclass
class Examples:
    """Training examples: some `rows` of a pool of features. `Examples.of` makes them from features and labels.

    Args:
        pool: the features of a whole data set, with the kernel tables that its folds share.
        rows: `[N]`, into the pool.
        labels: `[N]`, from 0.
        groups: `[N]`. Examples with one number stay on one side of every split.
        original: `[N]`, false for a mirrored or shifted copy, which trains but never validates.
        class_count: the number of classes, some of which may have no example here.
        seed: of the inner folds and of whatever a learner draws.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> examples = classifiers.Examples.of(torch.randn(10, 4), torch.arange(10) % 2)
        >>> len(examples), examples.class_count, examples.tensor.shape
        (10, 2, torch.Size([10, 4]))
    """

    pool: Pool
    rows: Tensor
    labels: Tensor
    groups: Tensor
    original: Tensor
    class_count: int
    seed: int = 0

    @classmethod
    def of(cls, values: Values, labels: Tensor, groups: Tensor | None = None, seed: int = 0) -> Self:
        """Examples from features and labels 0, 1, …, for a pipeline of your own."""
        rows = torch.arange(len(labels), device=labels.device)
        return cls(
            Pool(values),
            rows,
            labels,
            rows if groups is None else groups,
            rows >= 0,
            int(labels.max()) + 1,
            seed,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Tensor) -> Self:
        names = ("rows", "labels", "groups", "original")
        return replace(self, **{name: getattr(self, name)[which] for name in names})

    @property
    def values(self) -> Values:
        return select(self.pool.values, self.rows)

    @property
    def tensor(self) -> Tensor:
        values = self.values
        if not isinstance(values, Tensor):
            raise InputError("This learner needs one vector for each image. Add a vocabulary to the keypoints.")
        return values

    def held_out(self, folds: int) -> Tensor:
        """`[folds, N]`, true for the examples that each inner fold holds out."""
        numbers = assign_folds(self.labels, self.groups, folds, self.seed)
        return numbers == numbers.unique()[:, None]

    def generator(self) -> torch.Generator:
        """Random numbers come from the CPU, so that every device draws the same."""
        return torch.Generator().manual_seed(self.seed)


@dataclass
class Fitted:
    """A trained module, its figure on inner folds, and numbers and tensors for the report.

    The figure is the accuracy, unless `details` has that under its own name.
    """

    module: nn.Module
    validation: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)


class Learner(Protocol):
    def fit(self, examples: Examples) -> Fitted: ...
