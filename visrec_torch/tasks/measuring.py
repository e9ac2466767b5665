"""Measuring detectors on scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection import BoxFinder, Components, Detector, PartDetector
from visrec_torch.detection.designs import Methods, usable_boxes
from visrec_torch.detection.objects import Scorer, loaded, near_objects
from visrec_torch.detection.parts.views import stretch, stretch_boxes, stretched_size
from visrec_torch.metrics import AveragePrecision, DetectionRate
from visrec_torch.processes import each_share, shared
from visrec_torch.progress import say

UNSYNCED: dict[str, Any] = {"sync_on_compute": False}  # every process holds all the results, and none may count twice
Found = dict[str, Tensor]
FALSE_RATES = torch.logspace(-5, -1, 41, dtype=torch.float64)


def on_cpu(found: Found) -> Found:
    return {key: value.cpu() for key, value in found.items()}


def detect_in(detector: BoxFinder, scenes: Sequence[Scene]) -> list[Found]:
    """On the CPU, with the scenes shared among the processes."""

    def search(own: list[Scene]) -> list[Found]:
        return [on_cpu(detector([image])[0]) for _, image in loaded(own, detector.thresholds.device, "Detecting")]

    return shared(search, scenes)


def searched_and_cut_out(detector: BoxFinder, scenes: Sequence[Scene]) -> tuple[list[Scene], list[Scene]]:
    """The scenes to search, and the cut-outs that a detector of rigid windows scores by one window."""
    crops = [scene for scene in scenes if scene.crop and isinstance(detector, Detector)]
    return [scene for scene in scenes if not (scene.crop and crops)], crops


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
    found: list[tuple[Scene, Found]] = field(default_factory=list)

    def add_rates(self, methods: Methods, scenes: Sequence[Scene], false_rate: float, occlusion: bool) -> None:
        """`detection_rate/NAME` and `detection_rate_occluded/NAME`, where the scenes have objects and background."""
        shares = each_share(methods.windows.on_background, [scene for scene in scenes if not scene.crop])
        background = torch.cat(shares)
        if len(background) == 0 or len(usable_boxes(scenes)) == 0:
            return
        self.metrics["background_windows"], negatives = len(background), methods.curves(background)
        for key, covered in [("detection_rate", False), ("detection_rate_occluded", True)][: 1 + occlusion]:
            for name, objects in methods.curves(methods.windows.on_objects(scenes, covered)[0]).items():
                rate, scores = DetectionRate(false_rate, **UNSYNCED), torch.cat([objects, negatives[name]]).cpu()
                rate.update(scores, torch.arange(len(scores)) < len(objects))
                self.metrics[f"{key}/{name}"] = float(rate.compute())
                self.objects.setdefault(name, objects.cpu())
                self.rates[f"{key}/{name}"] = rate.curve(FALSE_RATES)

    def add_boxes(self, detector: BoxFinder, scenes: Sequence[Scene], rule: str) -> None:
        """`ap` and `recall_at_equal_precision`, as means over the classes, and `ap/CLASS`.

        In a cut-out only its own object counts: by the window that fits it, or else by the boxes that overlap it.
        """
        searched, crops = searched_and_cut_out(detector, scenes)
        self.add_found(detector, list(zip(searched, detect_in(detector, searched), strict=True)), rule, crops)

    def add_found(
        self, detector: BoxFinder, pairs: Sequence[tuple[Scene, Found]], rule: str, crops: Sequence[Scene] = ()
    ) -> None:
        """As `add_boxes`, for scenes that have been searched already."""
        self.precision = {name: AveragePrecision(rule, **UNSYNCED) for name in detector.classes}
        for scene, found in pairs:
            if scene.crop:
                found = {key: value[near_objects(found["boxes"], scene).any(1)] for key, value in found.items()}
            self.found.append((scene, found))
            for label, name in enumerate(detector.classes):
                truth = scene.only({name})
                own = {key: value[found["labels"] == label] for key, value in found.items()}
                self.precision[name].update(own, {"boxes": truth.boxes, "difficult": truth.difficult})
        if isinstance(detector, Detector) and len(usable_boxes(crops)):
            scores, labels = Methods.single("", detector.scorer, detector.classes).windows.on_objects(crops)
            box = torch.tensor([[0.0, 0, 1, 1]])
            for score, label in zip(scores.cpu(), labels.tolist(), strict=True):
                self.precision[detector.classes[label]].update({"boxes": box, "scores": score}, {"boxes": box})
        self.precision = {name: metric for name, metric in self.precision.items() if metric.objects}
        if self.precision:
            each = {f"ap/{name}": float(metric.compute()) for name, metric in self.precision.items()}
            equal = fmean(metric.recall_at_equal_precision() for metric in self.precision.values())
            self.metrics |= {"ap": fmean(each.values()), "recall_at_equal_precision": equal} | each

    def set_thresholds(self, detector: BoxFinder) -> None:
        for name, metric in self.precision.items():
            detector.thresholds[detector.classes.index(name)] = max(detector.floor, metric.best_threshold() or 0.0)


@dataclass
class DetectionOutcome:
    """Everything that a finished detection experiment has to show, on the CPU."""

    dataset: SceneSet
    protocol: str
    model: BoxFinder
    kept: str
    false_rate: float
    measured: Measured
    tested: Sequence[Scene]
    components: Scorer | None

    @property
    def metrics(self) -> dict[str, float]:
        return self.measured.metrics


def measure_detector(
    detector: BoxFinder,
    dataset: SceneSet,
    scenes: Sequence[Scene],
    methods: Methods | None = None,
    kept: str = "model",
    false_rate: float = 1e-4,
    occlusion: bool = False,
) -> DetectionOutcome:
    """A detector of rigid windows is measured by its windows too, or by those of `methods`."""
    measured = Measured()
    if isinstance(detector, Detector):
        methods = methods or Methods.single(kept, detector.scorer, detector.classes)
        measured.add_rates(methods, scenes, false_rate, occlusion)
    measured.metrics |= {
        key.partition("/")[0]: value for key, value in measured.metrics.items() if key.endswith(f"/{kept}")
    }
    measured.add_boxes(detector, [scene for scene in scenes if not (scene.crop and methods)], dataset.rule)
    if not measured.metrics:
        say("There is no test figure: the test images lack objects or background. Add more images.")
    matching = {"voc07": "VOC's rule, at 11 points", "voc": "VOC's rule, at all points", "uiuc": "UIUC's rule"}
    protocol = f"Tested on {len(scenes)} images." + (
        f" AP is by {matching[dataset.rule]}." if measured.precision else ""
    )
    scorers = methods.scorers.values() if methods else ()
    components = next((scorer.cpu() for scorer in scorers if isinstance(scorer, Components)), None)
    return DetectionOutcome(dataset, protocol, detector.cpu(), kept, false_rate, measured, scenes, components)


@dataclass
class TiltedScene(Scene):
    """A scene as if seen from 60° away: stretched twofold along `angle`."""

    angle: float = 0.0

    @classmethod
    def random(cls, scene: Scene, generator: torch.Generator) -> "TiltedScene":
        angle = 180 * float(torch.rand((), generator=generator))
        before, after = torch.tensor(scene.size), torch.tensor(stretched_size(*scene.size, 2.0, angle))
        boxes = stretch_boxes(scene.boxes, 2.0, angle, before, after)
        return cls(
            scene.source, boxes, scene.names, scene.difficult, scene.crop, pixel_range=scene.pixel_range, angle=angle
        )

    def load(self) -> Tensor:
        return stretch(super().load()[None], 2.0, self.angle)[0]


def measure_viewpoints(detector: PartDetector, dataset: SceneSet, scenes: Sequence[Scene]) -> DetectionOutcome:
    """With views and without, on the scenes and on tilted copies. The detector keeps its views."""
    generator, metrics = torch.Generator().manual_seed(0), dict[str, float]()
    tilted = [TiltedScene.random(scene, generator) for scene in scenes]
    for key, views, images in (
        ("ap_plain", False, scenes),
        ("ap_plain/tilted", False, tilted),
        ("ap/tilted", True, tilted),
    ):
        detector.viewpoints, measured = views, Measured()
        measured.add_boxes(detector, images, dataset.rule)
        metrics |= {key: measured.metrics["ap"]} if measured.metrics else {}
    outcome = measure_detector(detector, dataset, scenes)
    outcome.metrics.update(metrics)
    return outcome
