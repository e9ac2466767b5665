"""Readers for sets of plain vectors."""

import gzip
import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from visrec_torch.data.dataset import Dataset
from visrec_torch.errors import InputError
from visrec_torch.files import read_text

MAX_VALUES = 2**30  # rows × columns, which are held dense


def read_libsvm_rows(path: Path, width: int | None = None) -> tuple[Tensor, list[str]]:
    """A LIBSVM text file's rows, as float64, and their labels. Columns count from 1.

    With a `width`, missing columns are zero. Further ones, which no training row had, are dropped.
    """
    from sklearn.datasets import load_svmlight_file

    try:
        # Read as zero-based, a file with a column 0 is told apart from one that starts at 1.
        rows, labels = load_svmlight_file(io.BytesIO(read_text(path, 4096).encode()), zero_based=True)
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not LIBSVM text (label index:value ...): {error}") from None
    if len(labels) == 0:
        raise InputError(f"{path} has no rows.")
    unusable = ~np.isfinite(labels + np.ravel(rows.sum(1)))
    if unusable.any():
        raise InputError(f"{path} has NaN or an infinite value in row {unusable.argmax() + 1}.")
    if (rows.indices == 0).any():
        raise InputError(f"{path} has a column 0, but LIBSVM text counts from 1. Save it with zero_based=False.")
    rows.resize(len(labels), rows.shape[1] if width is None else width + 1)
    if rows.shape[0] * rows.shape[1] > MAX_VALUES:
        raise InputError(
            f"{path} has {rows.shape[0]} × {rows.shape[1] - 1} values, and an experiment holds {MAX_VALUES} at most. "
            "visrec_torch.sklearn.SVC takes it as a sparse matrix."
        )
    return torch.from_numpy(rows[:, 1:].toarray()), [f"{label + 0:.15g}" for label in labels]


def read_libsvm(root: str | None = None, test: str | None = None) -> Dataset:
    """`root` is the training file. The test file is `test`, or `root` with ".t" added where that exists."""
    if root is None:
        raise InputError("data=libsvm needs data.root=FILE.")
    rows, labels = read_libsvm_rows(Path(root))
    test_path = Path(test or f"{root}.t")
    if test is None and not test_path.exists():
        return Dataset(Path(root).name, rows, labels, open_ended=True)
    test_rows, test_labels = read_libsvm_rows(test_path, rows.shape[1])
    mask = torch.arange(len(rows) + len(test_rows)) >= len(rows)
    return Dataset(Path(root).name, torch.cat([rows, test_rows]), labels + test_labels, test=mask, open_ended=True)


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
