"""Evaluating detectors on scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from visrec_torch._utils.processes import shared
from visrec_torch._utils.progress import say
from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection import BaseDetector, Detector
from visrec_torch.detection.ground_truth import near_objects, usable_boxes, with_images
from visrec_torch.detection.rigid.window_scores import WindowScores
from visrec_torch.detection.rigid.windows import Scorer
from visrec_torch.metrics import AveragePrecision

UNSYNCED: dict[str, Any] = {"sync_on_compute": False}  # every process holds all the results, and none may count twice
DetectorOutput = dict[str, Tensor]  # a detector's answer for one image: boxes, scores and labels
FALSE_RATES = torch.logspace(-5, -1, 41, dtype=torch.float64)


def on_cpu(output: DetectorOutput) -> DetectorOutput:
    return {key: value.cpu() for key, value in output.items()}


def detect_in(detector: BaseDetector, scenes: Sequence[Scene]) -> list[DetectorOutput]:
    """On the CPU, with the scenes shared among the processes."""

    def search(share: list[Scene]) -> list[DetectorOutput]:
        return [
            on_cpu(detector([image])[0]) for _, image in with_images(share, detector.thresholds.device, "Detecting")
        ]

    return shared(search, scenes)


def split_off_crops(detector: BaseDetector, scenes: Sequence[Scene]) -> tuple[list[Scene], list[Scene]]:
    """The scenes to search, and the cut-outs that a detector of rigid windows scores by one window."""
    crops = [scene for scene in scenes if scene.crop and isinstance(detector, Detector)]
    return [scene for scene in scenes if not (scene.crop and crops)], crops


@dataclass
class Evaluation:
    """Figures, with what a report draws from.

    Attributes:
        rates: each method's or part's detection rate at the `FALSE_RATES`.
        detections: the detections in each whole scene.
        objects: each method's score for the own window of each usable object, in order.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    rates: dict[str, Tensor] = field(default_factory=dict)
    objects: dict[str, Tensor] = field(default_factory=dict)
    precision: dict[str, AveragePrecision] = field(default_factory=dict)
    detections: list[tuple[Scene, DetectorOutput]] = field(default_factory=list)

    def add_boxes(self, detector: BaseDetector, scenes: Sequence[Scene], rule: str) -> None:
        """`ap` and `recall_at_equal_precision`, as means over the classes, and `ap/CLASS`.

        In a cut-out only its own object counts: by the window that fits it, or else by the boxes that overlap it.
        """
        searched, crops = split_off_crops(detector, scenes)
        self.add_detections(detector, list(zip(searched, detect_in(detector, searched), strict=True)), rule, crops)

    def add_detections(
        self,
        detector: BaseDetector,
        pairs: Sequence[tuple[Scene, DetectorOutput]],
        rule: str,
        crops: Sequence[Scene] = (),
    ) -> None:
        """As `add_boxes`, for scenes that have been searched already."""
        self.precision = {name: AveragePrecision(rule, **UNSYNCED) for name in detector.classes}
        for scene, output in pairs:
            if scene.crop:
                output = {key: value[near_objects(output["boxes"], scene).any(1)] for key, value in output.items()}
            self.detections.append((scene, output))
            for label, name in enumerate(detector.classes):
                truth = scene.only({name})
                of_class = {key: value[output["labels"] == label] for key, value in output.items()}
                self.precision[name].update(of_class, {"boxes": truth.boxes, "difficult": truth.difficult})
        if isinstance(detector, Detector) and len(usable_boxes(crops)):
            scores, labels = WindowScores.of(detector.scorer, detector.classes).on_objects(crops)
            box = torch.tensor([[0.0, 0, 1, 1]])
            for score, label in zip(scores.cpu(), labels.tolist(), strict=True):
                self.precision[detector.classes[label]].update({"boxes": box, "scores": score}, {"boxes": box})
        self.precision = {name: metric for name, metric in self.precision.items() if metric.objects}
        if self.precision:
            class_aps = {f"ap/{name}": float(metric.compute()) for name, metric in self.precision.items()}
            equal = fmean(metric.recall_at_equal_precision() for metric in self.precision.values())
            self.metrics |= {"ap": fmean(class_aps.values()), "recall_at_equal_precision": equal} | class_aps

    def set_thresholds(self, detector: BaseDetector) -> None:
        for name, metric in self.precision.items():
            detector.thresholds[detector.classes.index(name)] = max(detector.floor, metric.best_threshold() or 0.0)


@dataclass
class DetectionResult:
    """Everything that a finished detection experiment has to show, on the CPU."""

    dataset: SceneSet
    protocol: str
    model: BaseDetector
    evaluation: Evaluation
    tested: Sequence[Scene]
    # Of rigid detectors: the method that the model uses, its false positives per window, and any components.
    kept: str = "model"
    false_rate: float = 1e-4
    components: Scorer | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return self.evaluation.metrics


def evaluate_detector(
    detector: BaseDetector, dataset: SceneSet, scenes: Sequence[Scene], evaluation: Evaluation | None = None
) -> DetectionResult:
    """The result on these test scenes, which are searched unless their `evaluation` is given."""
    if evaluation is None:
        evaluation = Evaluation()
        evaluation.add_boxes(detector, scenes, dataset.rule)
    if not evaluation.metrics:
        say("There is no test figure: the test images lack objects or background. Add more images.")
    protocol = f"Tested on {len(scenes)} images."
    if evaluation.precision:
        rules = {"voc07": "VOC's rule, at 11 points", "voc": "VOC's rule, at all points", "uiuc": "UIUC's rule"}
        protocol += f" AP is by {rules[dataset.rule]}."
    return DetectionResult(dataset, protocol, detector.cpu(), evaluation, scenes)
