"""Seeded, generated stand-ins for real data, on which every experiment runs offline.

`seed` fixes what the classes are. Another `draw` gives new examples of the same classes.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.scenes import Marked, Scene, SceneSet
from visrec_torch.data.video_dataset import VideoDataset
from visrec_torch.errors import InputError

Random = np.random.Generator


def paint(ellipses: np.ndarray, background: np.ndarray, size: tuple[int, int], noise: float, rng: Random) -> Tensor:
    """Images of ellipses `[N, E, 8]`, back to front: x, y, two radii, angle and RGB. The frame spans ±1."""
    shapes = torch.from_numpy(ellipses).float()
    ys = torch.linspace(-1, 1, size[0])[:, None]
    xs = torch.linspace(-1, 1, size[1])
    images = []
    for batch, colour in zip(shapes.split(16), torch.from_numpy(background).float().split(16), strict=True):
        canvas = colour[..., None, None].repeat(1, 1, *size)
        for shape in batch[..., None, None].unbind(1):
            x, y, wide, high, angle = shape[:, :5].unbind(1)
            along = (xs - x) * angle.cos() / wide + (ys - y) * angle.sin() / wide
            across = (ys - y) * angle.cos() / high - (xs - x) * angle.sin() / high
            cover = ((1 - along.hypot(across)) * wide.minimum(high) * size[1] / 2 + 0.5).clamp(0, 1)
            canvas.lerp_(shape[:, 5:], cover[:, None])
        grain = torch.from_numpy(rng.standard_normal((len(batch), 1, *size), np.float32))
        images.append((255 * canvas + noise * grain).clamp(0, 255).byte())
    return torch.cat(images)


def _faces(classes: Random, rng: Random) -> Dataset:
    people, photos = 200, 2
    male = np.arange(people) % 2
    traits = np.repeat(rng.normal(size=(6, people)) + np.outer([1, 1, -1, -1, 0.7, 0], 1.3 * male - 0.65), photos, 1)
    jaw, brow, lips, eyes, nose, tone = traits
    one = np.ones(people * photos)
    skin = np.outer(0.72 + 0.07 * tone, [1, 0.8, 0.68]).T
    # The shadow on the chin matters by its size and not its sign, which only a non-linear classifier sees.
    chin = 1 + rng.choice([-1, 1], len(one)) * (0.04 + 0.1 * np.repeat(male, photos) * rng.random(len(one)))
    parts = [(0, -0.05, 0.92, 0.98, 0, *skin), (0, 0.45, 0.66 + 0.07 * jaw, 0.5, 0, *skin * chin)]
    for side in (-1, 1):
        parts.append((0.4 * side, -0.42, 0.24, 0.045 * np.exp(0.3 * brow), 0.12 * side, *skin * 0.35))
        parts.append((0.38 * side, -0.24, 0.17, 0.065 * np.exp(0.2 * eyes), 0, 0.92, 0.92, 0.9))
        parts.append((0.38 * side, -0.24, 0.08, 0.06, 0, 0.15, 0.12, 0.1))
    parts.append((0, 0.14, 0.15 * np.exp(0.2 * nose), 0.09, 0, *skin * 0.75))
    parts.append((0, 0.5, 0.3, 0.06 * np.exp(0.3 * lips), 0, *skin * [[0.9], [0.5], [0.55]]))
    ellipses = np.array([[value * one for value in part] for part in parts]).transpose(2, 0, 1)
    ellipses[..., :2] += rng.normal(0, 0.03, (len(one), 1, 2))
    images = paint(ellipses, rng.random((len(one), 3)) * 0.5, (84, 56), 12, rng)
    targets = [("female", "male")[label] for label in np.repeat(male, photos)]
    return Dataset("faces", images, targets, [str(number // photos) for number in range(len(one))])


def _random_ellipses(rng: Random, shape: tuple[int, ...], spread: float, radii: tuple[float, float]) -> np.ndarray:
    low = [-spread, -spread, radii[0], radii[0], 0, 0.05, 0.05, 0.05]
    return rng.uniform(low, [spread, spread, radii[1], radii[1], math.pi, 1, 1, 1], (*shape, 8))


def _turntable(classes: Random, rng: Random) -> Dataset:
    objects, views = 12, 72
    # Objects come in near twins, as packets of one brand do.
    parts = np.repeat(_random_ellipses(classes, (objects // 2, 7), 0.45, (0.15, 0.45)), 2, 0)
    parts[..., 5:] += classes.normal(0, 0.05, (objects, 7, 3))
    turn = np.radians(5 * np.arange(views))[None, :, None] + 2 * parts[:, None, :, 4]
    ellipses = np.repeat(parts[:, None], views, 1)
    ellipses[..., 0] *= np.cos(turn)
    ellipses[..., 2] *= 0.65 + 0.35 * np.sin(turn)
    images = paint(ellipses.reshape(-1, 7, 8), np.full((objects * views, 3), 0.1), (128, 128), 2, rng)
    targets = [str(1 + number // views) for number in range(len(images))]
    return Dataset("turntable", images, targets, test=torch.arange(len(images)) % 2 == 1)


def _objects(classes: Random, rng: Random) -> Dataset:
    names = ["blotched", "dotted", "scaled", "striped"]
    instances = 8
    views = 3
    count = 20
    total = len(names) * instances * views
    parts = np.repeat(_random_ellipses(classes, (len(names), count), 0.5, (0.9, 1.1)), instances, 0)
    parts[..., 2:4] *= np.repeat([[0.16, 0.11], [0.06, 0.06], [0.14, 0.06], [0.24, 0.035]], instances, 0)[:, None]
    parts[..., 2:4] *= np.exp(rng.normal(0, 0.22, (len(parts), 1, 2)))
    parts += rng.normal(size=parts.shape) * [0.08, 0.08, 0, 0, 0.4, 0.2, 0.2, 0.2]
    parts = np.repeat(parts, views, 0)
    turn = rng.normal(0, 0.25, (total, 1))
    zoom = np.exp(rng.normal(0, 0.12, (total, 1)))
    places = (parts[..., 0] + 1j * parts[..., 1]) * zoom * np.exp(1j * turn)
    parts[..., 0], parts[..., 1], parts[..., 4] = places.real, places.imag, parts[..., 4] + turn
    parts[..., 2:4] *= zoom[..., None]
    clutter = _random_ellipses(rng, (total, 12), 1.0, (0.04, 0.25))
    images = paint(np.concatenate([clutter, parts], 1), rng.uniform(0.3, 0.7, (total, 3)), (112, 112), 4, rng)
    targets = [names[number // (instances * views)] for number in range(total)]
    return Dataset("objects", images, targets, [str(number // views) for number in range(total)])


def _vectors(classes: Random, rng: Random) -> Dataset:
    centres, scales = classes.normal(size=(12, 6)), classes.uniform(1, 50, 6)
    clusters = np.arange(600) % len(centres)
    rows = (centres[clusters] + rng.normal(0, 0.55, (len(clusters), 6))) * scales
    return Dataset("vectors", torch.from_numpy(rows).float(), [str(cluster % 3) for cluster in clusters])


def _figure(rng: Random, x: float, y: float, size: float) -> list[list[float]]:
    """A walker, `size` from the centre to the top of the head."""
    shirt = rng.random(3)
    trousers = rng.random(3)
    skin = rng.uniform(0.4, 1) * np.array([1, 0.8, 0.7])
    limbs = [(0, -0.84, 0.12, 0.16, 0, *skin), (0, -0.3, 0.22, 0.42, 0, *shirt)]
    for side in (-1, 1):
        stride, swing = rng.uniform(0, 0.3, 2)
        limbs.append((side * (0.08 + stride / 2), 0.48, 0.1, 0.53, -side * stride, *trousers))
        limbs.append((side * (0.24 + swing / 3), -0.28, 0.06, 0.36, -side * swing, *shirt * 0.8))
    return [[x + size * u, y + size * v, size * wide, size * high, *rest] for u, v, wide, high, *rest in limbs]


def _scenes(classes: Random, rng: Random) -> SceneSet:
    count, side = 60, 176
    sizes = rng.uniform(0.5, 0.8, count)
    centres = rng.uniform(-1, 1, (count, 2)) * (1 - np.outer(sizes, [0.42, 1]))
    figures = np.array([_figure(rng, x, y, size) for (x, y), size in zip(centres, sizes, strict=True)])
    figures[::4, :, 0] += 9  # a quarter of the scenes are empty
    clutter = _random_ellipses(rng, (count, 70), 1.0, (0.03, 0.3))
    clutter[..., 2] /= 2
    ellipses = np.concatenate([clutter[:, 28:], figures, clutter[:, :28]], 1)
    images = paint(ellipses, rng.uniform(0.3, 0.7, (count, 3)), (side, side), 8, rng)
    boxes = (np.tile(centres, 2) + np.outer(sizes, [-0.42, -1, 0.42, 1]) + 1) * side / 2
    scenes = [Scene.of(images[i], [("person", boxes[i].tolist(), False)] if i % 4 else []) for i in range(count)]
    return SceneSet("scenes", scenes[:40], scenes[40:])


def _footage(classes: Random, rng: Random) -> VideoDataset:
    """Walkers who cross a cluttered square, and look larger lower down."""
    count, side, walkers = 60, 192, 3
    clutter = _random_ellipses(classes, (40,), 1.0, (0.02, 0.2))
    clutter[:, 2] /= 2
    frames, labels = [], dict[int, list[Marked]]()
    for number in range(count):
        heights = rng.uniform(-0.6, 0.55, walkers)
        places = zip(
            np.linspace(-0.6, 0.6, walkers) + rng.uniform(-0.25, 0.25, walkers),
            heights,
            0.33 + 0.08 * heights,
            strict=True,
        )
        boxes, figures = [], []
        for x, y, size in places:
            figures += _figure(rng, x, y, size)
            boxes.append((np.array([x, y, x, y]) + size * np.array([-0.38, -1, 0.38, 1]) + 1) * side / 2)
        frames.append(np.concatenate([clutter, figures]))
        labels[number + 1] = [("", box.tolist(), False) for box in boxes]
    images = paint(np.stack(frames), np.full((count, 3), 0.55), (side, side), 3, rng)
    return VideoDataset("footage", images, range(1, 41), range(41, count + 1), labels)


_KINDS: dict[str, Callable[[Random, Random], Dataset | SceneSet | VideoDataset]] = {
    "scenes": _scenes,
    "footage": _footage,
    "faces": _faces,
    "turntable": _turntable,
    "objects": _objects,
    "vectors": _vectors,
}


def make_sample(kind: str, seed: int = 0, draw: int = 0, root: str | None = None) -> Dataset | SceneSet | VideoDataset:
    if root is not None:
        raise InputError("data.root needs the kind of data too, such as data=folder.")
    if kind not in _KINDS:
        raise InputError(f"There is no sample of {kind!r}. Choose from {', '.join(_KINDS)}.")
    sample = _KINDS[kind](np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, draw]))
    return replace(sample, name=f"synthetic {kind}", synthetic=True)
