"""LIBSVM's text: a label and then index:value pairs on each line."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.files import read_text
from visrec_torch._utils.progress import say
from visrec_torch.data.dataset import Dataset
from visrec_torch.errors import InputError

MAX_VALUES = 2**30  # rows × columns, which are held dense


def check_width(name: object, rows: Any, width: int) -> None:
    """The text omits zeros, so files of one set may differ a little in width. One that differs much is another's.

    Args:
        rows: a sparse matrix or a tensor.
        width: that of the training rows.
    """
    count, columns = rows.shape
    wider = int((abs(rows[:, width:]).sum(1) > 0).sum())
    if wider > count / 10:
        raise InputError(
            f"{name} has {columns} columns, but the training rows had {width}, and {wider} of its {count} rows have "
            "values past those. Is it from another set?"
        )
    if count >= 20 and columns < width / 2:
        raise InputError(
            f"{name} has {columns} columns, but the training rows had {width}. Is it from another set? "
            f"If its other columns really are all zero, end one row with {width}:0."
        )
    if wider:
        say(f"{name}: values past column {width}, which no training row had, are dropped from {wider} rows.")


def read_libsvm_rows(path: Path, width: int | None = None) -> tuple[Tensor, list[str]]:
    """A LIBSVM text file's rows, as float64, and their labels. Columns count from 1.

    With the `width` of the training rows, missing columns are zero, and a rare further one is dropped.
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
    if width is not None:
        check_width(path, rows[:, 1:], width)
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
