"""How alike grey thumbnails are, whatever their brightness, and however they were flipped, turned or reframed."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_SKETCH_SIDE = 12  # coarse enough that a shift by a twentieth of the image changes little
_EXACT_UP_TO = 4096  # images that are all compared with each other. Beyond it, time must not grow with their square
_LEAF, _TREES = 512, 10  # of a random projection forest: images in a leaf, and tries for two to share one


def _symmetries(images: Tensor) -> Tensor:
    """`[N, S, S]` to `[N, 8, S, S]`: every flip and quarter turn."""
    flips = [images, images.flip(2), images.flip(1), images.flip(1, 2)]
    return torch.stack([*flips, *(flip.mT for flip in flips)], 1)


def _blurring(side: int, out: int, sigma: float) -> Tensor:
    """The matrix `[out, side]` that blurs by `sigma` input pixels and resamples, along one axis."""
    centres = (torch.arange(out) + 0.5) * side / out - 0.5
    return (-((centres[:, None] - torch.arange(side)) / sigma).square() / 2).softmax(1)


def _band(thumbnails: Tensor, out: int, fine: float, coarse: float) -> Tensor:
    """A difference of Gaussians, `[N, out, out]`. It drops the slow shading that unrelated photos share."""
    images, side = thumbnails.float(), thumbnails.shape[1]
    sharp, soft = _blurring(side, out, fine), _blurring(side, out, coarse)
    return sharp @ images @ sharp.T - soft @ images @ soft.T


def _unit(rows: Tensor) -> Tensor:
    """Of zero mean and unit length. A flat image, with under a grey level in all, stays near zero."""
    return F.normalize(rows - rows.mean(1, keepdim=True), dim=1, eps=1.0)


def sketch(thumbnails: Tensor) -> Tensor:
    """`[N, 12, 12]`, whose inner products are correlations."""
    parts = [_unit(_band(part, _SKETCH_SIDE, 1.5, 8).flatten(1)) for part in thumbnails.split(4096)]
    return torch.cat(parts).view(-1, _SKETCH_SIDE, _SKETCH_SIDE)


def _nearest_within(sketches: Tensor, count: int) -> tuple[Tensor, Tensor]:
    scores, flat = [], sketches.flatten(1)
    for part in sketches.split(128):
        scores.append((_symmetries(part).flatten(2) @ flat.T).amax(1))
    return torch.cat(scores).fill_diagonal_(-1).topk(count)


def _leaves(keys: Tensor, rows: Tensor, generator: torch.Generator) -> list[Tensor]:
    """A random projection tree: cut along the line through two of the points, into leaves that are nearly full."""
    if len(rows) <= _LEAF:
        return [rows]
    first, second = keys[rows[torch.randperm(len(rows), generator=generator)[:2]]]
    count = math.ceil(len(rows) / _LEAF)
    halves = rows[(keys[rows] @ (first - second)).argsort(stable=True)].tensor_split(
        [len(rows) * (count // 2) // count]
    )
    return [leaf for half in halves for leaf in _leaves(keys, half, generator)]


def nearest(sketches: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each one's best correlations with others and those others' rows, both `[N, count]`. `count` is below N."""
    if len(sketches) <= _EXACT_UP_TO:
        return _nearest_within(sketches, count)
    # Flips change only the signs of cosine coefficients, and a turn transposes them, so these keys ignore both.
    cosines = (torch.arange(6)[:, None] * (torch.arange(_SKETCH_SIDE) + 0.5) * torch.pi / _SKETCH_SIDE).cos()
    sizes = (cosines @ sketches @ cosines.T).abs()
    keys = F.normalize((sizes + sizes.mT).flatten(1))
    generator = torch.Generator().manual_seed(0)
    scores = torch.zeros(len(sketches), _TREES, count)
    others = torch.zeros_like(scores, dtype=torch.int64)
    for tree in range(_TREES):
        for rows in _leaves(keys, torch.arange(len(keys)), generator):
            scores[rows, tree], places = _nearest_within(sketches[rows], count)
            others[rows, tree] = rows[places]
    others, order = others.flatten(1).sort()
    scores = scores.flatten(1).gather(1, order)
    scores[:, 1:][others[:, 1:] == others[:, :-1]] = -1  # found by two trees
    scores, places = scores.topk(count)
    return scores, others.gather(1, places)


def _grid(side: int) -> Tensor:
    """Rows of x, y and 1 for each pixel, as `grid_sample` counts them."""
    places = (2 * torch.arange(side) + 1) / side - 1
    return F.pad(torch.cartesian_prod(places, places).flip(1), (0, 1), value=1.0)


def _warped(images: Tensor, warps: Tensor, points: Tensor) -> Tensor:
    places = (points @ warps.mT)[:, None]
    return F.grid_sample(images[:, None], places, padding_mode="border", align_corners=False)[:, 0, 0]


def _inner(side: int) -> Tensor:
    """The pixels that are compared. A reframed copy lacks those near the edge."""
    return (_grid(side)[:, :2].abs().amax(1) < 0.8).nonzero()[:, 0]


def _align(fixed: Tensor, moving: Tensor, warps: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Improve affine warps `[P, 2, 3]` by inverse compositional Lucas-Kanade. Also gives the correlations."""
    side = fixed.shape[1]
    inner = _inner(side)
    points, values = _grid(side)[inner], fixed.flatten(1)[:, inner]
    target = _unit(values)
    length = (values - values.mean(1, keepdim=True)).norm(dim=1).clamp(min=1)
    slopes = (
        torch.stack(torch.gradient(fixed, dim=(2, 1)), 1).flatten(2)[..., inner] * (side / 2 / length)[:, None, None]
    )
    jacobian = (slopes[:, :, None] * points.T).flatten(1, 2)
    inverse = (jacobian @ jacobian.mT + 0.05 * torch.eye(6)).inverse()
    seen = _unit(_warped(moving, warps, points))
    best = (seen * target).sum(1)
    for _ in range(steps):
        change = (inverse @ (jacobian @ (seen - target)[..., None])).view(-1, 2, 3)
        warps = warps - warps[..., :2] @ change  # composed with the change's inverse, to first order
        seen = _unit(_warped(moving, warps, points))
        best = best.maximum((seen * target).sum(1))
    return warps, best


def aligned_distances(thumbnails: Tensor, sketches: Tensor, pairs: Tensor) -> Tensor:
    """√(1 − correlation) of the detail of each of the `pairs` `[P, 2]`, once the second is laid over the first."""
    distances = [torch.zeros(0)]
    for first, second in (part.T for part in pairs.split(256) if len(part)):
        scores = (_symmetries(sketches[second]) * sketches[first, None]).sum((2, 3))
        scores[:, 0] += 0.1  # a shifted copy may by chance look a little more like a flipped one
        turn = scores.argmax(1)
        fixed = thumbnails[first]
        moving = _symmetries(thumbnails[second])[torch.arange(len(turn)), turn]
        warps = torch.eye(2, 3).expand(len(turn), 2, 3)
        warps, _ = _align(_band(fixed, 10, 2.5, 12), _band(moving, 10, 2.5, 12), warps, 4)
        warps, _ = _align(_band(fixed, 16, 1.5, 6), _band(moving, 16, 1.5, 6), warps, 6)
        _, correlations = _align(_band(fixed, 32, 0.7, 2), _band(moving, 32, 0.7, 2), warps, 2)
        distances.append((1 - correlations).clamp(min=0).sqrt())
    return torch.cat(distances)
