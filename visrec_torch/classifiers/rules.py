"""How a many-class problem becomes P two-class ones, and how their decisions become class scores.

A rule maps decision values `[P, N]` to scores `[N, classes]`, whose argmax is the answer.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch.errors import InputError
from visrec_torch.sparse import SparseRows


class Rule(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.class_count = class_count

    def problems(self, labels: Tensor) -> SparseRows:
        """`[P, N]`: each example's side, ±1, in the problems that it takes part in."""
        raise NotImplementedError


class OneVsRest(Rule):
    """One machine for each class. Two classes share one, whose positive side is the second class.

    Args:
        class_count: the number of classes.

    Shape:
        Decision values `[classes, N]`, or `[1, N]` for two classes, to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> classifiers.OneVsRest(2)(torch.tensor([[0.5]]))
        tensor([[-0.5000,  0.5000]])
    """

    def problems(self, labels: Tensor) -> SparseRows:
        positives = torch.arange(int(self.class_count == 2), self.class_count, device=labels.device)
        return SparseRows.from_dense(2.0 * (labels == positives[:, None]).double() - 1)

    def forward(self, decisions: Tensor) -> Tensor:
        return (torch.cat([-decisions, decisions]) if self.class_count == 2 else decisions).T


class Pairwise(Rule):
    """One machine for each pair i < j, in LIBSVM's order. Its positive side is class i."""

    pair_of: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__(class_count)
        pair_of = torch.zeros(class_count, class_count, dtype=torch.int64, device="cpu")
        first, second = self.pairs(pair_of.device)
        pair_of[first, second] = pair_of[second, first] = torch.arange(len(first), device="cpu")
        self.register_buffer("pair_of", pair_of, persistent=False)

    def pairs(self, device: torch.device) -> Tensor:
        """`[2, P]`: the two classes of each machine."""
        return torch.triu_indices(self.class_count, self.class_count, 1, device=device)

    def problems(self, labels: Tensor) -> SparseRows:
        examples = torch.arange(len(labels), device=labels.device)
        ones = torch.ones_like(labels, dtype=torch.float64)
        classes = SparseRows.from_entries(labels, examples, ones, (self.class_count, len(labels)))
        halves = classes[self.pairs(labels.device).T.flatten()]
        sides = 1.0 - 2.0 * (halves.row_of_value % 2).double()
        return replace(halves, offsets=halves.offsets[::2].contiguous(), values=sides)


class OneVsOne(Pairwise):
    """One machine for each pair of classes, and a vote among them.

    A score is the class's votes, plus under a third of a vote for their margins, which breaks ties.

    Args:
        class_count: the number of classes.

    Shape:
        Decision values `[pairs, N]` to scores `[N, classes]`. Pairs i < j are in LIBSVM's order, and positive for i.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> classifiers.OneVsOne(3)(torch.tensor([[-1.0], [1.0], [1.0]])).round()  # for 0–1, 0–2 and 1–2
        tensor([[1., 2., -0.]])
    """

    def class_sums(self, per_pair: Tensor) -> Tensor:
        """`[classes, N]`: the sum over the pairs in which a class is first, less that where it is second."""
        classes = torch.arange(self.class_count, device=per_pair.device)
        sides = (classes - classes[:, None]).sign().to(per_pair.dtype)
        return F.embedding_bag(self.pair_of, per_pair.contiguous(), mode="sum", per_sample_weights=sides)

    def wins(self, decisions: Tensor) -> Tensor:
        """`[classes, N]`. A decision of exactly zero goes to the second class, as in LIBSVM."""
        as_second = torch.arange(self.class_count, device=decisions.device)[:, None]
        return self.class_sums(decisions.sign().clamp_(min=0.0)) + as_second

    def forward(self, decisions: Tensor) -> Tensor:
        margins = self.class_sums(decisions)
        return (self.wins(decisions) + margins / (3 * (margins.abs() + 1))).T


class Tournament(Pairwise):
    """One machine for each pair of classes, and a knock-out among them (Pontil and Verri 1998).

    A score is the rounds that the class survived. An odd one out has a bye.

    Args:
        class_count: the number of classes.

    Shape:
        Decision values `[pairs, N]` to scores `[N, classes]`. Pairs i < j are in LIBSVM's order, and positive for i.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> classifiers.Tournament(3)(torch.tensor([[-1.0], [1.0], [1.0]]))  # for 0–1, 0–2 and 1–2
        tensor([[0., 2., 1.]])
    """

    def rounds(self, decisions: Tensor, players: Tensor) -> list[Tensor]:
        """Who is still in before each round and after the last: `[remaining, N]` class numbers."""
        remaining = players[:, None].expand(-1, decisions.shape[1])
        rounds = [remaining]
        while remaining.shape[0] > 1:
            playing = remaining.shape[0] // 2 * 2
            left, right = remaining[0:playing:2], remaining[1:playing:2]
            first_wins = decisions.gather(0, self.pair_of[left, right]) > 0
            winners = torch.where(first_wins, left.minimum(right), left.maximum(right))
            remaining = torch.cat([winners, remaining[playing:]])
            rounds.append(remaining)
        return rounds

    def forward(self, decisions: Tensor) -> Tensor:
        players = torch.arange(self.class_count, device=decisions.device)
        survivors = torch.cat(self.rounds(decisions, players)[1:])
        scores = decisions.new_zeros(self.class_count, decisions.shape[1])
        return scores.scatter_add(0, survivors, torch.ones_like(survivors, dtype=scores.dtype)).T


Vote = OneVsOne  # as pickled estimators of version 0.3 name it
RULES = {"vote": OneVsOne, "tournament": Tournament, "one_vs_rest": OneVsRest}


def make_rule(name: str, class_count: int) -> Rule:
    """The named rule. All three agree on two classes, which need one machine."""
    if name not in RULES:
        raise InputError(f"There is no multi-class rule {name!r}. Choose from {', '.join(RULES)}.")
    return (OneVsRest if class_count == 2 else RULES[name])(class_count)
