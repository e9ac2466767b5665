"""What a detector needs to know about its features."""

import math
from typing import Protocol, cast

import torch
from torch import Tensor, nn

from visrec_torch._utils.fusing import fusing
from visrec_torch.errors import InputError
from visrec_torch.features.images import Images


class FeatureMap(Protocol):
    """A module that describes an image on a grid of cells. `HOG`, `TexturedHOG` and `Haar` are feature maps.

    It takes uint8 `[N, 3, H, W]`, and gives float `[N, channels, H / stride, W / stride]`. It may leave out a border
    of cells, equally on opposite sides, as HOG and a convolution without padding do. A linear SVM suits values
    of which a cell's have a length of about 1.

    Attributes:
        stride: pixels from one cell to the next.
        channels: values in a cell.
        padding: pixels around a cell on which its values depend. Crops and strips of an image get so much context.
        mirrored_channels: the channel of a cell that each channel of its mirror image equals, or `None` if there is
            none. A part model needs them to share its filters between left and right. Rigid detectors mirror pixels.

    Example:
        >>> import torch
        >>> from visrec_torch import detection
        >>> class MeanColour(torch.nn.Module):
        ...     stride, channels, padding, mirrored_channels = 8, 3, 0, [0, 1, 2]
        ...
        ...     def forward(self, images):
        ...         return torch.nn.functional.avg_pool2d(images / 255, 8)
        >>> template = detection.LinearTemplate(torch.ones(1, 3, 4, 2), torch.zeros(()), (32, 16), (0, 0, 16, 32), 0)
        >>> detection.Bank(MeanColour(), [template]).stride
        8
    """

    stride: int
    channels: int
    padding: int
    mirrored_channels: list[int] | None

    def __call__(self, images: Images) -> Tensor: ...


def as_feature_map(module: object) -> FeatureMap:
    """The module itself, if it says all that a feature map must."""
    missing = [name for name in ("stride", "channels", "padding", "mirrored_channels") if not hasattr(module, name)]
    if missing or not isinstance(module, nn.Module):
        lack = f"lacks {', '.join(missing)}" if missing else "is no torch module"
        raise InputError(f"{type(module).__name__} is no feature map: it {lack}. See detection.FeatureMap.")
    return cast(FeatureMap, module)


@torch.no_grad()
@fusing(False)
def border_cells(features: FeatureMap, device: torch.device | str = "cpu") -> int:
    """How many cells the map leaves out along an axis, on both sides together. A blank image tells."""
    cells = 2 * math.ceil(features.padding / features.stride) + 4
    side = cells * features.stride
    shape = features(torch.zeros(1, 3, side, side, dtype=torch.uint8, device=device)).shape
    if len(shape) != 4 or shape[1] != features.channels or not 4 <= shape[2] == shape[3] <= cells:
        raise InputError(
            f"{type(features).__name__} gives {list(shape)} for an image of {side} × {side} pixels, where its stride, "
            f"channels and padding promise [1, {features.channels}, n, n] with n from 4 to {cells}."
        )
    return cells - shape[2]
