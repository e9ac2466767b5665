"""Weak geometry (Csurka et al.): counts of words, and of pairs of words that stand in some relation."""

import math

import torch
from torch import Tensor, nn

from visrec_torch.errors import InputError
from visrec_torch.features.vocabulary import count_words, relative_places
from visrec_torch.tensors import hold, row_tiles, spans, tile_rows

KINDS = ("counts", "containment", "same_scale", "same_orientation", "above", "left_of")


class WeakCounts(nn.Module):
    """`Words` to counts of one kind.

    "counts" has one for each word, and "containment" counts the other keypoints within 3σ of that word's. The
    other kinds count the keypoints of two words, for the `pairs` `[2, P]` alone: in the same half-octave, in the
    same eighth of a turn, or with the first in an earlier eighth of the height or of the width.
    """

    pairs: Tensor

    def __init__(self, kind: str, size: int, pairs: Tensor) -> None:
        super().__init__()
        if kind not in KINDS:
            raise InputError(f"There is no weak classifier {kind!r}. Choose from {', '.join(KINDS)}.")
        self.kind, self.size, self.paired = kind, size, kind not in KINDS[:2]
        hold(self, pairs=pairs)

    def bins(self, words: Tensor) -> Tensor:
        """`[N, size, 8]`"""
        if self.kind == "same_scale":
            bins = 2 * words[..., 3].clamp(min=1.0).log2()
        elif self.kind == "same_orientation":
            bins = (words[..., 4] * (4 / math.pi) + 0.5) % 8
        else:
            bins = 8 * relative_places(words)[..., int(self.kind == "above")]
        return count_words(words, self.size, bins, 8)

    def partners(self, binned: Tensor) -> Tensor:
        """For each bin, the count in the bins that a first keypoint there pairs with."""
        return binned if self.kind.startswith("same") else binned.sum(2, keepdim=True) - binned.cumsum(2)

    def _count(self, words: Tensor) -> Tensor:
        if self.paired:
            binned = self.bins(words)
            return (binned[:, self.pairs[0]] * self.partners(binned)[:, self.pairs[1]]).sum(2)
        weights = torch.ones_like(words[..., 0])
        if self.kind == "containment":
            x, y = words[..., 1].masked_fill(words[..., 0] < 0, 1e9), words[..., 2]
            apart = (x[:, None] - x[..., None]).square_().add_((y[:, None] - y[..., None]).square_())
            weights = (9 * words[..., 3:4].square() - apart).sign_().clamp_(min=0.0).sum(2) - 1
        return count_words(words, self.size, torch.zeros_like(weights), 1, weights)[..., 0]

    def forward(self, words: Tensor) -> Tensor:
        width = max(8 * self.pairs.shape[1], words.shape[1] * words.shape[1])
        return torch.cat([self._count(tile) for tile in row_tiles(words, tile_rows(words, width))])


def telling_pairs(counter: WeakCounts, words: Tensor, labels: Tensor, count: int) -> Tensor:
    """About `count` pairs `[2, P]` that are most over-represented in some class. The k² others are never stored."""
    order = labels.argsort()
    sizes, binned = labels.unique(return_counts=True)[1], counter.bins(words[order]).clamp_(max=1)
    binned /= binned.sum((1, 2), keepdim=True).clamp(min=1).sqrt()  # a busy image must not outvote the others
    first, second = (side.transpose(0, 1).flatten(1) for side in (binned, counter.partners(binned).sqrt()))
    chosen, parts = [], list(spans(counter.size, tile_rows(words, counter.size)))
    for rows in parts:
        mean = first[rows] @ second.T / len(labels)
        spread = (mean + mean.mean() + 1e-12).sqrt()
        for own, other in zip(*(side.split((8 * sizes).tolist(), 1) for side in (first[rows], second)), strict=True):
            merit = (own @ other.T * (8 / own.shape[1]) - mean) / spread
            merit = merit.triu(rows.start + 1) if counter.kind.startswith("same") else merit
            share = min(merit.numel(), max(1, count // len(sizes) // len(parts)))
            chosen.append(merit.flatten().topk(share).indices + rows.start * counter.size)
    codes = torch.cat(chosen).unique()
    return torch.stack([codes // counter.size, codes % counter.size])
