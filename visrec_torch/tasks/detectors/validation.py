"""What the validation images choose for a trained detector: its NMS and its thresholds."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from visrec_torch._utils.processes import shared
from visrec_torch._utils.progress import track
from visrec_torch.data.scenes import Scene
from visrec_torch.data.video_dataset import spread_over
from visrec_torch.detection import BaseDetector
from visrec_torch.detection.ground_truth import with_images
from visrec_torch.metrics import AveragePrecision
from visrec_torch.tasks.detectors.evaluation import UNSYNCED, DetectorOutput, Evaluation, on_cpu, split_off_crops

_BY_UNION = [("union", 0.3), ("union", 0.5)]  # the usual two; they keep an object in front of a larger one
_CLEAR_GAIN = 0.01  # of AP, for which a detector's own suppression is given up
_PROBED_SCENES = 40  # which give hundreds of scores near a threshold, in a few seconds
_EQUAL_TRUST = 30  # validation objects, with which a class's own threshold counts as much as the common one


def choose_suppression(
    detector: BaseDetector,
    scenes: Sequence[Scene],
    rule: str,
    candidates_in: Callable[[Scene], DetectorOutput] | None = None,
) -> Evaluation:
    """Give the detector the suppression that validates best, and return its figures. Scenes are searched once.

    `candidates_in` gives what `detector.candidates` would, by a quicker way than from the scene's pixels.
    """
    searched, crops = split_off_crops(detector, scenes)
    device = detector.thresholds.device
    options = [(detector.overlap_measure, detector.overlap), *_BY_UNION]

    def under_each_option(candidates: DetectorOutput) -> list[DetectorOutput]:
        answers = []
        for detector.overlap_measure, detector.overlap in options:
            answers.append(on_cpu(detector.select(candidates, 1)))
        return answers

    def search(share: list[Scene]) -> list[list[DetectorOutput]]:
        if candidates_in is not None:
            return [under_each_option(candidates_in(scene)) for scene in track(share, "Validating", len(share))]
        images = with_images(share, device, "Validating")
        return [under_each_option(detector.candidates([image[None]])) for _, image in images]

    trials = [Evaluation() for _ in options]
    for trial, answers in zip(trials, zip(*shared(search, searched), strict=True), strict=False):
        trial.add_detections(detector, list(zip(searched, answers, strict=True)), rule, crops)
    if not searched:
        trials = trials[:1]
        trials[0].add_detections(detector, [], rule, crops)
    aps = [trial.metrics["ap"] - (_CLEAR_GAIN if number else 0) for number, trial in enumerate(trials)]
    best = aps.index(max(aps))
    detector.overlap_measure, detector.overlap = options[best]
    return trials[best]


def unseen_scores(detector: BaseDetector, scenes: Sequence[Scene]) -> list[Tensor]:
    """Each class's scores, best first, in some of these scenes turned on their side, on which no model trains."""

    def search(share: list[Scene]) -> list[DetectorOutput]:
        images = with_images(share, detector.thresholds.device, "Thresholds")
        return [on_cpu(detector([image.rot90(1, [1, 2])])[0]) for _, image in images]

    answers = shared(search, spread_over([scene for scene in scenes if not scene.crop], _PROBED_SCENES))
    answers.append(on_cpu(detector.no_candidates()))
    scores, labels = (torch.cat([answer[key] for answer in answers]) for key in ("scores", "labels"))
    return [scores[labels == label].sort(descending=True).values for label in range(len(detector.classes))]


def carry_thresholds(thresholds: Tensor, before: Sequence[Tensor], after: Sequence[Tensor]) -> Tensor:
    """Thresholds for a model that has since trained on the validation images, from its `unseen_scores` then and now.

    Further training shifts the scores, and no labelled image is left to choose on. So each threshold moves as the
    scores near it did, which keeps the rate of false alarms that validation chose.
    """
    carried = thresholds.clone()
    for label, (old, new) in enumerate(zip(before, after, strict=True)):
        rank = int((old > float(thresholds[label])).sum())
        near = slice(rank // 2, min(len(old), len(new), max(20, 2 * rank)))  # enough for a steady mean
        if near.stop > near.start:
            carried[label] += float((new[near] - old[near]).mean())
    return carried


def shrunk_thresholds(detector: BaseDetector, validation: Evaluation) -> Tensor:
    """For scores that mean the same in every class: each class's best threshold, drawn towards that of all together.

    A class's own is mostly chance where it has few objects to validate on, and unknown where it has none.
    """
    together = AveragePrecision(**UNSYNCED)
    for metric in validation.precision.values():
        together.merge_state(metric)
    common = together.best_threshold() or 0.0
    thresholds = torch.full_like(detector.thresholds, common)
    for name, metric in validation.precision.items():
        trust = int(metric.objects) / (int(metric.objects) + _EQUAL_TRUST)
        thresholds[detector.classes.index(name)] += trust * ((metric.best_threshold() or common) - common)
    return thresholds.clamp(min=detector.floor)
