"""Handwritten digits, as vectors."""

import gzip
from pathlib import Path

import numpy as np
import torch

from visrec_torch.data.dataset import Dataset
from visrec_torch.errors import InputError


def read_digits(root: str | None = None) -> Dataset:
    """scikit-learn's 8×8 digits or, from a folder of its IDX files, MNIST."""
    if root is None:
        from sklearn.datasets import load_digits

        pixels, digits = load_digits(return_X_y=True)
        return Dataset("digits", torch.from_numpy(pixels).float(), [str(digit) for digit in digits])
    parts = [part for part in ("train", "t10k") if any(Path(root).glob(f"{part}-images*"))]
    if not parts:
        raise InputError(f"{root} holds no MNIST files, such as t10k-images-idx3-ubyte.gz.")
    images = [_read_idx(Path(root), f"{part}-images-idx3-ubyte", 16) for part in parts]
    digits = np.concatenate([_read_idx(Path(root), f"{part}-labels-idx1-ubyte", 8) for part in parts])
    if sum(map(len, images)) != 784 * len(digits):
        raise InputError(f"The MNIST files in {root} do not have one 28×28 image for each label.")
    test = torch.arange(len(digits)) >= len(images[0]) // 784 if len(parts) == 2 else None
    rows = torch.from_numpy(np.concatenate(images)).view(-1, 784).float()
    return Dataset("MNIST", rows, [str(digit) for digit in digits], test=test)


def _read_idx(folder: Path, name: str, header: int) -> np.ndarray:
    plain, packed = folder / name, folder / f"{name}.gz"
    try:
        content = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"Cannot read {packed}: {error}") from None
