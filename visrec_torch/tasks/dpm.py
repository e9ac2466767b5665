"""Training and evaluating deformable part models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection import PartDetector
from visrec_torch.detection.dpm.config import DPMConfig
from visrec_torch.detection.dpm.context import fit_context
from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid, step_at
from visrec_torch.detection.dpm.pyramid_cache import PyramidCache
from visrec_torch.detection.dpm.training import LatentSVM
from visrec_torch.detection.dpm.viewpoints import stretch, stretch_boxes, stretched_size
from visrec_torch.detection.ground_truth import usable_boxes
from visrec_torch.storage.description import describe, fingerprint
from visrec_torch.tasks.detectors.evaluation import DetectionResult, Evaluation, evaluate_detector
from visrec_torch.tasks.detectors.task import DetectorTask
from visrec_torch.tasks.detectors.validation import carry_thresholds, choose_suppression, unseen_scores


class DPMTask(DetectorTask):
    """The rounds, in order:

    1. roots, from the windows that fit the boxes best;
    2. `root_rounds` of latent roots;
    3. `part_rounds` with parts, the last of which validates;
    4. one on all images, those of the validation too;
    5. the test.
    """

    name, config_class, evaluates = "parts", DPMConfig, (PartDetector,)

    def __init__(self, config: DPMConfig, dataset: SceneSet, seed: int) -> None:
        super().__init__(dataset, seed)
        self.config = config
        self.validating_round = config.root_rounds + config.part_rounds
        self.round_count, self.scenes = self.validating_round + 3, self.fitting + self.validation
        budget = config.megabytes * 2**20 / len(dataset.classes)
        self.svms = [LatentSVM(config, usable_boxes(self.fitting, name), budget) for name in dataset.classes]
        describe(self._detector(), {})  # so that bad heights, or a feature that cannot be saved, fail at once

    @classmethod
    def evaluate_scenes(cls, detector: Any, dataset: SceneSet, scenes: Sequence[Scene]) -> DetectionResult:
        return (evaluate_viewpoints if detector.viewpoints else evaluate_detector)(detector, dataset, scenes)

    def _detector(self) -> PartDetector:
        config, models = self.config, [svm.model() for svm in self.svms]
        detector = PartDetector(
            self.dataset.classes,
            models,
            thresholds=models[0].bias.new_zeros(len(models)),
            min_height=config.min_height,
            max_height=config.max_height,
            levels=config.levels,
            features=config.features,
        )
        detector.set_frame(self.trained_side)
        return detector

    def on_train_start(self) -> None:
        self.mirrored = self.choose_mirrored(self.config.mirror)
        for svm, name in zip(self.svms, self.dataset.classes, strict=True):
            svm.mirror = name in self.mirrored
            svm.restore(svm.state(), self.device)
        first_step = min(step_at(svm.zoom, self.config.levels) for svm in self.svms)
        features: list[nn.Module] = [self.config.features] if isinstance(self.config.features, nn.Module) else []
        key = fingerprint(features) if self.config.cache else None
        self.pyramids = PyramidCache(self._detector().to(self.device), first_step, key)

    def _passes(self, name: str, number: int, generator: torch.Generator) -> list[list[int]]:
        """The rows of `self.scenes` that a round searches, for each of its passes."""
        is_last = number > self.validating_round
        scene_count = len(self.scenes) if is_last else len(self.fitting)
        order = torch.randperm(scene_count, generator=generator, device="cpu").tolist()
        with_objects = [row for row in order if name in self.scenes[row].names]
        without = [row for row in order if name not in self.scenes[row].names and not self.scenes[row].crop]
        few = max(8, min(len(order), self.config.images) // 5)
        if is_last:  # new objects move the weights most, so training ends on what has not changed
            unseen = [row for row in without if row >= len(self.fitting)]
            return [with_objects, unseen + (without + with_objects)[:few]]
        if number < self.validating_round:
            with_objects, without = with_objects[: self.config.images], without[:few]
        chosen = {*with_objects, *without}
        return [[row for row in order if row in chosen]]

    def _read(self, name: str, row: int) -> tuple[Scene, FeaturePyramid]:
        return self.scenes[row].only({name}), self.pyramids[self.scenes[row]]

    def _train(self, number: int) -> None:
        for svm, name in zip(self.svms, self.dataset.classes, strict=True):
            generator = torch.Generator().manual_seed(1000 * self.seed + number)
            if number == self.config.root_rounds + 1:
                svm.place_parts()
            for pass_number, rows in enumerate(self._passes(name, number, generator)):
                svm.train(rows, partial(self._read, name), generator, fit_regression=pass_number == 0)

    def _validate(self) -> dict[str, Any]:
        """Choose the NMS, the context weights and the thresholds."""
        detector, rule = self._detector(), self.dataset.rule
        outputs = [output for _, output in choose_suppression(detector, self.validation, rule).detections]
        table = {key: torch.cat([output[key] for output in outputs]) for key in ("scores", "labels")}
        table["images"] = torch.repeat_interleave(torch.tensor([len(output["scores"]) for output in outputs]))
        presences = detector.presence({key: value.to(self.device) for key, value in table.items()}, len(outputs)).cpu()
        context = fit_context(detector.classes, self.validation, outputs, presences, rule)
        for output, gains in zip(outputs, presences @ context.T, strict=True):
            output["scores"] = output["scores"] + gains[output["labels"]]  # which keeps the order within each class
        validation = Evaluation()
        validation.add_detections(detector, list(zip(self.validation, outputs, strict=True)), rule)
        validation.set_thresholds(detector)
        detector.context = context.to(self.device)
        return {
            "thresholds": detector.thresholds,
            "context": context,
            "suppression": (detector.overlap_measure, detector.overlap),
            "unseen_scores": unseen_scores(detector, self.validation),
            "validation": validation.metrics,
            "metrics": {"validation_ap": validation.metrics["ap"]},
        }

    def run_round(self, number: int) -> dict[str, Any]:
        if number < self.round_count - 1:
            self._train(number)
            return self._validate() if number == self.validating_round else {"mirrored": self.mirrored}
        detector, chosen = self._detector(), self.finished[self.validating_round]
        detector.thresholds = chosen["thresholds"].to(self.device)
        detector.context = chosen["context"].to(self.device)
        if "suppression" in chosen:  # which a checkpoint of version 0.3 lacks
            detector.overlap_measure, detector.overlap = chosen["suppression"]
            scores = unseen_scores(detector, self.validation)
            detector.thresholds = carry_thresholds(detector.thresholds, chosen["unseen_scores"], scores)
        detector.viewpoints = self.config.viewpoints
        self.result = self.evaluate_scenes(detector, self.dataset, self.test)
        self.report_validation(chosen.get("validation") or {"ap": chosen["metrics"]["validation_ap"]})
        return {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["svms"] = [svm.state() for svm in self.svms]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        for svm, state in zip(self.svms, checkpoint["svms"], strict=True):
            svm.restore(state, self.device)


@dataclass
class TiltedScene(Scene):
    """A scene as if seen from 60° away: stretched twofold along `angle`."""

    angle: float = 0.0

    @classmethod
    def random(cls, scene: Scene, generator: torch.Generator) -> "TiltedScene":
        angle = 180 * float(torch.rand((), generator=generator))
        before = torch.tensor(scene.size)
        after = torch.tensor(stretched_size(*scene.size, 2.0, angle))
        boxes = stretch_boxes(scene.boxes, 2.0, angle, before, after)
        return cls(
            scene.source, boxes, scene.names, scene.difficult, scene.crop, pixel_range=scene.pixel_range, angle=angle
        )

    def load(self) -> Tensor:
        return stretch(super().load()[None], 2.0, self.angle)[0]


def evaluate_viewpoints(detector: PartDetector, dataset: SceneSet, scenes: Sequence[Scene]) -> DetectionResult:
    """With views and without, on the scenes and on tilted copies. The detector keeps its views."""
    generator, metrics = torch.Generator().manual_seed(0), dict[str, float]()
    tilted = [TiltedScene.random(scene, generator) for scene in scenes]
    for key, views, images in (
        ("ap_plain", False, scenes),
        ("ap_plain/tilted", False, tilted),
        ("ap/tilted", True, tilted),
    ):
        detector.viewpoints, evaluation = views, Evaluation()
        evaluation.add_boxes(detector, images, dataset.rule)
        metrics |= {key: evaluation.metrics["ap"]} if evaluation.metrics else {}
    result = evaluate_detector(detector, dataset, scenes)
    result.metrics.update(metrics)
    return result
