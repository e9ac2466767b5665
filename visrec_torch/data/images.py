"""From files, PIL images and arrays to uint8 `[3, H, W]` tensors."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from visrec_torch.errors import InputError

pillow_heif.register_heif_opener()


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise InputError(f"Cannot read the image {path}: it is damaged, or not an image.") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) / 1e6
        raise InputError(f"Cannot read the image {path}: it is above the limit of {limit:.0f} megapixels.") from None
    except (OSError, EOFError, RuntimeError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from None


def read_image(path: str | os.PathLike[str]) -> Tensor:
    """An image file as uint8 `[3, H, W]`: upright, in RGB, and on white where it is transparent."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _from_pil(image)


def read_thumbnail(path: Path) -> np.ndarray:
    """`[12, 12, 3]`, from as little of the file as will do."""
    with _opened(path) as image:
        image.draft("RGB", (96, 96))
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_plain(image).resize((12, 12), Image.Resampling.BILINEAR))


def image_size(path: Path) -> tuple[int, int]:
    """The width and height that `read_image` gives."""
    with _opened(path) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size[::-1] if turned and image.format != "TIFF" else image.size  # Pillow turns a TIFF itself


def orientation(path: Path) -> int:
    """EXIF's number for how the stored pixels lie, where 1 is upright."""
    with _opened(path) as image:
        return image.info.get("original_orientation") or image.getexif().get(ExifTags.Base.Orientation, 1)


def _plain(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # `convert` would clip these
        pixels, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (pixels.min() >= 0 and pixels.max() <= white):
            raise InputError(f"its 32-bit values do not lie from 0 to {white}. Save it with 8 or 16 bits.")
        image = Image.fromarray((pixels * np.float32(255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_pil(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(_plain(image))).permute(2, 0, 1)


def to_pil(image: Tensor) -> Image.Image:
    """`[1 or 3, H, W]`, with values from 0 to 255."""
    return Image.fromarray(image.clamp(0, 255).byte().expand(3, -1, -1).permute(1, 2, 0).cpu().numpy())


def as_image(source: Any) -> Tensor:
    """A path, a PIL image, a tensor `[C, H, W]` or an array `[H, W, C]`. Floats run from 0 to 1."""
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if isinstance(source, Image.Image):
        return _from_pil(ImageOps.exif_transpose(source))
    pixels = source.detach().cpu().numpy() if isinstance(source, Tensor) else np.asarray(source)
    if pixels.ndim == 3 and pixels.shape[0] <= 4 and (isinstance(source, Tensor) or pixels.shape[2] > 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim not in (2, 3) or pixels.size == 0 or (pixels.ndim == 3 and pixels.shape[2] > 4):
        raise InputError(f"An image needs a height, a width and up to four channels, not the shape {pixels.shape}.")
    if pixels.dtype != np.uint8:
        white = {"f": 1, "b": 1}.get(pixels.dtype.kind, 65535 if pixels.dtype == np.uint16 else 255)
        if not ((pixels >= 0) & (pixels <= white)).all():
            raise InputError(f"Pixels of type {pixels.dtype} must lie from 0 to {white}, with no NaN.")
        pixels = (pixels * (255 / white)).round().astype(np.uint8)
    return _from_pil(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], together: int = 8
) -> Iterator[Result]:
    """`map`, on torch's number of threads and only a little ahead of the reader, so that memory stays low."""
    threads, items = torch.get_num_threads(), iter(items)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(items, together)):
            pending.append(pool.submit(lambda batch: [function(item) for item in batch], batch))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()


def read_ahead[Item](items: Iterator[Item], count: int = 3) -> Iterator[Item]:
    """The same items, made on another thread while the reader works. None of them may be `None`."""
    with ThreadPoolExecutor(1) as pool:
        pending = deque(pool.submit(next, items, None) for _ in range(count))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item
