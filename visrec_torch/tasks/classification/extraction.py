"""One pass over a data set, for all the features that need no training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch._utils import processes
from visrec_torch._utils.progress import track
from visrec_torch._utils.tensors import large_empty, within_memory
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.examples import Pool, Values
from visrec_torch.data.images import in_threads
from visrec_torch.errors import InputError
from visrec_torch.features import Frame, Mirror
from visrec_torch.features.cache import FeatureCache, Item, trim
from visrec_torch.storage.description import fingerprint
from visrec_torch.tasks.classification.config import Change, ClassificationConfig

_BATCH = 128  # images, enough to keep a GPU busy and few enough to hold decoded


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


def extract(config: ClassificationConfig, dataset: Dataset, device: torch.device) -> Extracted:
    wanted = {name: config.features[name].extract for method in config.methods for name in config.features_of(method)}
    name_of = {module: name for name, module in wanted.items()}
    used = {name: module for module, name in name_of.items()}
    for module in used.values():
        module.to(device)
    trains = range(len(dataset)) if dataset.test is None else (~dataset.test).nonzero()[:, 0].tolist()
    needed = [range(len(dataset))] * config.views + [trains] * len(config.copies)
    source = torch.tensor([row for rows in needed for row in rows], device=device)
    variant = torch.tensor([number for number, rows in enumerate(needed) for _ in rows], device=device)
    if config.frame is None:
        values = {name: module(torch.as_tensor(dataset.items).to(device)) for name, module in used.items()}
    else:
        values = _of_images(config, config.frame, used, dataset, needed, device)
    for name, value in values.items():
        if isinstance(value, Tensor) and not value.numel():
            raise InputError(f"The feature {name} is empty. Its cells may be larger than the image.")
        if isinstance(value, Tensor) and not torch.stack(value.aminmax()).isfinite().all():
            bad = int(source[value.flatten(1).isfinite().all(1).byte().argmin()])
            raise InputError(f"The feature {name} is NaN or infinite for {dataset.label_of(bad)}.")
    return Extracted({name: Pool(values[name_of[module]]) for name, module in wanted.items()}, source, variant)


def _of_images(
    config: ClassificationConfig,
    frame: Frame,
    used: dict[str, nn.Module],
    dataset: Dataset,
    needed: Sequence[Sequence[int]],
    device: torch.device,
) -> dict[str, Values]:
    """Each feature of the `needed` rows of each variant. An image is decoded once, unless the cache has it all."""
    items: dict[tuple[str, int], dict[int, Any]] = {
        (name, variant): dict.fromkeys(rows) for name in used for variant, rows in enumerate(needed)
    }
    caches = {
        (name, variant): FeatureCache(
            fingerprint([frame, Mirror(), used[name]] if variant else [frame, used[name]])
            + repr(dataset.pixel_range).encode(),
            device,
        )
        for name, variant in items
        if config.cache and variant < config.views
    }
    changes: list[Change] = [nn.Identity(), *config.changes]

    def describe(share_rows: list[int]) -> dict[tuple[str, int], dict[int, Any]]:
        known = {key: dict.fromkeys(row for row in share_rows if row in rows) for key, rows in items.items()}
        spare: dict[tuple[str, int], list[Tensor]] = {}

        def hold(key: tuple[str, int], row: int, item: Item | None) -> None:
            if config.half and isinstance(item, Tensor) and item.is_floating_point():
                # In one block, which goes back to the system when it is freed. Many small ones would not.
                if key not in spare:
                    spare[key] = list(large_empty([len(known[key]), *item.shape], torch.float16, device))
                item = spare[key].pop().copy_(item)
            known[key][row] = item

        for key, cache in caches.items():
            for row in known[key]:
                hold(key, row, cache.get(dataset.digests[row]))
        missing = sorted({row for by_row in known.values() for row, item in by_row.items() if item is None})
        for rows, images in framed_batches(dataset, missing, frame, device, "Features"):
            for variant, change in enumerate(changes):
                wanted = {name: [row for row in rows if known[name, variant].get(row, 0) is None] for name in used}
                union = sorted({row for some in wanted.values() for row in some})
                changed = dict(
                    zip(union, change([images[rows.index(row)] for row in union]) if union else (), strict=True)
                )
                for name, some in wanted.items():
                    for row, item in zip(some, within_memory(used[name], [changed[row] for row in some]), strict=True):
                        hold((name, variant), row, item)
                        if (name, variant) in caches:
                            caches[name, variant].put(dataset.digests[row], item)
        return known

    for share in processes.each_share(describe, range(len(dataset))):
        for key in items:
            items[key].update(share.pop(key))
    if caches:
        trim(list(caches.values()))

    values: dict[str, Values] = {}
    for name in used:
        ordered = [item for variant in range(len(needed)) for item in items.pop((name, variant)).values()]
        values[name] = torch.stack(ordered) if isinstance(ordered[0], Tensor) else ordered
    return values
