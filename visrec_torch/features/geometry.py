"""Weak geometry (Csurka et al.): counts of words, and of pairs of words that stand in some relation."""

import math

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import hold, inner_products, row_tiles, spans, tile_rows
from visrec_torch.errors import InputError
from visrec_torch.features.vocabulary import count_words, relative_places

KINDS = ("counts", "containment", "thirds", "same_scale", "same_orientation", "above", "left_of")


class WeakCounts(nn.Module):
    """Counts of visual words, or of pairs of them in some geometric relation (Csurka et al.).

    Args:
        kind: "counts" has one for each word. "containment" counts the other keypoints within 3σ of that word's, and
            "thirds" its own in each third of the height and the width that the image's keypoints span. The others count
            pairs of keypoints: "same_scale" in one half-octave, "same_orientation" in one eighth of a turn, and "above"
            and "left_of" with the first in an earlier eighth of the height or of the width.
        size: the number of words.
        pairs: `[2, P]`, the pairs of words to count, for the kinds that count pairs.

    Shape:
        What a `Codebook` gives, `[N, K, 5]`, to `[N, size]`, to `[N, 6 × size]` for "thirds", or to `[N, P]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> words = torch.tensor([[[0, 5, 10, 2, 0], [1, 5, 50, 2, 0.0]]])  # word 0 lies above word 1
        >>> features.WeakCounts("above", 2, torch.tensor([[0, 1], [1, 0]]))(words)
        tensor([[1., 0.]])
    """

    pairs: Tensor

    def __init__(self, kind: str, size: int, pairs: Tensor) -> None:
        super().__init__()
        if kind not in KINDS:
            raise InputError(f"There is no weak classifier {kind!r}. Choose from {', '.join(KINDS)}.")
        self.kind, self.size, self.paired = kind, size, kind not in KINDS[:3]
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
        if self.kind == "thirds":
            thirds = 3 * relative_places(words)
            return torch.cat([count_words(words, self.size, thirds[..., axis], 3).flatten(1) for axis in range(2)], 1)
        weights = torch.ones_like(words[..., 0])
        if self.kind == "containment":
            x, y = words[..., 1].masked_fill(words[..., 0] < 0, 1e9), words[..., 2]
            apart = (x[:, None] - x[..., None]).square_().add_((y[:, None] - y[..., None]).square_())
            weights = (9 * words[..., 3:4].square() - apart).sign_().clamp_(min=0.0).sum(2) - 1
        return count_words(words, self.size, torch.zeros_like(weights), 1, weights)[..., 0]

    def forward(self, words: Tensor) -> Tensor:
        width = 8 * self.size + (words.shape[1] * words.shape[1] if self.kind == "containment" else 0)
        return torch.cat([self._count(tile) for tile in row_tiles(words, tile_rows(words, width))])


def common_pairs(counter: WeakCounts, words: Tensor, partners: int) -> Tensor:
    """`[2, P]`: each word with the few that it pairs with most often. The k² others are never stored.

    Choosing by class instead would hand the booster pairs that fit its own examples by chance.
    """
    binned = counter.bins(words).clamp_(max=1)
    binned /= binned.sum((1, 2), keepdim=True).clamp(min=1).sqrt()  # a busy image must not outvote the others
    first, second = (side.transpose(0, 1).flatten(1) for side in (binned, counter.partners(binned).sqrt()))
    partners, chosen = min(partners, counter.size), []
    for rows in spans(counter.size, tile_rows(words, counter.size)):
        together = inner_products(first[rows], second)
        together.diagonal(rows.start).zero_()
        chosen.append(together.topk(partners).indices)
    numbers = torch.arange(counter.size, device=words.device)
    return torch.stack([numbers.repeat_interleave(partners), torch.cat(chosen).flatten()])
