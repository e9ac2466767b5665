"""Measuring detectors on scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection import Components, Detector
from visrec_torch.detection.designs import Methods, usable_boxes
from visrec_torch.detection.mining import Scorer, loaded
from visrec_torch.metrics import AveragePrecision, DetectionRate
from visrec_torch.progress import say

FALSE_RATES = torch.logspace(-5, -1, 41, dtype=torch.float64)


@dataclass
class Measured:
    """Figures, with what a report draws from.

    Attributes:
        rates: each method's or part's detection rate at the `FALSE_RATES`.
        found: the detections in each whole scene.
        objects: each method's score for the own window of each usable object, in order.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    rates: dict[str, Tensor] = field(default_factory=dict)
    objects: dict[str, Tensor] = field(default_factory=dict)
    precision: dict[str, AveragePrecision] = field(default_factory=dict)
    found: list[tuple[Scene, dict[str, Tensor]]] = field(default_factory=list)

    def add_rates(self, methods: Methods, scenes: Sequence[Scene], false_rate: float, occlusion: bool) -> None:
        """`detection_rate/NAME` and `detection_rate_occluded/NAME`, where the scenes have objects and background."""
        background = methods.windows.on_background(scenes)
        if len(background) == 0 or len(usable_boxes(scenes)) == 0:
            return
        self.metrics["background_windows"], negatives = len(background), methods.curves(background)
        for key, covered in [("detection_rate", False), ("detection_rate_occluded", True)][: 1 + occlusion]:
            for name, objects in methods.curves(methods.windows.on_objects(scenes, covered)[0]).items():
                rate, scores = DetectionRate(false_rate), torch.cat([objects, negatives[name]]).cpu()
                rate.update(scores, torch.arange(len(scores)) < len(objects))
                self.metrics[f"{key}/{name}"] = float(rate.compute())
                self.objects.setdefault(name, objects.cpu())
                self.rates[f"{key}/{name}"] = rate.curve(FALSE_RATES)

    def add_boxes(self, detector: Detector, scenes: Sequence[Scene], rule: str) -> None:
        """`ap` and `recall_at_equal_precision`, as means over the classes, and `ap/CLASS`.

        A cut-out counts as found, with the score of the window that fits it.
        """
        self.precision = {name: AveragePrecision(rule) for name in detector.classes}
        for scene, image in loaded(
            [scene for scene in scenes if not scene.crop], detector.thresholds.device, "Detecting"
        ):
            found = {key: value.cpu() for key, value in detector([image])[0].items()}
            self.found.append((scene, found))
            for label, name in enumerate(detector.classes):
                truth = scene.only({name})
                own = {key: value[found["labels"] == label] for key, value in found.items()}
                self.precision[name].update(own, {"boxes": truth.boxes, "difficult": truth.difficult})
        if len(usable_boxes(crops := [scene for scene in scenes if scene.crop])):
            scores, labels = Methods.single("", detector.scorer, detector.classes).windows.on_objects(crops)
            box = torch.tensor([[0.0, 0, 1, 1]])
            for score, label in zip(scores.cpu(), labels.tolist(), strict=True):
                self.precision[detector.classes[label]].update({"boxes": box, "scores": score}, {"boxes": box})
        self.precision = {name: metric for name, metric in self.precision.items() if metric.objects}
        if self.precision:
            each = {f"ap/{name}": float(metric.compute()) for name, metric in self.precision.items()}
            equal = fmean(metric.recall_at_equal_precision() for metric in self.precision.values())
            self.metrics |= {"ap": fmean(each.values()), "recall_at_equal_precision": equal} | each


@dataclass
class DetectionOutcome:
    """Everything that a finished detection experiment has to show, on the CPU."""

    dataset: SceneSet
    protocol: str
    model: Detector
    kept: str
    false_rate: float
    measured: Measured
    tested: Sequence[Scene]
    components: Scorer | None

    @property
    def metrics(self) -> dict[str, float]:
        return self.measured.metrics


def measure_detector(
    detector: Detector,
    methods: Methods,
    kept: str,
    dataset: SceneSet,
    scenes: Sequence[Scene],
    false_rate: float,
    occlusion: bool,
) -> DetectionOutcome:
    measured = Measured()
    measured.add_rates(methods, scenes, false_rate, occlusion)
    measured.metrics |= {
        key.partition("/")[0]: value for key, value in measured.metrics.items() if key.endswith(f"/{kept}")
    }
    whole = [scene for scene in scenes if not scene.crop]
    measured.add_boxes(detector, whole, dataset.rule)
    if not measured.metrics:
        say("There is no test figure: the test images lack objects or background. Add more images.")
    matching = {"voc07": "VOC's rule, at 11 points", "voc": "VOC's rule, at all points", "uiuc": "UIUC's rule"}
    protocol = f"Tested on {len(scenes)} images." + (
        f" AP is by {matching[dataset.rule]}." if measured.precision else ""
    )
    components = next((scorer.cpu() for scorer in methods.scorers.values() if isinstance(scorer, Components)), None)
    return DetectionOutcome(dataset, protocol, detector.cpu(), kept, false_rate, measured, scenes, components)
