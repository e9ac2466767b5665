"""Finding the copies of an image that were resized, recompressed or saved in another format."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import torch

from visrec_torch.data.images import in_threads, read_thumbnail
from visrec_torch.data.links import linked_groups
from visrec_torch.errors import InputError

_MOST_COPIES = 8  # more than these are not copies, but a plain scene that is always alike


def _thumbnail(path: Path) -> np.ndarray:
    try:
        return read_thumbnail(path)
    except InputError:  # it may be of a class that is not selected; if not, training names it
        return np.zeros((12, 12, 3), np.uint8)


def find_copies(paths: Sequence[Path], kinds: Sequence[Hashable]) -> list[int]:
    """For each image, the row of the first that is a copy of it and of the same kind, or else its own."""
    thumbnails, rows_of = list(in_threads(_thumbnail, paths, 32)), defaultdict(list)
    for row, kind in enumerate(kinds):
        rows_of[kind].append(row)
    links = [torch.zeros(0, 2, dtype=torch.int64)]
    for rows in map(torch.tensor, rows_of.values()):
        pixels = torch.from_numpy(np.stack([thumbnails[row] for row in rows.tolist()])).flatten(1).float() - 128
        # Nearly flat images are alike without being copies.
        allowed = (0.04 * pixels.std(1)).clamp(max=2.0) * pixels.shape[1] ** 0.5
        for part in torch.arange(len(rows)).split(1024):
            distances, nearest = torch.cdist(pixels[part], pixels).topk(min(len(rows), _MOST_COPIES + 1), largest=False)
            first, place = (distances < allowed[part, None]).nonzero().T
            links.append(torch.stack([rows[part[first]], rows[nearest[first, place]]], 1))
    groups = linked_groups(len(paths), torch.cat(links).numpy())
    _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
    return np.where(counts[groups] <= _MOST_COPIES, firsts[groups], np.arange(len(paths))).tolist()
