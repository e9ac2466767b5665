"""One pass over a data set, for all the features that need no training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import torch
from torch import Tensor

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.examples import Pool, Values
from visrec_torch.data.images import in_threads
from visrec_torch.errors import InputError
from visrec_torch.features import Frame
from visrec_torch.progress import track
from visrec_torch.tasks.recipe import Recipe

_BATCH = 128


@dataclass
class Extracted:
    """Features of the examples and their copies. Row r shows example `source[r]`, as copy `variant[r]` (0: itself)."""

    pools: dict[str, Pool]
    source: Tensor
    variant: Tensor


def framed_batches(
    dataset: Dataset, rows: Sequence[int], frame: Frame, device: torch.device, description: str
) -> Iterator[tuple[list[int], list[Tensor]]]:
    """Rows and their images, decoded and cut down in threads while the last batch is in use."""
    images = in_threads(lambda row: frame.change(dataset.load(row)[None])[0], rows)
    pairs = track(zip(rows, images, strict=True), description, len(rows))
    while batch := list(islice(pairs, _BATCH)):
        yield [row for row, _ in batch], [image.to(device) for _, image in batch]


def join(parts: Sequence[Values]) -> Values:
    if isinstance(parts[0], Tensor):
        return torch.cat([part for part in parts if isinstance(part, Tensor)])
    return list(chain.from_iterable(part for part in parts if isinstance(part, list)))


def extract(recipe: Recipe, dataset: Dataset, device: torch.device) -> Extracted:
    used = {name: recipe.features[name] for method in recipe.methods for name in recipe.features_of(method)}
    parts: dict[str, list[Values]] = {name: [] for name in used}
    source: list[int] = []
    variant: list[int] = []

    def add(rows: Sequence[int], number: int, inputs: Tensor | list[Tensor]) -> None:
        source.extend(rows)
        variant.extend([number] * len(rows))
        for name, feature in used.items():
            parts[name].append(values := feature.extract.to(device)(inputs))
            if isinstance(values, Tensor) and not values.sum().isfinite():
                bad = rows[int(values.flatten(1).sum(1).isfinite().byte().argmin())]
                raise InputError(f"The feature {name} is NaN or infinite for {dataset.label_of(bad)}.")

    if recipe.frame is None and isinstance(dataset.items, Tensor):
        add(range(len(dataset)), 0, dataset.items.to(device))
    elif recipe.frame is not None:
        only_tested = [False] * len(dataset) if dataset.test is None else dataset.test.tolist()
        for rows, images in framed_batches(dataset, range(len(dataset)), recipe.frame, device, "Features"):
            add(rows, 0, images)
            for number, change in enumerate(recipe.changes, 1):
                needed = [i for i, row in enumerate(rows) if number <= recipe.mirror or not only_tested[row]]
                if needed:
                    add([rows[i] for i in needed], number, change([images[i] for i in needed]))
    pools = {name: Pool(join(parts.pop(name))) for name in used}
    return Extracted(pools, torch.tensor(source, device=device), torch.tensor(variant, device=device))
