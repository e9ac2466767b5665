"""Images of 16 bits, and the range of their values that becomes 0 to 255.

Microscopes and thermal cameras use a small part of the 16 bits. So training chooses one range for the whole set and
the model keeps it. A range for each image would lose the difference between a dim image and a bright one.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from visrec_torch.errors import InputError

type PixelRange = tuple[int, int]  # the 16-bit values that become black and white
WHITE = 65535
FULL_RANGE: PixelRange = (0, WHITE)

# Pillow lists only one of the four kinds of 12-bit grey TIFF, though all pack their bits alike.
for _order in (TiffImagePlugin.II, TiffImagePlugin.MM):
    for _photometric in (0, 1):
        TiffImagePlugin.OPEN_INFO.setdefault((_order, _photometric, (1,), 1, (12,), ()), ("I;16", "I;12"))


def range_of(model: object) -> PixelRange:
    """The range that a model trained with."""
    return getattr(model, "pixel_range", FULL_RANGE)


def identity_of(pixel_range: PixelRange) -> str:
    """What a range adds to a hash. The full one adds nothing, so that runs from before ranges keep their hashes."""
    return "" if pixel_range == FULL_RANGE else "-{}-{}".format(*pixel_range)


def deep_grey(image: Image.Image) -> np.ndarray | None:
    """`[H, W]` from 0 for black to 65535, if this is a grey image of more than 8 bits."""
    if image.mode[0] not in "IF":
        return None
    pixels = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    white = 1 if image.mode == "F" else WHITE
    if not (pixels.min() >= 0 and pixels.max() <= white):
        raise InputError(f"its 32-bit values do not lie from 0 to {white}. Save it with 8 or 16 bits.")
    if tags.get(BITSPERSAMPLE) == (12,):
        white = 4095
    pixels = pixels if white == WHITE else pixels * np.float32(WHITE / white)
    return WHITE - pixels if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else pixels  # TIFF's WhiteIsZero


def deep_colour(image: Image.Image) -> np.ndarray | None:
    """RGBA `[H, W, 4]`, if this is a colour file of 16 bits that is yet to be loaded. Pillow would keep 8 of them."""
    tiles = getattr(image, "tile", ())
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA") or not tiles or image.tell():
        return None
    if ";16" not in str(tiles[0].args):
        return None
    import av

    file = image.fp  # type: ignore[attr-defined]
    file.seek(0)
    try:
        with av.open(file, "r", format=f"{image.format.lower()}_pipe") as container:
            return next(container.decode(video=0)).to_ndarray(format="rgba64le")
    except (av.FFmpegError, StopIteration):
        raise InputError("it is damaged or cut off.") from None


def to_eight_bits(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """From `[H, W]` or `[H, W, C]`. Opacity, the last of two or four channels, always has the full range."""
    black, white = pixel_range
    scaled = (pixels.astype(np.float32) - black) * np.float32(255 / (white - black))
    if pixels.shape[2:] in ((2,), (4,)):
        scaled[..., -1] = pixels[..., -1] * np.float32(255 / WHITE)
    return scaled.clip(0, 255).round().astype(np.uint8)


def used_range(pixels: np.ndarray) -> PixelRange:
    """The least and the greatest value that two neighbours reach, which a hot or a dead pixel cannot move."""
    pixels = pixels[..., :3] if pixels.ndim == 3 else pixels
    left, right = (pixels[:, :-1], pixels[:, 1:]) if pixels.shape[1] > 1 else (pixels, pixels)
    low = int(np.maximum(left, right).min())
    high = int(np.minimum(left, right).max())
    return min(low, high), max(low, high)


def choose_range(used: Sequence[PixelRange]) -> PixelRange:
    """One range for images that use these. One image in fifty may reach past each end, as a spoilt exposure does."""
    if not used:
        return FULL_RANGE
    lows, highs = np.array(used).T
    low = int(np.quantile(lows, 0.02, method="lower"))
    high = int(np.quantile(highs, 0.98, method="higher"))
    sensor_white = 2 ** max(8, high.bit_length()) - 1
    if high - low >= sensor_white / 3 or sensor_white == 255:
        return 0, sensor_white
    # A narrow band, as a thermal camera's is. It gets a margin for new images, and at least a value for each grey.
    margin = max((high - low) // 10, (256 - (high - low)) // 2)
    return max(0, low - margin), min(WHITE, high + margin)
