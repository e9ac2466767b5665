"""Gaussian scale spaces, packed so that the keypoints of all images and octaves are handled in one go."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import large_zeros
from visrec_torch.features.filters import blur
from visrec_torch.features.images import grey


class ScaleSpace(NamedTuple):
    """Level l of an octave is blurred by 1.6 · 2^(l/3) of that octave's pixels. Values run from 0 to 1.

    The gaps between the octaves may hold anything.
    """

    atlas: Tensor  # [6 levels, N, rows, columns]: the first octave, and below it the others side by side
    octaves: list[list[int]]  # top, left, height and width in the atlas
    spacing: float  # of the first octave's pixels, in input pixels


class Regions(NamedTuple):
    """K blobs. Lengths are in pixels of their own octave."""

    image: Tensor
    octave: Tensor
    centre: Tensor  # [K, 2]: x and y
    scale: Tensor  # σ
    shape: Tensor  # [K, 2, 2], of determinant 1: it takes a circle to the blob's ellipse


def choose(regions: Regions, rows: Tensor) -> Regions:
    return Regions(
        regions.image[rows], regions.octave[rows], regions.centre[rows], regions.scale[rows], regions.shape[rows]
    )


def lay_out_octaves(height: int, width: int) -> tuple[list[list[int]], int, int]:
    """A `ScaleSpace`'s `octaves`, and the rows and columns of its atlas."""
    octaves, left = [[0, 0, height, width]], 0
    while min(octaves[-1][2], octaves[-1][3]) >= 24:
        octaves.append([height, left, (octaves[-1][2] + 1) // 2, (octaves[-1][3] + 1) // 2])
        left += octaves[-1][3]
    return octaves, height + (height + 1) // 2, max(width, left)


def added_blurs(upsample: bool) -> list[float]:
    """The σ that takes the input to level 0, and then each level to the next."""
    first = math.sqrt(1.6**2 - (1.0 if upsample else 0.25))  # a camera blurs by half a pixel
    return [first] + [1.6 * 2 ** (level / 3) * math.sqrt(2 ** (2 / 3) - 1) for level in range(5)]


@fused_in("scale_space_numba", torch.uint8)
def build_scale_space(batch: Tensor, upsample: bool) -> ScaleSpace:
    """From `[N, C, H, W]`, 0 to 255. `upsample` starts at twice the resolution, which finds the small blobs."""
    base = grey(batch) / 255
    if upsample:
        size = [2 * base.shape[1] - 1, 2 * base.shape[2] - 1]
        base = F.interpolate(base[:, None], size, mode="bilinear", align_corners=True)[:, 0]
    octaves, rows, columns = lay_out_octaves(base.shape[1], base.shape[2])
    atlas, sigmas = large_zeros([6, base.shape[0], rows, columns], base), added_blurs(upsample)
    base = blur(base, sigmas[0], octave_of(atlas, octaves[0])[0])
    for place in octaves:
        levels = octave_of(atlas, place)
        levels[0] = base
        for level in range(1, 6):
            blur(levels[level - 1], sigmas[level], levels[level])
        base = levels[3, :, ::2, ::2]
    return ScaleSpace(atlas, octaves, 0.5 if upsample else 1.0)


def octave_of(atlas: Tensor, place: list[int]) -> Tensor:
    return atlas.narrow(2, place[0], place[2]).narrow(3, place[1], place[3])


def neighbourhoods(space: ScaleSpace, samples: Tensor, radius: int = 1) -> Tensor:
    """Differences of Gaussians `[3, side, side, K]`, within `radius` pixels and one level of some samples.

    A sample is a row of `samples`: octave, image, level, y and x.
    """
    atlas, device = space.atlas, samples.device
    levels, images, rows = atlas.stride(0), atlas.stride(1), atlas.stride(2)
    corners = torch.tensor([place[0] * rows + place[1] for place in space.octaves], device=device)
    centres = (
        corners[samples[:, 0]] + samples[:, 1] * images + samples[:, 2] * levels + samples[:, 3] * rows + samples[:, 4]
    )
    steps = torch.arange(-radius, radius + 1, device=device)
    around = torch.arange(-1, 3, device=device)[:, None, None] * levels + steps[:, None] * rows + steps
    places = around[..., None] + centres
    return atlas.view(-1).index_select(0, places.flatten()).view_as(places).diff(dim=0)


def own_levels(regions: Regions) -> Tensor:
    """The level whose blur is nearest to each region's σ."""
    return (3 * (regions.scale / 1.6).log2()).round().clamp(0, 5).long()


@fused_in("scale_space_numba", torch.float32)
def sample_patches(space: ScaleSpace, regions: Regions, side: int, spacing: float) -> Tensor:
    """`[K, side, side]` from each region's own level, in its shape, with samples `spacing` σ apart."""
    atlas, scale = space.atlas, regions.scale
    places = torch.tensor(space.octaves, device=scale.device)[regions.octave][:, :, None]
    level = own_levels(regions)
    steps = (torch.arange(side, device=scale.device) - (side - 1) / 2) * spacing
    frames = torch.cat([regions.shape * scale[:, None, None], regions.centre[:, :, None]], 2)
    points = frames @ F.pad(torch.cartesian_prod(steps, steps).flip(1), [0, 1], value=1.0).T
    points = points.clamp_(min=0.0).clamp_(max=(places[:, 2:].flip(1) - 1).float())
    # The whole atlas is one tall image, in the coordinates from -1 to 1 that `grid_sample` takes.
    tall = atlas.view(1, 1, -1, atlas.shape[3])
    top = places[:, 0] + ((level * atlas.shape[1] + regions.image) * atlas.shape[2])[:, None]
    units = torch.tensor([[2 / max(1, tall.shape[3] - 1)], [2 / (tall.shape[2] - 1)]], device=scale.device)
    points = points.mul_(units).add_(torch.stack([places[:, 1], top], 1) * units - 1)
    if tall.is_cpu:  # where a batch of one would use one core. cuDNN would copy the atlas for each region
        return F.grid_sample(tall.expand(len(points), -1, -1, -1), points.mT[:, None], align_corners=True).view(
            -1, side, side
        )
    return F.grid_sample(tall, points.mT[None], padding_mode="border", align_corners=True).view(-1, side, side)
