"""Report sections for bags of keypoints."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_roc

from visrec_torch.features import Codebook
from visrec_torch.features.resizing import resize
from visrec_torch.kernels.vector import squared_distances
from visrec_torch.reports.page import Block, percent
from visrec_torch.reports.sections import framed
from visrec_torch.tasks.classification.result import ClassificationResult


def equal_error(false_rates: Tensor, true_rates: Tensor) -> float:
    """Where a ROC curve has as many misses as false alarms, between its two nearest points."""
    excess = false_rates + true_rates - 1
    after = int((excess < 0).sum())
    return float(
        false_rates[after - 1].lerp(false_rates[after], -excess[after - 1] / (excess[after] - excess[after - 1]))
    )


def against_background(result: ClassificationResult, background: str | None = None) -> Iterator[Block]:
    """Each class's ROC against the named class, or one with "background" in its name, or else all the others."""
    classes = result.dataset.classes
    labels = result.labels
    scores = result.scores[result.kept]
    named = [name for name in classes if (name == str(background) if background else "background" in name.lower())]
    rival = classes.index(named[0]) if named else None
    title = f"Each class against {named[0] if named else 'the rest'}"
    block = Block(title, f"{result.titles[result.kept]}. A dot is the point of equal error.")
    rows: list[list[str]] = []
    with block.drawing(7, 4.2) as axes:
        for number, name in enumerate(classes):
            of_class = labels == number
            used = of_class | (True if rival is None else labels == rival)
            if of_class.any() and (used & ~of_class).any():
                margins = scores[used, number] - (0 if rival is None else scores[used, rival])
                false_rates, true_rates, _ = binary_roc(
                    margins.unique(return_inverse=True)[1] / len(margins), of_class[used]
                )
                rate = equal_error(false_rates, true_rates)
                (line,) = axes.plot(
                    false_rates.numpy(), true_rates.numpy(), ls=["-", "--"][len(rows) // 10 % 2], label=f" {name[:24]}"
                )
                axes.plot(rate, 1 - rate, "o", color=line.get_color())
                rows.append([name, percent(rate)])
        axes.plot([0, 1], [1, 0], ":", color="grey")
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
        if 0 < len(rows) <= 20:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    block.columns, block.rows = ["Class", "Equal error"], rows
    yield block


def visual_words(result: ClassificationResult, count: int = 12, patches: int = 10) -> Iterator[Block]:
    """The patches that lie nearest to some of the most frequent words."""
    vocabulary = next((module for module in result.model.modules() if isinstance(module, Codebook)), None)
    if vocabulary is None or not hasattr(result.model.features, "extract"):
        return
    images = [framed(result, row) for row in range(0, len(result.dataset), math.ceil(len(result.dataset) / 50))]
    described = result.model.features.extract(images)
    owners = [number for number, one in enumerate(described) for _ in range(len(one["keypoints"]))]
    keypoints, descriptors = (torch.cat([one[key] for one in described]) for key in ("keypoints", "descriptors"))
    distances, words = squared_distances(vocabulary.centres, descriptors).min(0)
    block = Block("Visual words", "Each row is one frequent word, with its closest patch from each of several images.")
    for word in words.bincount().argsort(descending=True)[: min(count, len(words.unique()))].tolist():
        rows = (words == word).nonzero()[:, 0]
        best = {owners[row]: row for row in rows[distances[rows].argsort(descending=True)].tolist()}
        tiles = []
        for row in sorted(best.values(), key=lambda row: float(distances[row]))[:patches]:
            x, y, reach = (round(value) for value in (keypoints[row, :3] * torch.tensor([1, 1, 6])).tolist())
            patch = images[owners[row]][None, :, max(0, y - reach) : y + reach + 1, max(0, x - reach) : x + reach + 1]
            tiles.append(torch.nn.functional.pad(resize(patch, 44, 44)[0], (0, 2), value=255))
        block.add_picture(torch.cat(tiles, 2), f"word {word}", 44)
    yield block
