"""`predict`: from files, PIL images or arrays to class names."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor, nn

from visrec_torch.classifiers import ImageClassifier, VectorClassifier
from visrec_torch.data.images import as_image, find_images, in_threads, to_pil
from visrec_torch.data.vectors import read_libsvm_rows
from visrec_torch.errors import InputError
from visrec_torch.progress import track
from visrec_torch.storage import load
from visrec_torch.tensors import choose_device

_BATCH = 256
_TILE, _CAPTION, _COLUMNS = 192, 22, 5  # of a plot, in pixels and tiles


@dataclass
class Prediction:
    """`label` is the class with the best score, or `None` where that is under the threshold."""

    path: str | None
    label: str | None
    score: float
    scores: dict[str, float]
    source: Any = field(default=None, repr=False)

    def plot(self) -> Image.Image:
        """The image above its label."""
        if self.source is None:
            raise InputError("Only images can be plotted.")
        tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
        tile.paste(ImageOps.pad(to_pil(as_image(self.source)), (_TILE - 4, _TILE - 4), color="white"), (2, 2))
        ImageDraw.Draw(tile).text((4, _TILE), f"{self.label} {self.score:.2f}", fill="black", font_size=15)
        return tile


class Predictions(list[Prediction]):
    def plot(self, limit: int = 40) -> Image.Image:
        """One sheet of the first images, each above its label."""
        tiles = [prediction.plot() for prediction in self[:limit]]
        height = -(-len(tiles) // _COLUMNS) * (_TILE + _CAPTION)
        sheet = Image.new("RGB", (min(len(tiles), _COLUMNS) * _TILE, height), "white")
        for number, tile in enumerate(tiles):
            sheet.paste(tile, (number % _COLUMNS * tile.width, number // _COLUMNS * tile.height))
        return sheet


def predict(
    model: nn.Module | str | os.PathLike[str],
    source: Any,
    threshold: float | None = None,
    on_error: Callable[[InputError], None] | None = None,
) -> Predictions:
    """Classify one input or a list of them, in order.

    Args:
        model: a classifier, which runs on its own device, or a model file, which runs on the default one.
        source: image files, folders, PIL images, arrays or tensors. For a model of vectors, `[N, D]` or a
            file of LIBSVM text.
        threshold: the least score that earns a label.
        on_error: is given each unreadable image, which is then skipped. Without it, the first one raises.
    """
    if not isinstance(model, nn.Module):
        model = load(model).to(choose_device())
    if isinstance(model, VectorClassifier):
        batches = _score_rows(model, source)
    elif isinstance(model, ImageClassifier):
        batches = _score_images(model, source, on_error)
    else:
        raise InputError(f"predict needs a whole classifier, not a {type(model).__name__}. Call that directly.")
    results = Predictions()
    with torch.no_grad():
        for sources, scores in batches:
            for item, row in zip(sources, scores.tolist(), strict=True):
                best = max(row)
                label = model.classes[row.index(best)] if threshold is None or best >= threshold else None
                path = str(item) if isinstance(item, str | os.PathLike) else None
                shown = item if isinstance(model, ImageClassifier) else None
                results.append(Prediction(path, label, best, dict(zip(model.classes, row, strict=True)), shown))
    return results


def _device_of(model: nn.Module) -> torch.device:
    return next(model.buffers()).device


def _score_rows(model: VectorClassifier, source: Any) -> Iterator[tuple[list[Any], Tensor]]:
    paths = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        parts = [(path, read_libsvm_rows(Path(path), model.width)[0]) for path in paths]
    else:
        parts = [
            (
                None,
                torch.atleast_2d(source if isinstance(source, Tensor) else torch.tensor(np.asarray(source))),
            )
        ]
    for path, rows in parts:
        if not rows.isfinite().all():
            raise InputError("The rows hold NaN or an infinite value.")
        yield [path] * len(rows), model(rows.to(_device_of(model)))


def _expand(source: Any) -> Iterator[Any]:
    """Each single image in a source."""
    if isinstance(source, str | os.PathLike):
        found = find_images(Path(source)) if Path(source).is_dir() else [source]
        if not found:
            raise InputError(f"{source} holds no images.")
        yield from found
    elif isinstance(source, Image.Image) or getattr(source, "ndim", 4) != 4:
        yield source
    else:
        for item in source:
            yield from _expand(item)


def _score_images(
    model: ImageClassifier, source: Any, on_error: Callable[[InputError], None] | None
) -> Iterator[tuple[list[Any], Tensor]]:
    def framed(item: Any) -> Tensor | InputError:
        try:
            return model.frame.change(as_image(item)[None])[0]
        except InputError as error:
            if on_error is None:
                raise
            return error

    items, device = list(_expand(source)), _device_of(model)
    pairs = track(zip(items, in_threads(framed, items), strict=True), "Predicting", len(items))
    while batch := list(islice(pairs, _BATCH)):
        for _, image in batch:
            if on_error is not None and isinstance(image, InputError):
                on_error(image)
        if readable := [(item, image.to(device)) for item, image in batch if isinstance(image, Tensor)]:
            yield [item for item, _ in readable], model.framed_scores([image for _, image in readable])
