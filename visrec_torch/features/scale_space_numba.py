"""`scale_space`'s building and sampling as fused CPU loops."""

import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.lanes import at, load, store
from visrec_torch._utils.loops import as_array, compile_loop, share_range
from visrec_torch.features.filters_numba import blur, grey, planes_with_slack
from visrec_torch.features.scale_space import Regions, ScaleSpace, added_blurs, lay_out_octaves, own_levels

_float = np.float32


@compile_loop
def _double(planes: np.ndarray, doubled: np.ndarray, first: int, last: int) -> None:
    """Into the corner of `doubled`. Its range is of the rows that it writes."""
    height, width = 2 * planes.shape[1] - 1, planes.shape[2]
    for number in range(first, last):
        image, y = number // height, number % height
        above, below, row = planes[image, y // 2], planes[image, (y + 1) // 2], doubled[image, y]
        for x in range(width - 1):
            here = (above[x] + below[x]) * _float(0.5)
            row[2 * x], row[2 * x + 1] = here, here * _float(0.5) + (above[x + 1] + below[x + 1]) * _float(0.25)
        row[2 * width - 2] = (above[width - 1] + below[width - 1]) * _float(0.5)


def build_scale_space(batch: Tensor, upsample: bool) -> ScaleSpace:
    base, sigmas = grey(batch, 1 / 255), added_blurs(upsample)
    height, width = (2 * side - 1 if upsample else side for side in base.shape[1:])
    octaves, rows, columns = lay_out_octaves(height, width)
    atlas = planes_with_slack(6, len(base), rows, columns)
    for top, left, own_height, own_width in octaves:  # lanes reach this far into the gaps
        atlas[:, :, top : top + own_height, left + own_width : left + own_width + 8] = 0
    if upsample:  # into a level that is written later, since fresh memory costs as much as a blur
        share_range(_double, len(base) * height, width / 4, base, atlas[1])
    blur(atlas[1] if upsample else base, atlas[0], octaves[0], sigmas[0])
    for number, (top, left, height, width) in enumerate(octaves):
        if number > 0:
            y, x, _, _ = octaves[number - 1]
            halved = atlas[3, :, y : y + 2 * height : 2, x : x + 2 * width : 2]
            atlas[0, :, top : top + height, left : left + width] = halved
        for level in range(1, 6):
            blur(atlas[level - 1], atlas[level], octaves[number], sigmas[level])
    return ScaleSpace(torch.from_numpy(atlas), octaves, 0.5 if upsample else 1.0)


@compile_loop
def _sample(
    atlas: np.ndarray,
    places: np.ndarray,
    planes: np.ndarray,
    frames: np.ndarray,
    steps: np.ndarray,
    patches: np.ndarray,
    order: np.ndarray,
    first: int,
    last: int,
) -> None:
    """`frames` `[K, 2, 3]` take the `steps` `[2, samples]` to pixels of the octaves at `places`."""
    pitch, count = atlas.shape[3], steps.shape[1]
    columns, rows = np.empty(count, np.int32), np.empty(count, np.int32)
    across, down, pairs = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(2 * count, np.float32)
    us, vs = steps[0], steps[1]
    for region in order[first:last]:
        top, left, height, width = places[region]
        (xu, xv, centre_x), (yu, yv, centre_y) = frames[region, 0], frames[region, 1]
        last_x, last_y = _float(width - 1), _float(height - 1)
        for k in range(count):
            x = min(max(xu * us[k] + xv * vs[k] + centre_x, _float(0)), last_x)
            column = np.int32(min(x, last_x - _float(1)))
            columns[k], across[k] = column, x - _float(column)
        for k in range(count):
            y = min(max(yu * us[k] + yv * vs[k] + centre_y, _float(0)), last_y)
            row = np.int32(min(y, last_y - _float(1)))
            rows[k], down[k] = row, y - _float(row)
        corner, patch = (planes[region] * atlas.shape[2] + top) * pitch + left, patches[region]
        for k in range(count):
            place = corner + at(rows, k) * pitch + at(columns, k)
            upper = load(atlas, place, 2)
            store(pairs, 2 * k, upper + (load(atlas, place + pitch, 2) - upper) * at(down, k))
        for k in range(count):
            patch[k] = at(pairs, 2 * k) + (at(pairs, 2 * k + 1) - at(pairs, 2 * k)) * across[k]


def sample_patches(space: ScaleSpace, regions: Regions, side: int, spacing: float) -> Tensor:
    atlas, places = as_array(space.atlas), np.array(space.octaves)[regions.octave.numpy()]
    planes = (own_levels(regions) * atlas.shape[1] + regions.image).numpy()
    frames = torch.cat([regions.shape * regions.scale[:, None, None], regions.centre[:, :, None]], 2)
    steps = ((np.indices([side, side])[::-1].reshape(2, -1) - (side - 1) / 2) * spacing).astype(np.float32)
    patches = np.empty((len(planes), side * side), np.float32)
    order = (planes * atlas.shape[2] + places[:, 0] + regions.centre[:, 1].numpy()).argsort()  # neighbours share cache
    # A shape that failed to adapt may hold NaN, which must not become an address.
    arguments = atlas, places, planes, as_array(frames.nan_to_num(0.0, 0.0, 0.0)), steps, patches, order
    share_range(_sample, len(patches), 3 * side * side, *arguments)
    return torch.from_numpy(patches).view(-1, side, side)
