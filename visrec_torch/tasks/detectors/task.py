"""What all training from boxes shares: the split, and its checks."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from visrec_torch._utils.progress import say
from visrec_torch.data.fingerprints import Source, Training
from visrec_torch.data.kinds import Data, as_scenes
from visrec_torch.data.scenes import Scene, SceneSet, split_scenes
from visrec_torch.data.video_dataset import VideoDataset
from visrec_torch.detection.base import BaseDetector, frame_scale
from visrec_torch.detection.ground_truth import usable_boxes
from visrec_torch.errors import InputError
from visrec_torch.tasks.base import Task, TaskResult
from visrec_torch.tasks.detectors.evaluation import DetectionResult, evaluate_detector
from visrec_torch.tasks.detectors.mirroring import classes_to_mirror
from visrec_torch.tasks.detectors.video import evaluate_on_video

_LEAST_AP = 0.05  # on the validation images, below which a class has not been learnt


class DetectorTask(Task):
    """Training from boxes. A fifth of the training images validate: they choose mirroring, NMS and thresholds."""

    evaluates: ClassVar[tuple[type, ...]] = (BaseDetector,)

    result: DetectionResult

    def __init__(self, dataset: SceneSet, seed: int) -> None:
        super().__init__()
        self.dataset, self.seed = dataset, seed
        self.seen, self.test = (dataset.train, dataset.test) if dataset.test else split_scenes(dataset.train, seed)
        tested = {key for scene in self.test for key in (scene.digest, scene.group) if key}
        if copies := sum(bool({scene.digest, scene.group} & tested) for scene in self.seen):
            say(f"{copies} training images are left out: they are in the test set too.")
            self.seen = [scene for scene in self.seen if not {scene.digest, scene.group} & tested]
        self.fitting, self.validation = split_scenes(self.seen, seed) if self.seen else ([], [])
        for name in dataset.classes:
            if len(usable_boxes(self.fitting, name)) == 0:
                raise InputError(
                    f"The class {name!r} has too few usable boxes to train on. Leave it out with data.classes."
                )
        if len(usable_boxes(self.validation)) == 0 or all(scene.crop for scene in self.fitting):
            raise InputError(
                f"{dataset.name} is too small: a detector needs objects in five images or more, and some background."
            )
        sides = sorted(max(scene.size) for scene in self.seen if not scene.crop)
        self.trained_side = sides[9 * len(sides) // 10]  # so that a stray panorama does not set it

    @classmethod
    def training_data(cls, dataset: Data) -> SceneSet:
        return as_scenes(dataset)

    @classmethod
    def evaluation_data(cls, dataset: Data) -> tuple[Data, str]:
        if isinstance(dataset, VideoDataset):
            return dataset, "footage_report"
        return as_scenes(dataset), "detection_report"

    @classmethod
    def evaluate(
        cls, model: BaseDetector, dataset: SceneSet | VideoDataset, device: torch.device, protocol: dict[str, float]
    ) -> tuple[TaskResult, list[Source]]:
        if isinstance(dataset, VideoDataset):
            if dataset.labels is None or len(model.classes) > 1:
                raise InputError("Testing on a video takes a detector of one class, and a MOT file as data.labels.")
            return evaluate_on_video(model.to(device), dataset), []
        known = [name for name in dataset.classes if name in model.classes]
        if not known:
            raise InputError(f"{dataset.name} has no box of a class that the model knows: {', '.join(model.classes)}.")
        dataset = dataset.select(known)
        scenes = dataset.test or dataset.train
        tested: list[Source] = [(scene.digest, scene.source) for scene in scenes]
        return cls.evaluate_scenes(model.to(device), dataset, scenes), tested

    @classmethod
    def evaluate_scenes(cls, detector: Any, dataset: SceneSet, scenes: Sequence[Scene]) -> DetectionResult:
        """The figures of any detector. A kind with more of its own overrides this."""
        return evaluate_detector(detector, dataset, scenes)

    def scale_of(self, scene: Scene) -> float:
        """Its objects' size over the size at which the detector sees them."""
        return 1.0 if scene.crop else frame_scale(max(scene.size), self.trained_side)

    def least_height(self, scenes: Sequence[Scene]) -> float:
        """A little under the height of all but the smallest twentieth of the objects."""
        boxes = torch.cat([usable_boxes([scene]) / self.scale_of(scene) for scene in scenes])
        return 0.9 * float((boxes[:, 3] - boxes[:, 1]).quantile(0.05))

    def choose_mirrored(self, mirror: bool | None) -> list[str]:
        """The classes whose mirror images count as objects too. The first round records them."""
        classes = self.dataset.classes
        if self.finished:
            return self.finished[0].get("mirrored", classes)  # version 0.3 mirrored all
        if mirror is not None or self.dataset.mirrored:
            return [] if mirror is False else classes
        mirrored = classes_to_mirror(
            self.fitting, self.validation, self.dataset, self.least_height(self.seen), self.trained_side, self.device
        )
        if one_sided := [name for name in classes if name not in mirrored]:
            say(f"Not mirrored, since that validates worse: {', '.join(one_sided)}.")
        return mirrored

    def report_validation(self, validation: dict[str, float]) -> None:
        """Add the validation's AP to the outcome, and name the classes that were not learnt."""
        aps = {key.removeprefix("ap/"): value for key, value in validation.items() if key.startswith("ap/")}
        self.result.metrics["validation_ap"] = validation["ap"]
        unlearnt = [name for name, value in aps.items() if value < _LEAST_AP]
        advice = "More examples, larger objects or a box on every object may help."
        if unlearnt and len(unlearnt) == len(aps):
            self.failure = f"Nothing was learnt: next to no object is found in the validation images. {advice}"
        elif unlearnt:
            self.warning = (
                f"Not learnt, and hardly ever found in the validation images: {', '.join(unlearnt)}. {advice}"
            )

    def training_record(self) -> Training:
        return Training.of([(scene.digest, scene.source) for scene in self.seen])
