"""Families of near copies: bursts, and images that were resized, mirrored, brightened or reframed.

No distance alone tells these from the views of a turntable or the frames of a fixed camera, which can be as close. But
such views form a chain, each as near to the next as to the last, while a family stands apart. So images are merged by
single linkage, and the largest clusters are kept that are tight, stand apart and are not most of their kind.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from visrec_torch.data.likeness import aligned_distances, nearest, sketch

THUMBNAIL_SIDE = 32  # pixels, as perceptual hashes use
# Distances are those of `aligned_distances`. docs/data.md says on which sets these were chosen.
_NEAR = 0.5  # the most between two of a family
_NEAR_FOR_FEW, _NEAR_AMONG_FEW = 0.35, 0.14  # in a family of up to four, and in one that is over a third of its kind
_SAME = 0.08  # the most between an image and itself, saved again
_APART = 1.5  # how many times further the nearest outsider is than the family's longest link
_LONGEST_BURST = 30  # a larger family must be tighter, and a smaller share of its kind
_WORTH_ALIGNING = 0.45  # the least correlation of two sketches
_NEIGHBOURS, _ALWAYS_ALIGNED = 16, 3  # an image's nearest sketches, and how many of those are aligned in any case


@dataclass(slots=True)
class _Cluster:
    """`link` is the distance at which its `halves` merged, and `gap` that at which it merged in turn."""

    first: int
    size: int = 1
    link: float = 0.0
    gap: float = 1.0
    halves: tuple["_Cluster", ...] = ()

    def members(self) -> list[int]:
        rows, waiting = [], [self]
        while waiting:
            cluster = waiting.pop()
            waiting += cluster.halves
            if not cluster.halves:
                rows.append(cluster.first)
        return rows

    def may_be_family(self, of_its_kind: int) -> bool:
        # With one group for most of a class, there would be nothing left to train on when that group is tested.
        small = self.size <= (2 * of_its_kind / 3 if self.size <= _LONGEST_BURST else of_its_kind / 5)
        saved_again = self.link <= _SAME and self.size <= 8
        # A few views of a round thing can be alike by chance, and the more so where their class has few others.
        near = _NEAR if self.size > 4 else _NEAR_FOR_FEW if 3 * self.size <= of_its_kind else _NEAR_AMONG_FEW
        return (small or saved_again) and self.link <= near and self.gap >= _APART * self.link + _SAME / 2


def _candidates(sketches: Tensor, kinds: Sequence[str]) -> Tensor:
    """Pairs `[P, 2]` to align: each image's nearest few, and the spanning tree, which joins the clumps of those."""
    import scipy.sparse

    rows_of = defaultdict(list)
    for row, kind in enumerate(kinds):
        rows_of[kind].append(row)
    scores = torch.zeros(len(kinds), _NEIGHBOURS)
    others = torch.zeros_like(scores, dtype=torch.int64)
    for rows in map(torch.tensor, rows_of.values()):
        count = min(_NEIGHBOURS, len(rows) - 1)
        scores[rows, :count], places = nearest(sketches[rows], count)
        others[rows, :count] = rows[places]
    row, rank = (scores > _WORTH_ALIGNING).nonzero().T
    pairs = torch.stack([row, others[row, rank]], 1)
    graph = scipy.sparse.csr_array(((2 - scores[row, rank]).numpy(), tuple(pairs.T.numpy())), (len(kinds),) * 2)
    tree = torch.from_numpy(np.column_stack(scipy.sparse.csgraph.minimum_spanning_tree(graph).nonzero()))
    low, high = torch.cat([pairs[rank < _ALWAYS_ALIGNED], tree.long()]).sort().values.T
    return torch.stack(torch.unravel_index((low * len(kinds) + high).unique(), (len(kinds),) * 2), 1)


def _single_linkage(count: int, pairs: Tensor, distances: Tensor) -> list[_Cluster]:
    """The clusters that are left when every pair has been joined, the nearest first."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(range(count))
    clusters = {row: _Cluster(row) for row in range(count)}
    for distance, (first, second) in sorted(zip(distances.tolist(), pairs.tolist(), strict=True)):
        if not sets.connected(first, second):
            halves = clusters.pop(sets[first]), clusters.pop(sets[second])
            halves[0].gap = halves[1].gap = distance
            sets.merge(first, second)
            clusters[sets[first]] = _Cluster(first, halves[0].size + halves[1].size, distance, halves=halves)
    return list(clusters.values())


def near_copy_pairs(thumbnails: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """Pairs `[P, 2]` that link each family among these uint8 thumbnails. A family is of one kind."""
    images, sizes = torch.from_numpy(thumbnails), Counter(kinds)
    sketches = sketch(images)
    pairs = _candidates(sketches, kinds)
    waiting = _single_linkage(len(kinds), pairs, aligned_distances(images, sketches, pairs))
    links = []
    while waiting:
        hopeful = []
        while waiting:
            cluster = waiting.pop()
            if cluster.halves and cluster.may_be_family(sizes[kinds[cluster.first]]):
                hopeful.append(cluster)
            else:
                waiting += cluster.halves
        # Every link of a chain is short, but its members are not all near one of them. Two of four must be.
        members = [cluster.members() for cluster in hopeful]
        tried = [(rows[0], rows[len(rows) * n // 5]) for rows in members if len(rows) > 4 for n in range(1, 5)]
        spreads = iter(
            aligned_distances(images, sketches, torch.tensor(tried)).view(-1, 4).sort().values[:, 1].tolist()
        )
        for cluster, rows in zip(hopeful, members, strict=True):
            if len(rows) > 4 and next(spreads) > (_NEAR if len(rows) <= _LONGEST_BURST else _NEAR / 2):
                waiting += cluster.halves
            else:
                links += [(cluster.first, row) for row in rows]
    return np.array(links, int).reshape(-1, 2)
