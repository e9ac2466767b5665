"""`predict`: from files, videos, PIL images or arrays to class names and boxes."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from io import IOBase
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import torch
from torch import Tensor, nn

from visrec_torch._utils.files import MEDIA_SUFFIXES, VIDEO_SUFFIXES, find_files, free_path, replacing
from visrec_torch._utils.fusing import REPAYING_PIXELS, fusing, loops_repay
from visrec_torch._utils.progress import meter
from visrec_torch._utils.tensors import choose_device, within_memory
from visrec_torch.data.depth import PixelRange, range_of
from visrec_torch.data.formats.libsvm import read_libsvm_rows
from visrec_torch.data.images import as_image, in_threads, to_pil
from visrec_torch.data.video import VideoFrame, read_frames, write_video
from visrec_torch.errors import InputError
from visrec_torch.predictions import Predictions, Result
from visrec_torch.predictor import Predictor
from visrec_torch.storage import load

_PIXELS = 1_000_000  # of the images in one call of a model on the CPU: about a second of a detector's work
_ROWS = 16_384  # of the vectors in one call
_SECONDS = 0.2  # after which a camera's frames wait no longer for a full batch
Model = nn.Module | str | os.PathLike[str]
OnError = Callable[[InputError], None] | None


@overload
def predict(
    model: Model, source: Any, threshold: float | None = ..., on_error: OnError = ..., *, stream: Literal[False] = ...
) -> Predictions: ...


@overload
def predict(
    model: Model, source: Any, threshold: float | None = ..., on_error: OnError = ..., *, stream: Literal[True]
) -> Iterator[Result]: ...


def predict(
    model: Model, source: Any, threshold: float | None = None, on_error: OnError = None, *, stream: bool = False
) -> Predictions | Iterator[Result]:
    """Classify, or detect objects in, one input or a list of them, in order.

    Args:
        model: a whole model, which runs on its own device, or anything that `load` opens, which runs on the default
            one.
        source: image and video files, folders, PIL images, arrays or tensors. For a model of vectors, `[N, D]` or a
            file of LIBSVM text.
        threshold: the least score that earns a label or a box. A detector has its own for each class.
        on_error: is given each unreadable file or empty folder, which is then skipped. Without it, the first raises.
        stream: give an iterator of the results as they come, in constant memory, and not their list.

    Returns:
        A result for each image, frame or row. A classifier's has `label`, `score` and `scores` by class. A detector's
        has `boxes` (x1, y1, x2, y2 in input pixels), `scores` and `labels`, best first. Both have `plot()`.

    Example:
        >>> import torch, visrec_torch
        >>> blank = torch.zeros(3, 120, 160, dtype=torch.uint8)
        >>> visrec_torch.predict("car", blank)[0].boxes
        []
    """
    if not isinstance(model, nn.Module):
        model = load(model).to(choose_device())
    if not isinstance(model, Predictor):
        kind = type(model).__name__
        raise InputError(f"predict needs a whole classifier or detector, not a {kind}. Call that directly.")
    if (width := model.vector_width()) is not None:
        results = _on_rows(model, width, source, threshold, on_error)
    else:
        items = _expand(source, range_of(model))
        results = _on_images(model, items if _is_stream(source) else list(items), threshold, on_error)
    return results if stream else Predictions(results)


def _report(error: InputError, on_error: OnError) -> None:
    if on_error is None:
        raise error
    on_error(error)


def _device_of(model: nn.Module) -> torch.device:
    return next(model.buffers()).device


def _origin(item: Any) -> dict[str, Any]:
    if isinstance(item, VideoFrame):
        return {"path": str(item.path), "frame": item.number, "time": item.time, "source": item}
    return {"path": str(item) if isinstance(item, str | os.PathLike) else None, "source": item}


def _as_rows(source: Any, width: int) -> Tensor:
    try:
        rows = torch.atleast_2d(source if isinstance(source, Tensor) else torch.tensor(np.asarray(source)))
    except (TypeError, ValueError, OSError):
        raise InputError(
            f"This model takes rows of numbers or a LIBSVM file, not this {type(source).__name__}."
        ) from None
    if rows.shape[1:] != (width,):
        raise InputError(f"This model takes rows of {width} values, as [N, {width}], not {list(rows.shape)}.")
    return rows


@torch.no_grad()
def _on_rows(model: Predictor, width: int, source: Any, threshold: float | None, on_error: OnError) -> Iterator[Result]:
    paths = source if isinstance(source, list | tuple) else [source]
    for path in map(str, paths) if all(isinstance(path, str | os.PathLike) for path in paths) else [None]:
        try:
            rows = _as_rows(source, width) if path is None else read_libsvm_rows(Path(path), width)[0]
            if not rows.isfinite().all():
                raise InputError("The rows hold NaN or an infinite value.")
        except InputError as error:
            _report(error, on_error if path else None)
            continue
        for tile in rows.split(_ROWS):
            for result in model.answer(tile.to(_device_of(model)), threshold):
                result.path = path
                yield result


def _is_stream(source: Any) -> bool:
    """Whether it gives its images one by one, as a camera or a TIFF's pages do. It may never end."""
    return not isinstance(source, str | list | tuple | np.ndarray | Tensor) and _holds_several(source)


def _expand(source: Any, pixel_range: PixelRange, streamed: bool = False) -> Iterator[Any]:
    """Each single image or video in a source, or why it is none.

    A `streamed` one is copied, since its buffer may be filled again.
    """
    if isinstance(source, str | os.PathLike):
        entries: list[Any] = [source]
        if Path(source).is_dir():
            closed: list[OSError] = []
            entries = [
                path for path in find_files(Path(source), closed.append) if path.suffix.lower() in MEDIA_SUFFIXES
            ]
            entries += [InputError(f"Cannot read the folder {error.filename}: {error.strerror}.") for error in closed]
        if not entries:
            yield InputError(f"{source} holds no images or videos.")
        yield from entries
    elif _holds_several(source):
        for item in source:
            yield from _expand(item, pixel_range, streamed or _is_stream(source))
    else:
        try:
            yield as_image(source, pixel_range) if streamed else source
        except InputError as error:
            yield error


def _holds_several(source: Any) -> bool:
    if hasattr(source, "ndim"):  # a batch, or a stack of grey images that no count of channels would fit
        stack = source.ndim == 3 and source.shape[2] > 4 and source.shape[0] not in (1, 3, 4)
        return source.ndim == 4 or stack or (source.ndim == 1 and source.dtype == object)
    return isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | memoryview | Mapping | IOBase)


def _is_video(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and Path(item).suffix.lower() in VIDEO_SUFFIXES


def _decoded(
    items: Iterable[Any], prepare: Callable[[Tensor], Tensor], pixel_range: PixelRange
) -> Iterator[tuple[Any, Tensor | InputError]]:
    """Each image or frame, or why it cannot be read."""

    def still(item: Any) -> tuple[Any, Tensor | InputError]:
        try:
            return item, item if isinstance(item, InputError) else prepare(as_image(item, pixel_range))
        except InputError as error:
            return item, error

    def moving(path: Any) -> Iterator[tuple[Any, Tensor | InputError]]:
        try:
            yield from ((frame, prepare(image)) for frame, image in read_frames(Path(path)))
        except InputError as error:
            yield path, error

    def frames(group: Iterable[Any]) -> Iterator[tuple[Any, Tensor | InputError]]:
        return chain.from_iterable(map(moving, group))

    def stills(group: Iterable[Any]) -> Iterator[tuple[Any, Tensor | InputError]]:
        # Reading ahead of a camera would hold its answers back.
        return in_threads(still, group, 2) if isinstance(items, list) else map(still, group)

    for videos, group in groupby(items, _is_video):
        yield from (frames if videos else stills)(group)


@torch.no_grad()
def _on_images(model: Predictor, items: Iterable[Any], threshold: float | None, on_error: OnError) -> Iterator[Result]:
    device, pixel_range = _device_of(model), range_of(model)
    is_repeated, pixels_answered = loops_repay(), 0

    def answer(batch: list[tuple[Any, Tensor]]) -> list[Result]:
        nonlocal pixels_answered
        with fusing(is_repeated or pixels_answered >= REPAYING_PIXELS):
            results = model.answer([image.to(device) for _, image in batch], threshold)
        pixels_answered += sum(image[0].numel() for _, image in batch)
        return [
            replace(result, pixel_range=pixel_range, **_origin(source))
            for result, (source, _) in zip(results, batch, strict=True)
        ]

    waiting: list[tuple[Any, Tensor]] = []
    pixels = 0
    room = _PIXELS * (1 if device.type == "cpu" else 4)
    started = time.monotonic()
    counted = isinstance(items, list) and not any(map(_is_video, items))
    with meter("Predicting", len(items) if counted and isinstance(items, list) else None) as show:
        for done, (source, image) in enumerate(_decoded(items, model.prepare, pixel_range), 1):
            if isinstance(image, InputError):
                yield from within_memory(answer, waiting)  # what came before it is not lost
                waiting, pixels = [], 0
                _report(image, on_error)
                continue
            waiting.append((source, image))
            pixels += image[0].numel()
            if pixels >= room or (not isinstance(items, list) and time.monotonic() - started > _SECONDS):
                yield from within_memory(answer, waiting)
                waiting, pixels, started = [], 0, time.monotonic()
            show(done)
        yield from within_memory(answer, waiting)


def draw_files(results: Iterable[Result], folder: Path) -> None:
    """Write each image with its result as a JPEG, and each video as an MP4, under a name that is still free."""
    folder.mkdir(parents=True, exist_ok=True)
    for path, file_results in groupby(results, lambda result: Path(result.path or "image")):
        target = free_path(folder, path.stem, ".mp4" if _is_video(path) else ".jpg")
        if _is_video(path):
            frames = zip(file_results, read_frames(path), strict=False)
            write_video(target, ((frame.time, result.draw(to_pil(image))) for result, (frame, image) in frames))
        else:
            with replacing(target, durable=False) as temporary:
                next(file_results).plot().save(temporary, quality=92)
