"""Haar wavelet responses (Papageorgiou and Poggio 2000), as a map that every window shares."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import square_root
from visrec_torch.errors import InputError
from visrec_torch.features.images import Images, same_size


def wavelets(blocks: Tensor) -> Tensor:
    """Vertical, horizontal and diagonal responses `[N, 3, H-3, W-3]` of 4 × 4 blocks, in the strongest channel."""
    quarters = blocks[..., 1:] + blocks[..., :-1]
    quarters = quarters[:, :, 1:] + quarters[:, :, :-1]
    apart = quarters[..., 2:] - quarters[..., :-2]
    together = quarters[..., 2:] + quarters[..., :-2]
    responses = [
        apart[:, :, 2:] + apart[:, :, :-2],
        together[:, :, 2:] - together[:, :, :-2],
        apart[:, :, 2:] - apart[:, :, :-2],
    ]
    return torch.stack([response.abs_().amax(1) for response in responses], 1) / 8


class Haar(nn.Module):
    """Haar wavelet responses (Papageorgiou and Poggio 2000), as a `detection.FeatureMap`.

    A cell has the three wavelets of support 4·cell, and four of each of support 2·cell: both step by a quarter of their
    support. A value is the root of a response over the mean response of the cells around it. The paper divides by the
    mean over each window, which no two windows could share.

    Args:
        cell: the stride, an even number of pixels.

    Shape:
        Images of one size to `[N, 15, H / cell − 3, W / cell − 3]`. Cell i is centred on pixel (i + 2)·cell.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.Haar(cell=4)(images).shape
        torch.Size([2, 15, 13, 13])
    """

    def __init__(self, cell: int = 4) -> None:
        super().__init__()
        if cell < 2 or cell % 2:
            raise InputError(f"A Haar cell is an even number of pixels, not {cell}.")
        self.cell, self.radius = cell, 2  # of the square of cells whose mean response is the divisor
        self.stride, self.channels, self.padding = cell, 15, 7 * cell // 2
        self.mirrored_channels: list[int] | None = None  # the fine wavelets lie off the cell's centre

    def forward(self, images: Images) -> Tensor:
        maps: list[Tensor] = []
        for batch in same_size(images):
            rows, columns = [max(0, size // self.cell - 3) for size in batch.shape[2:]]
            if rows * columns == 0:
                maps.append(torch.zeros(batch.shape[0], 15, rows, columns, device=batch.device))
                continue
            blocks = F.avg_pool2d(batch.float(), self.cell // 2).contiguous()
            fine = F.pixel_unshuffle(wavelets(blocks)[:, :, 1 : 2 * rows + 1, 1 : 2 * columns + 1], 2)
            responses = torch.cat([fine, wavelets(F.avg_pool2d(blocks, 2))], 1)
            around = F.avg_pool2d(responses.mean(1, keepdim=True), 2 * self.radius + 1, 1, self.radius, False, False)
            maps.append(square_root(responses.div_(around + 1.0)))  # a grey level of noise is not magnified
        return torch.cat(maps)
