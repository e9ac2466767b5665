"""Detectors of interest points: each maps a scale space to regions and their strengths."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.fusing import fused_in
from visrec_torch._utils.tensors import tile_rows
from visrec_torch.features.filters import blur, differences
from visrec_torch.features.scale_space import Regions, ScaleSpace, choose, neighbourhoods, octave_of, sample_patches

FIRST_SHARE = 0.8  # of the least response, that a sample needs before its fit raises it, as in VLFeat
FAR_OFFSET = 0.6  # samples from a fit's extreme, from which it is made again at the next sample


def _turning_points(maps: Tensor, number: int, floor: float, subtract: bool) -> Tensor:
    """Where three maps pass ±`floor` and their four neighbours, clear of the border, as `neighbourhoods` takes them.

    `maps` is `[3, N, H, W]` or, with `subtract`, the four levels whose differences they are.
    """
    samples = [torch.zeros(0, 4, dtype=torch.int64, device=maps.device)]
    rows = max(16, tile_rows(maps, 16 * maps.shape[1] * maps.shape[3]))
    for top in range(3, maps.shape[2] - 5 if maps.shape[3] > 8 else 0, rows):
        strip = maps[:, :, top : min(top + rows + 2, maps.shape[2] - 3), 3:-3]
        strip = strip.diff(dim=0) if subtract else strip
        inner = strip[..., 1:-1, 1:-1]
        left = strip[..., 1:-1, :-2]
        right = strip[..., 1:-1, 2:]
        up, down = strip[..., :-2, 1:-1], strip[..., 2:, 1:-1]
        low = left.minimum(right).clamp_(max=up).clamp_(max=down).clamp_(max=-floor)
        high = left.maximum(right).clamp_(min=up).clamp_(min=down).clamp_(min=floor)
        samples.append(inner.clamp(low, high).sub_(inner).to(torch.bool).nonzero())
        samples[-1][:, 2] += top
    level, image, y, x = torch.cat(samples).unbind(1)
    return torch.stack([torch.full_like(x, number), image, level + 1, y + 1, x + 4], 1)


def _fit_quadratic(cube: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For neighbourhoods `[3, 3, 3, K]`: the offset `[K, 3]` to the extreme, its value, and det/trace² in space."""
    centre = cube[1, 1, 1]
    lines = torch.stack([cube[:, 1, 1], cube[1, :, 1], cube[1, 1]])
    planes = torch.stack([cube[1], cube[:, 1], cube[:, :, 1]])
    slope = ((lines[:, 2] - lines[:, 0]) / 2).T
    ss, yy, xx = (lines[:, 2] + lines[:, 0] - 2 * centre).unbind()
    yx, sx, sy = ((planes[:, 2, 2] + planes[:, 0, 0] - planes[:, 0, 2] - planes[:, 2, 0]) / 4).unbind()
    hessian = torch.stack([ss, sy, sx, sy, yy, yx, sx, yx, xx], 1).view(-1, 3, 3)
    adjugate = torch.linalg.cross(hessian.roll(-1, 1), hessian.roll(-2, 1))
    offset = -(adjugate * slope[:, None]).sum(2) / (adjugate[:, 0] * hessian[:, 0]).sum(1, keepdim=True)
    offset = offset.nan_to_num(9.0).clamp(-9.0, 9.0)
    return offset, centre + (slope * offset).sum(1) / 2, (xx * yy - yx * yx) / (xx + yy).square()


@fused_in("blobs_numba", torch.float32)
def refined_extrema(
    space: ScaleSpace, floor: float, edge: float, first_share: float = FIRST_SHARE, far: float = FAR_OFFSET
) -> tuple[Tensor, Tensor, Tensor]:
    """The strong, round extremes, in any order: the nearest samples `[K, 5]`, the offsets from them, and the values."""
    candidates = torch.jit.annotate(list[Tensor], [])
    for number, place in enumerate(space.octaves):
        candidates.append(_turning_points(octave_of(space.atlas, place)[1:5], number, first_share * floor, True))
    samples = torch.cat(candidates)
    for reach in [0, 1]:  # most fail against the two nearest levels, which are cheap to fetch
        cube = neighbourhoods(space, samples, reach).flatten(0, 2)
        centre = cube[cube.shape[0] // 2]
        samples = samples[(cube * centre.sign()).amax(0) <= centre.abs()]
    limits = F.pad(torch.tensor(space.octaves, device=samples.device)[samples[:, 0], 2:] - 2, [1, 0], value=3.0)
    offset, value, roundness = _fit_quadratic(neighbourhoods(space, samples))
    for _ in range(2):  # where the extreme lies nearer to another sample, fit again from there
        samples[:, 2:] = (samples[:, 2:] + (offset / far).trunc().sign().long()).clamp(min=1).minimum(limits)
        offset, value, roundness = _fit_quadratic(neighbourhoods(space, samples))
    good = (offset.abs().amax(1) < 1) & (value.abs() >= floor) & (roundness > edge / (edge + 1) ** 2)
    rows = good.nonzero()[:, 0]
    return samples[rows], offset[rows], value[rows]


def _round_regions(samples: Tensor, places: Tensor) -> Regions:
    circles = torch.eye(2, device=places.device).expand(places.shape[0], 2, 2)
    return Regions(samples[:, 1], samples[:, 0], places[:, 1:].flip(1), 1.6 * (places[:, 0] / 3).exp2(), circles)


class DifferenceOfGaussians(nn.Module):
    """Lowe's (2004) keypoint detector: the extremes of the difference of Gaussians over space and scale.

    Args:
        contrast: the least response, in OpenCV's units. Lower finds more.
        edge: the largest ratio of the two curvatures, beyond which a blob counts as an edge.

    Shape:
        It is a `detector` for `LocalFeatures`, from a scale space to K regions and their strengths `[K]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> image = torch.zeros(3, 65, 65, dtype=torch.uint8)
        >>> image[:, 28:37, 28:37] = 255
        >>> sift = features.SIFT(features.DifferenceOfGaussians(contrast=0.1))
        >>> sift([image])[0]["keypoints"][0, :2].round()
        tensor([32., 32.])
    """

    def __init__(self, contrast: float = 0.04, edge: float = 10.0) -> None:
        super().__init__()
        self.contrast, self.edge = float(contrast), float(edge)

    def forward(self, space: ScaleSpace) -> tuple[Regions, Tensor]:
        floor = max(1e-5, self.contrast / 3)
        samples, offset, value = refined_extrema(space, floor, self.edge)
        # Two candidates may have moved to one sample, and twins would defeat the ratio test.
        octave, image, level, y, x = samples.unbind(1)
        keys, order = ((((image * 32 + octave) * 4 + level) * 131072 + y) * 131072 + x).sort()
        rows = order[keys != F.pad(keys, [1, 0], value=-1.0)[:-1]]
        return _round_regions(samples[rows], (samples[:, 2:] + offset)[rows]), value[rows].abs()


class HarrisAffine(nn.Module):
    """Mikolajczyk and Schmid's (2004) keypoint detector: corners at a peak of the Laplacian, with fitted ellipses.

    Args:
        contrast: the least fourth root of the scale-normalised Harris measure. Lower finds more.
        adaptations: rounds of fitting the ellipse. 0 gives Harris-Laplace.

    Shape:
        It is a `detector` for `LocalFeatures`, from a scale space to K regions and their strengths `[K]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> image = torch.zeros(3, 65, 65, dtype=torch.uint8)
        >>> image[:, 28:37, 28:37] = 255
        >>> features.SIFT(features.HarrisAffine())([image])[0]["keypoints"][0, :2].round()
        tensor([32., 32.])
    """

    def __init__(self, contrast: float = 0.005, adaptations: int = 5) -> None:
        super().__init__()
        self.contrast, self.adaptations = float(contrast), adaptations

    def _cornerness(self, levels: Tensor) -> Tensor:
        measures: list[Tensor] = []
        for level in range(1, 4):
            sigma = 1.6 * 2 ** (level / 3)
            dx, dy = differences(F.pad(levels[level - 1], [1, 1, 1, 1], "replicate") * (0.8 * sigma / 2))
            xx, xy, yy = blur(torch.cat([dx * dx, dx * dy, dy * dy]), sigma).contiguous().chunk(3)
            measures.append((xx * yy - xy * xy - 0.05 * (xx + yy).square()).clamp_(min=0.0))  # Harris's usual k
        return torch.stack(measures)

    def forward(self, space: ScaleSpace) -> tuple[Regions, Tensor]:
        candidates: list[Tensor] = []
        blocks: list[Tensor] = []
        steps = torch.arange(-1, 2, device=space.atlas.device)
        for number, place in enumerate(space.octaves):
            measure = self._cornerness(octave_of(space.atlas, place))
            candidates.append(_turning_points(measure, number, max(1e-4, self.contrast) ** 4, False))
            _, image, level, y, x = candidates[-1].unbind(1)
            blocks.append(measure[level - 1, image, y + steps[:, None, None], x + steps[:, None]])
        samples, block = torch.cat(candidates), torch.cat(blocks, 2)
        laplacian = neighbourhoods(space, samples, 0)[:, 0, 0].abs()
        good = (laplacian[1] >= laplacian.amax(0)) & (block[1, 1] >= block.amax([0, 1]))
        lines = torch.stack([laplacian, block[:, 1], block[1]], 2)
        offset = ((lines[0] - lines[2]) / (2 * (lines[0] + lines[2] - 2 * lines[1]))).nan_to_num(0.0, 0.0, 0.0)
        regions = _round_regions(samples[good], (samples[:, 2:] + offset)[good])
        for _ in range(self.adaptations):
            regions = _adapt(space, regions)
        stable = regions.shape.square().sum([1, 2]) < 6 + 1 / 6  # axes within a ratio of 6
        return choose(regions, stable), block[1, 1][good][stable] ** 0.25


def _adapt(space: ScaleSpace, regions: Regions) -> Regions:
    """Stretch each region by the inverse square root of the gradients' second moments within it."""
    dx, dy = differences(sample_patches(space, regions, 15, 0.7))
    falloff = (torch.arange(-6, 7, device=dx.device).square() / -18).exp()
    xx, xy, yy = (torch.stack([dx * dx, dx * dy, dy * dy]) * (falloff[:, None] * falloff)).sum([2, 3]).unbind()
    ridge = 1e-3 * (xx + yy) + 1e-15
    root = ((xx + ridge) * (yy + ridge) - xy * xy).sqrt()
    stretch = torch.stack([yy + ridge + root, -xy, -xy, xx + ridge + root], 1)
    stretch = stretch / (root * (xx + yy + 2 * ridge + 2 * root)).sqrt()[:, None]
    return Regions(regions.image, regions.octave, regions.centre, regions.scale, regions.shape @ stretch.view(-1, 2, 2))
