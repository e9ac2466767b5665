"""A codebook of visual words: learning it, and describing an image's keypoints with them."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from visrec_torch._utils.tensors import hold
from visrec_torch.data.examples import Examples, Fitted
from visrec_torch.errors import InputError, check_positive
from visrec_torch.solvers.kmeans import kmeans, nearest

Described = list[dict[str, Tensor]]  # each image's keypoints and descriptors


def nearest_words(described: Described, centres: Tensor) -> list[Tensor]:
    """The nearest word to each descriptor."""
    words: list[Tensor] = []
    for start in range(0, len(described), 32):
        parts = [image["descriptors"] for image in described[start : start + 32]]
        words += list(nearest(torch.cat(parts), centres).split([part.shape[0] for part in parts]))
    return words


class Codebook(nn.Module):
    """Assigns each keypoint to its nearest visual word. `VocabularyLearner` makes one.

    Args:
        centres: `[words, D]`.

    Shape:
        What `LocalFeatures` gives, to `[N, most keypoints, 5]`: word, x, y, scale and angle. Padding has the word −1.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> described = [{"descriptors": torch.tensor([[0.9]]), "keypoints": torch.tensor([[4.0, 5, 2, 0]])}]
        >>> features.Codebook(torch.tensor([[0.0], [1.0]]))(described).tolist()
        [[[1.0, 4.0, 5.0, 2.0, 0.0]]]
    """

    centres: Tensor

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        hold(self, centres=centres)

    def forward(self, described: Described) -> Tensor:
        words = nearest_words(described, self.centres)
        rows = [torch.cat([words[i][:, None].float(), described[i]["keypoints"]], 1) for i in range(len(described))]
        return pad_sequence(rows + [self.centres.new_zeros(1, 5)], True, -1.0)[:-1]  # noqa: RUF005  (TorchScript)


def relative_places(words: Tensor) -> Tensor:
    """The x and y of `Codebook`, from 0 to just under 1 across the box around each image's keypoints."""
    places, padding = words[..., 1:3], words[..., :1] < 0
    low = places.masked_fill(padding, 1e9).amin(1, keepdim=True)
    return ((places - low + 0.5) / (places.amax(1, keepdim=True) - low + 1).clamp(min=1.0)).clamp(0.0, 0.9999)


def count_words(words: Tensor, size: int, bins: Tensor, bin_count: int, weights: Tensor | None = None) -> Tensor:
    """`[N, size, bin_count]`: how many keypoints of each word fall in each bin. `bins` is `[N, K]`."""
    word = words[..., 0].long()
    places = word.clamp(min=0) * bin_count + bins.long().clamp(0, bin_count - 1)
    present = (word >= 0).float()
    counts = words.new_zeros(words.shape[0], size * bin_count)
    return counts.scatter_add_(1, places, present if weights is None else present * weights).view(-1, size, bin_count)


class Bag(nn.Module):
    """A bag of visual words: the count of each, or a spatial pyramid of counts (Lazebnik et al. 2006).

    Args:
        words: the codebook.
        levels: grids of 1 to 2^levels cells a side cover the box around the keypoints. Finer ones weigh more.

    Shape:
        What `LocalFeatures` gives, to `[N, words × cells of all grids]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> described = [{"descriptors": torch.tensor([[0.1], [0.9], [0.8]]), "keypoints": torch.zeros(3, 4)}]
        >>> features.Bag(features.Codebook(torch.tensor([[0.0], [1.0]])))(described)
        tensor([[1., 2.]])
    """

    def __init__(self, words: Codebook, levels: int = 0) -> None:
        super().__init__()
        self.words, self.levels = words, levels

    def forward(self, described: Described) -> Tensor:
        bags: list[Tensor] = []
        for start in range(0, len(described), 64):
            words = self.words(described[start : start + 64])
            counts = torch.jit.annotate(list[Tensor], [])
            for level in range(self.levels + 1):
                side = 1 << level
                cells = (relative_places(words) * side).floor()
                grid = count_words(
                    words, self.words.centres.shape[0], cells[..., 1] * side + cells[..., 0], side * side
                )
                counts.append(grid.mT.flatten(1) * 2.0 ** (max(level, 1) - self.levels - 1))
            bags.append(torch.cat(counts, 1))
        return torch.cat(bags)


def sample_descriptors(examples: Examples, count: int) -> Tensor:
    """About `count` of the examples' descriptors. No image gives more than twice its share."""
    described, generator = examples.values, examples.generator()
    if isinstance(described, Tensor):
        raise InputError("This learner needs keypoints, such as those of features.SIFT.")
    parts = []
    for image in described:
        chosen = torch.randperm(len(image["descriptors"]), generator=generator, device="cpu")[
            : 2 * count // len(described) + 1
        ]
        parts.append(image["descriptors"][chosen])
    sample = torch.cat(parts)
    if len(sample) == 0:
        raise InputError("No training image has a keypoint. They may be blank or tiny: try experiment=classify.")
    return sample[torch.randperm(len(sample), generator=generator, device="cpu")[:count]]


class VocabularyLearner:
    """Learns a codebook by k-means, on 100 descriptors for each word.

    Args:
        k: the number of words.
        levels: of the `Bag` that it gives. `None` gives the `Codebook` itself.
        given: a codebook that was learnt elsewhere, to use as it is.

    Shape:
        `fit` takes `Examples` of what `LocalFeatures` gives.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers, features
        >>> described = features.DenseSIFT(step=8)(torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8))
        >>> examples = classifiers.Examples.of(described, torch.tensor([0, 1]))
        >>> features.VocabularyLearner(k=5).fit(examples).module(described).sum(1)
        tensor([49., 49.])
    """

    def __init__(self, k: int = 1000, levels: int | None = 0, given: Codebook | None = None) -> None:
        check_positive(k=k)
        self.k, self.levels, self.given = int(k), levels, given

    def fit(self, examples: Examples) -> Fitted:
        words = self.given or Codebook(kmeans(sample_descriptors(examples, 100 * self.k), self.k, examples.generator()))
        return Fitted((words if self.levels is None else Bag(words, self.levels)).to(examples.labels.device))
