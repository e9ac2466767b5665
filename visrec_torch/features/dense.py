"""SIFT descriptors on a regular grid."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import square_root
from visrec_torch.errors import InputError
from visrec_torch.features.filters import blur, differences, eight_directions, separable
from visrec_torch.features.images import Images, batches, grey

LARGEST_SHARE = 0.2  # of a descriptor's length, that Lowe lets one entry have


def normalise_sift(histograms: Tensor, root: bool, floor: float, largest_share: float = LARGEST_SHARE) -> Tensor:
    """Unit length, with no entry dominating. RootSIFT is the square root of the shares. May overwrite its input.

    A histogram that is shorter than `floor` is mostly noise, and fades toward zero.
    """
    length = torch.linalg.vector_norm(histograms, 2, -1, True)
    clipped = histograms.clamp_(max=largest_share * length)
    strength = (length / floor).clamp(max=1.0)
    if root:
        return square_root(clipped.mul_(strength.square() / clipped.sum(-1, keepdim=True).clamp(min=1e-20)))
    return clipped.mul_(strength / torch.linalg.vector_norm(clipped, 2, -1, True).clamp(min=1e-20))


@fused_in("sift_numba", torch.uint8)
def describe_grid(
    batch: Tensor, taps: Tensor, window: Tensor, sigma: float, cell: int, step: int, root: bool, floor: float
) -> Tensor:
    """`DenseSIFT.grid`. `taps` pool a cell along an axis, and `window` weighs a descriptor's 128 values."""
    dx, dy = differences(F.pad(blur(grey(batch), sigma), [1, 1, 1, 1], "replicate"))
    lattice = math.gcd(step, cell)
    cells = separable(eight_directions(dx, dy).flatten(0, 1), taps, lattice, cell // 2)
    cells = cells.unflatten(2, [-1, 8]).permute(2, 0, 1, 3).contiguous()
    apart, stride = cell // lattice, step // lattice
    windows = cells.unfold(1, 3 * apart + 1, stride).unfold(2, 3 * apart + 1, stride)[..., ::apart, ::apart]
    return normalise_sift(windows.permute(0, 1, 2, 4, 5, 3).flatten(3) * window, root, floor)


class DenseSIFT(nn.Module):
    """Upright SIFT descriptors on a regular grid.

    Every cell of the grid is pooled once and shared by the descriptors that overlap it, as in VLFeat.

    Args:
        step: pixels between neighbours.
        size: a descriptor's side in pixels, rounded to four whole cells. A smaller image has no descriptor.
        root: give RootSIFT.

    Shape:
        Images of any sizes to a dict for each: `descriptors` `[K, 128]`, and `keypoints` `[K, 4]` of x and y in input
        pixels, the scale σ and a zero angle.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.DenseSIFT(step=8, size=16)(images)[0]["descriptors"].shape
        torch.Size([49, 128])
    """

    window: Tensor
    taps: Tensor

    def __init__(self, step: int = 4, size: int = 16, root: bool = False) -> None:
        super().__init__()
        if not (step >= 1 and step == int(step) and size >= 4):
            raise InputError(f"Dense SIFT needs a whole step from 1 and a size from 4, not {step} and {size}.")
        self.step = int(step)
        self.size = size
        self.root = root
        self.cell = round(size / 4)
        self.lattice = math.gcd(self.step, self.cell)
        self.sigma = math.sqrt(max(0.1, (self.cell / 4) ** 2 - 0.25))
        offsets = torch.arange(-(self.cell // 2), self.cell + self.cell // 2, device="cpu") - (self.cell - 1) / 2
        self.register_buffer("taps", (1 - offsets.abs() / self.cell) / self.cell, persistent=False)
        falloff = (-(torch.arange(4, device="cpu") - 1.5).square() / 8).exp()
        self.register_buffer("window", (falloff[:, None] * falloff).flatten().repeat_interleave(8), persistent=False)

    def grid(self, batch: Tensor) -> Tensor:
        """`[N, C, H, W]` to `[N, rows, columns, 128]`."""
        if min(batch.shape[2], batch.shape[3]) < 4 * self.cell:
            return self.window.new_zeros(batch.shape[0], 0, 0, 128)
        return describe_grid(batch, self.taps, self.window, self.sigma, self.cell, self.step, self.root, 4.0)

    def forward(self, images: Images) -> list[dict[str, Tensor]]:
        described: list[dict[str, Tensor]] = []
        for batch in batches(images, 150_000):
            grid = self.grid(batch)
            ys, xs = [
                torch.arange(size, device=grid.device) * self.step + 2 * self.cell - 0.5 for size in grid.shape[1:3]
            ]
            places = torch.cartesian_prod(ys, xs).flip(1)
            keypoints = F.pad(F.pad(places, [0, 1], value=self.cell / 3), [0, 1])
            for descriptors in grid.flatten(1, 2).unbind():
                described.append({"keypoints": keypoints.clone(), "descriptors": descriptors})
        return described
