"""From files, PIL images and arrays to uint8 `[3, H, W]` tensors."""

import os
import struct
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pillow_heif
import torch
from PIL import ExifTags, Image, PngImagePlugin
from torch import Tensor

from visrec_torch.data.depth import (
    FULL_RANGE,
    PixelRange,
    choose_range,
    deep_colour,
    deep_grey,
    to_eight_bits,
    used_range,
)
from visrec_torch.errors import InputError

pillow_heif.register_heif_opener()
# Odd metadata never stops good pixels. Editors write more than Pillow's usual megabyte of it, whose total stays capped.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")  # of faults in EXIF

# What Pillow raises on malformed content.
_MALFORMED = (OSError, EOFError, RuntimeError, SyntaxError, ValueError, TypeError, LookupError, struct.error)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)  # the orientations that swap width and height


class UnreadableImage(InputError):
    def __init__(self, name: object, cause: str) -> None:
        super().__init__(name, cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"Cannot read the image {self.args[0]}: {self.cause}"


@contextmanager
def _explained(name: object) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise UnreadableImage(name, "it is damaged, or not an image.") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) / 1e6
        raise UnreadableImage(name, f"it is above the limit of {limit:.0f} megapixels.") from None
    except _MALFORMED as error:
        raise UnreadableImage(name, str(getattr(error, "strerror", None) or error)) from None


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[IO[bytes], Image.Image]]:
    """The file and its image. Whatever fails within the block is an `UnreadableImage`."""
    with _explained(path), Path(path).open("rb") as file, Image.open(file) as image:
        yield file, image


def read_image(path: str | os.PathLike[str], pixel_range: PixelRange = FULL_RANGE) -> Tensor:
    """Read an image file: upright, in RGB, and on white where it is transparent.

    Args:
        path: a file in any format that Pillow reads, or HEIC.
        pixel_range: the values that become 0 and 255, in a file of 16 bits. A model has its own as `pixel_range`.

    Returns:
        uint8 `[3, H, W]`.

    Example:
        >>> import visrec_torch
        >>> from PIL import Image
        >>> Image.new("L", (40, 30)).save("grey.png")
        >>> visrec_torch.read_image("grey.png").shape
        torch.Size([3, 30, 40])
    """
    with opened(path) as (_, image):
        return _from_pil(image, pixel_range)


def read_to_show(path: Path) -> Tensor:
    """As `read_image`, with 16 bits in a range of their own, where no model's applies."""
    with opened(path) as (_, image):
        return _as_tensor(in_own_range(image, deep_colour(image))[0])


def in_own_range(image: Image.Image, colours: np.ndarray | None) -> tuple[Image.Image, PixelRange | None]:
    """Upright RGB, and the range that it uses if it has 16 bits. `colours` are its `deep_colour`."""
    deep = deep_grey(image) if colours is None else colours
    used = None if deep is None else used_range(deep)
    return _upright_rgb(image, deep, choose_range([used] if used else [])), used


def orientation(image: Image.Image) -> int:
    """EXIF's number for how the pixels lie, where 1 is upright. So it is where the EXIF cannot be read."""
    try:
        turn = image.getexif().get(ExifTags.Base.Orientation)
        return int(turn) if turn in _TO_UPRIGHT else 1
    except _MALFORMED:
        return 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The width and height that `read_image` gives."""
    turned = image.format != "TIFF" and orientation(image) in SIDEWAYS  # Pillow turns a TIFF itself
    return (image.height, image.width) if turned else image.size


def image_size(path: Path) -> tuple[int, int]:
    with opened(path) as (_, image):
        return upright_size(image)


def _upright_rgb(image: Image.Image, deep: np.ndarray | None, pixel_range: PixelRange) -> Image.Image:
    """`deep` has the image's values, where those are of 16 bits."""
    if deep is None:
        image.load()
    turn = orientation(image)
    if deep is not None:
        image = Image.fromarray(to_eight_bits(deep, pixel_range))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image if turn == 1 else image.transpose(_TO_UPRIGHT[turn])


def _from_pil(image: Image.Image, pixel_range: PixelRange) -> Tensor:
    deep = deep_grey(image)
    if deep is None and pixel_range != FULL_RANGE:
        deep = deep_colour(image)
    return _as_tensor(_upright_rgb(image, deep, pixel_range))


def _as_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def to_pil(image: Tensor) -> Image.Image:
    """`[1 or 3, H, W]`, with values from 0 to 255."""
    return Image.fromarray(image.clamp(0, 255).byte().expand(3, -1, -1).permute(1, 2, 0).cpu().numpy())


def as_image(source: Any, pixel_range: PixelRange = FULL_RANGE) -> Tensor:
    """A path, a PIL image, a tensor `[C, H, W]` or an array `[H, W, C]`, as a copy. Floats run from 0 to 1."""
    if isinstance(source, str | os.PathLike):
        return read_image(source, pixel_range)
    if isinstance(source, Image.Image):
        with _explained(getattr(source, "filename", "") or "that was given"):
            return _from_pil(source, pixel_range)
    if isinstance(source, Tensor):
        pixels = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    else:
        pixels = np.asarray(source if hasattr(source, "ndim") else None)
    if pixels.dtype.kind not in "buif":
        kind = getattr(source, "dtype", type(source).__name__)
        raise InputError(f"An image is a path, a PIL image, or an array or a tensor of numbers, and not {kind}.")
    if pixels.ndim == 3 and pixels.shape[0] <= 4 and (isinstance(source, Tensor) or pixels.shape[2] > 4):
        # Channels that lie side by side in memory are one image's, as in `read_image(path).numpy()`.
        if not isinstance(source, Tensor) and len(pixels) > 1 and pixels.strides[0] != pixels.itemsize:
            raise InputError(
                f"An array of the shape {pixels.shape} may be {len(pixels)} grey images or one in colour. "
                "Pass list(array) for the first, or array.transpose(1, 2, 0) for the second."
            )
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim not in (2, 3) or pixels.size == 0 or (pixels.ndim == 3 and pixels.shape[2] > 4):
        raise InputError(f"An image needs a height, a width and up to four channels, not the shape {pixels.shape}.")
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        pixels = to_eight_bits(pixels, pixel_range)
    elif pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind in "fb" else 255
        if not ((pixels >= 0) & (pixels <= white)).all():
            raise InputError(f"Pixels of type {pixels.dtype} must lie from 0 to {white}, with no NaN.")
        pixels = (pixels * (255 / white)).round().astype(np.uint8)
    return _from_pil(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels), pixel_range)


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
