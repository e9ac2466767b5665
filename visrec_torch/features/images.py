"""What every feature does with its input, and modules from images to images.

Images are a list of `[C, H, W]` tensors of any sizes, or one `[N, C, H, W]` tensor, with values 0 to 255.
"""

from typing import Union

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import exporting, larger
from visrec_torch.errors import InputError
from visrec_torch.features.resizing import resize

Images = Union[list[Tensor], Tensor]  # noqa: UP007  (TorchScript)
GREY_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue, from ITU-R 601


def _stack(images: list[Tensor]) -> Tensor:
    """Decoded images have their channels last in memory, which is also the quickest to copy and to resize."""
    if images[0].stride(0) == 1:
        return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
    return torch.stack(images)


def room(like: Tensor, pixels: int) -> int:
    """A CPU batch should stay in cache, and a GPU batch should hide its launches."""
    return pixels if like.is_cpu else 128 * pixels


def by_size(images: list[Tensor]) -> tuple[list[Tensor], list[int]]:
    """The images with those of one size together, so that they batch, and each one's place among those."""
    keys = sorted([(image.shape[1], image.shape[2], number) for number, image in enumerate(images)])
    places = [0] * len(keys)
    for place, key in enumerate(keys):
        places[key[2]] = place
    return [images[key[2]] for key in keys], places


def batches(images: Images, pixels: int = 500_000) -> list[Tensor]:
    """The images in order as `[n, C, H, W]` tensors. Neighbours of one size share one, up to `pixels`."""
    if isinstance(images, Tensor):
        if exporting():
            return [images]
        return list(images.split(max(1, room(images, pixels) // max(1, images.shape[2] * images.shape[3]))))
    stacks: list[Tensor] = []
    start = 0
    for end in range(1, len(images) + 1):
        first = images[start]
        full = (end - start + 1) * first.shape[-1] * first.shape[-2] > room(first, pixels)
        if end == len(images) or full or images[end].shape != first.shape:
            stacks.append(first[None] if end - start == 1 else _stack(images[start:end]))
            start = end
    return stacks


def same_size(images: Images) -> list[Tensor]:
    """`batches`, for a feature whose shape follows the image's."""
    stacks = batches(images)
    for stack in stacks[1:]:
        if stack.shape[2:] != stacks[0].shape[2:]:
            raise ValueError("This feature needs images of one size. Put features.Resize before it.")
    return stacks


def is_empty(images: Images) -> bool:
    """Whether a model was given no image. Anything but uint8 images is refused, since its range is unknown."""
    stacks = [images] if isinstance(images, Tensor) else [image[None] for image in images]
    for stack in stacks:
        if stack.dim() != 4 or stack.dtype != torch.uint8 or (stack.shape[1] != 3 and stack.shape[1] != 1):
            raise ValueError("A model takes a list of uint8 [3, H, W] images, or one uint8 [N, 3, H, W] tensor.")
    return not exporting() and (len(stacks) == 0 or stacks[0].shape[0] == 0)


def grey(batch: Tensor, weights: tuple[float, float, float] = GREY_WEIGHTS) -> Tensor:
    """`[N, 1 or 3, H, W]` to float `[N, H, W]`."""
    if batch.shape[1] == 1:
        return batch[:, 0].float()
    red, green, blue = batch.unbind(1)
    return (red * weights[0]).add_(green, alpha=weights[1]).add_(blue, alpha=weights[2])


class EachImage(nn.Module):
    """A change to the last two axes of each image."""

    def change(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Images) -> Images:
        if isinstance(images, Tensor):
            return self.change(images)
        return [self.change(image[None])[0] for image in images]


class Frame(EachImage):
    """Crop each image, and then shrink it if it is larger than needed.

    Args:
        crop: left, top, right and bottom, as fractions of the image. `None` keeps it whole.
        margin: how far to widen the crop on each side, as a fraction of its size, within the image.
        longest: the most pixels that a side keeps.
        square: stretch every image to `longest` pixels both ways, so that all of them batch.

    Shape:
        A list of images to a list, or `[N, 3, H, W]` to `[N, 3, h, w]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.Frame(crop=[0, 0, 1, 0.5], longest=32)(images).shape
        torch.Size([2, 3, 16, 32])
    """

    def __init__(
        self, crop: list[float] | None = None, margin: float = 0.0, longest: int = 512, square: bool = False
    ) -> None:
        super().__init__()
        self.crop = [0.0, 0.0, 1.0, 1.0] if crop is None else [float(edge) for edge in crop]
        self.margin, self.longest, self.square = float(margin), longest, square
        if len(self.crop) != 4 or not all(0 <= self.crop[i] < self.crop[i + 2] <= 1 for i in (0, 1)):
            raise InputError(f"A crop is [left, top, right, bottom] as fractions from 0 to 1, not {crop}.")
        # In millionths, because torch.export can follow sizes only through whole numbers.
        extras = [margin * (self.crop[i % 2 + 2] - self.crop[i % 2]) * (-1 if i < 2 else 1) for i in range(4)]
        self.edges = [round(1e6 * min(1, max(0, edge + extra))) for edge, extra in zip(self.crop, extras, strict=True)]

    def cut(self, image: Tensor) -> Tensor:
        for axis in (0, 1):
            size = image.shape[3 - axis]
            first = min(size - 1, (self.edges[axis] * size + 500_000) // 1_000_000)
            count = max(1, (self.edges[axis + 2] * size + 500_000) // 1_000_000 - first)
            if exporting():  # it cannot prove that a slice fits
                image = image.index_select(3 - axis, first + torch.arange(count, device=image.device))
            else:
                image = image.narrow(3 - axis, first, count)
        return image

    def change(self, image: Tensor) -> Tensor:
        image = self.cut(image)
        if self.square:
            return resize(image, self.longest, self.longest)
        height, width = image.shape[2], image.shape[3]
        longest = larger(larger(height, width), self.longest)
        return resize(image, larger(1, height * self.longest // longest), larger(1, width * self.longest // longest))


class Mirror(EachImage):
    """Swap left and right.

    Shape:
        A list of images to a list, or `[N, C, H, W]` to the same shape.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.Mirror()(torch.tensor([[[[1, 2, 3]]]]))
        tensor([[[[3, 2, 1]]]])
    """

    def change(self, image: Tensor) -> Tensor:
        return image.flip(-1)


class Resize(nn.Module):
    """Stretch images of any sizes to one size, with antialiasing.

    Args:
        height, width: in pixels.
        crop: what to cut out first, as for `Frame`.

    Shape:
        Images to one `[N, 3, height, width]` tensor of their own dtype.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.Resize(20, 30)(images).shape
        torch.Size([2, 3, 20, 30])
    """

    def __init__(self, height: int, width: int, crop: list[float] | None = None) -> None:
        super().__init__()
        self.height = height
        self.width = width
        self.crop = crop
        self.frame = Frame(crop)

    def forward(self, images: Images) -> Tensor:
        return torch.cat(
            [resize(self.frame.cut(b), self.height, self.width).expand(-1, 3, -1, -1) for b in batches(images)]
        )
