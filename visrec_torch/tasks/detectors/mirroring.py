"""Whether a class's mirror image is the same class, as a car's is and a left arrow's is not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.data.video_dataset import spread_over
from visrec_torch.detection import Detector
from visrec_torch.detection.base import frame_scale
from visrec_torch.detection.ground_truth import with_images
from visrec_torch.detection.rigid.config import HOGConfig
from visrec_torch.detection.rigid.training import WindowCache
from visrec_torch.tasks.detectors.evaluation import Evaluation

_PROBE = HOGConfig(C=0.01, positive_weight=2, megabytes=128, texture=False, shapes=1, step=1.26)
_SCENES = 40  # with objects, and as many without, that the probe mines and that it is judged on
_TRAINING_SCENES = 400  # that give its objects


@dataclass
class MirroredScene(Scene):
    """A scene whose pixels and boxes are both mirrored."""

    @classmethod
    def like(cls, scene: Scene) -> "MirroredScene":
        boxes = scene.mirrored().boxes
        return cls(scene.source, boxes, scene.names, scene.difficult, scene.crop, pixel_range=scene.pixel_range)

    def load(self) -> Tensor:
        return super().load().flip(2)


def _sample(scenes: Sequence[Scene], classes: Sequence[str], count: int) -> list[Scene]:
    """About `count` scenes with objects, shared evenly among the classes, and as many without."""
    rows = set(spread_over([row for row, scene in enumerate(scenes) if not scene.names], count))
    for name in classes:
        with_objects = [row for row, scene in enumerate(scenes) if name in scene.names]
        rows.update(spread_over(with_objects, max(8, count // len(classes))))
    return [scenes[row] for row in sorted(rows)]


@torch.no_grad()
def classes_to_mirror(
    fitting: Sequence[Scene],
    validation: Sequence[Scene],
    dataset: SceneSet,
    least_height: float,
    trained_side: int,
    device: torch.device,
) -> list[str]:
    """Two quick HOG detectors decide: one with mirrored examples, and one without.

    Mirroring claims that a mirrored photo holds the same objects, so the first is judged on mirrored photos. If a
    class has a look-alike that faces the other way, that fails. It is kept unless it does clearly worse.
    """
    classes = dataset.classes
    (bank,) = _PROBE.banks(fitting, classes)
    cache = WindowCache(bank, classes, int(_PROBE.megabytes * 2**20), _PROBE.C, _PROBE.positive_weight)
    cache.to(device)
    height = max(least_height, float(cache.object_sizes[:, 1].min()) / 1.5)  # small objects take long, and tell no more
    detector = Detector(classes, bank, bank.boxes.new_zeros(len(classes)), height, step=_PROBE.step)
    detector.set_frame(trained_side)

    with_objects = [scene for scene in _sample(fitting, classes, _TRAINING_SCENES) if scene.names]
    cache.add_objects(with_images(with_objects, device, "Objects"), ())
    searched = _sample([scene for scene in fitting if not scene.crop], classes, _SCENES)
    for seed, scenes in enumerate([spread_over(searched, 8), searched]):  # random negatives, and then hard ones
        cache.mine(scenes, lambda scene: height * frame_scale(max(scene.size), trained_side), seed)
        cache.fit()
    held_out = _sample(validation, classes, _SCENES)
    plain = Evaluation()
    mirrored = Evaluation()
    plain.add_boxes(detector, held_out, dataset.rule)
    cache.add_objects(with_images(list(map(MirroredScene.like, with_objects)), device, "Objects"), ())
    cache.fit()
    mirrored.add_boxes(detector, list(map(MirroredScene.like, held_out)), dataset.rule)

    def is_harmed(name: str) -> bool:
        # AP from n objects is uncertain by about 0.5 / √n. A look-alike costs up to 0.5.
        chance = max(0.15, 0.6 / math.sqrt(int(plain.precision[name].objects)))
        return plain.metrics[f"ap/{name}"] - mirrored.metrics[f"ap/{name}"] > chance

    return [name for name in classes if not (name in plain.precision and is_harmed(name))]
