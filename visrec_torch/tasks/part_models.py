"""The stages that train part models."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection import PartDetector, PartModel
from visrec_torch.detection.designs import usable_boxes
from visrec_torch.detection.parts.latent import LatentSVM, PartDesign
from visrec_torch.detection.parts.maps import CellMaps, step_at
from visrec_torch.metrics.detection import match
from visrec_torch.tasks.measuring import Found, Measured, measure_detector, measure_viewpoints
from visrec_torch.tasks.scenes import SceneTask
from visrec_torch.tasks.stored_maps import StoredMaps
from visrec_torch.tasks.validation import carry_thresholds, choose_suppression, unseen_scores


class PartTask(SceneTask):
    """Roots from the windows that fit best; latent roots; parts; validation; a round on all images; and the test."""

    def __init__(self, design: PartDesign, dataset: SceneSet, seed: int) -> None:
        super().__init__(dataset, seed)
        self.design, self.round_count = design, design.root_rounds + design.part_rounds + 3
        self.scenes = self.fitting + self.validation
        budget = design.megabytes * 2**20 / len(dataset.classes)
        self.svms = [LatentSVM(design, usable_boxes(self.fitting, name), budget) for name in dataset.classes]
        self._detector([svm.model() for svm in self.svms])  # so that bad heights fail at once

    def _detector(self, models: Sequence[PartModel]) -> PartDetector:
        design, thresholds = self.design, models[0].bias.new_zeros(len(models))
        detector = PartDetector(
            self.dataset.classes, models, thresholds, None, design.min_height, design.max_height, design.levels
        )
        detector.set_frame(self.trained_side)
        return detector

    def on_train_start(self) -> None:
        first = min(step_at(svm.zoom, self.design.levels) for svm in self.svms)
        self.maps = StoredMaps(first, self.design.levels, self.device, self.design.cache)
        self.mirrored = self.choose_mirrored(self.design.mirror)
        for svm, name in zip(self.svms, self.dataset.classes, strict=True):
            svm.mirror = name in self.mirrored
            svm.restore(svm.state(), self.device)

    def _passes(self, name: str, late: int, generator: torch.Generator) -> list[list[int]]:
        """Rows of `self.scenes` to search. `late` is 0 in the round that validates, and 1 in the one after."""
        most, fitting = self.design.images, len(self.fitting)
        order = torch.randperm(len(self.scenes) if late > 0 else fitting, generator=generator, device="cpu").tolist()
        marked = [row for row in order if name in self.scenes[row].names]
        empty = [row for row in order if name not in self.scenes[row].names and not self.scenes[row].crop]
        few = max(8, min(len(order), most) // 5)
        if late > 0:  # new objects move the weights most, so training ends on what has not changed
            return [marked, [row for row in empty if row >= fitting] + (empty + marked)[:few]]
        chosen = set(order if late == 0 else marked[:most] + empty[:few])
        return [
            [row for row in order if row in chosen and (name in self.scenes[row].names or not self.scenes[row].crop)]
        ]

    def _read(self, name: str, row: int) -> tuple[Scene, CellMaps]:
        return self.scenes[row].only({name}), self.maps[self.scenes[row]]

    def _train(self, number: int) -> None:
        late = number - self.design.root_rounds - self.design.part_rounds
        for svm, name in zip(self.svms, self.dataset.classes, strict=True):
            generator = torch.Generator().manual_seed(1000 * self.seed + number)
            if number == self.design.root_rounds + 1:
                svm.place_parts()
            for turn, rows in enumerate(self._passes(name, late, generator)):
                svm.train(rows, partial(self._read, name), generator, turn == 0)

    def _validate(self) -> dict[str, Any]:
        detector, validated = self._detector([svm.model() for svm in self.svms]), Measured()
        rule = self.dataset.rule
        found = [boxes for _, boxes in choose_suppression(detector, self.validation, rule).found]
        table = {key: torch.cat([own[key] for own in found]) for key in ("scores", "labels")}
        table["images"] = torch.repeat_interleave(torch.tensor([len(own["scores"]) for own in found]))
        presences = detector.presence({key: value.to(self.device) for key, value in table.items()}, len(found)).cpu()
        context = fit_context(detector.classes, self.validation, found, presences, rule)
        for own, gains in zip(found, presences @ context.T, strict=True):
            own["scores"] = own["scores"] + gains[own["labels"]]  # which keeps the order within each class
        validated.add_found(detector, list(zip(self.validation, found, strict=True)), rule)
        validated.set_thresholds(detector)
        detector.context = context.to(self.device)
        return {
            "thresholds": detector.thresholds,
            "context": context,
            "suppression": (detector.overlap_measure, detector.overlap),
            "unseen_scores": unseen_scores(detector, self.validation),
            "validation": validated.metrics,
            "metrics": {"validation_ap": validated.metrics["ap"]},
        }

    def run_round(self, number: int) -> dict[str, Any]:
        if number < self.round_count - 1:
            self._train(number)
            return self._validate() if number == self.round_count - 3 else {"mirrored": self.mirrored}
        detector, validated = self._detector([svm.model() for svm in self.svms]), self.finished[-2]
        detector.thresholds, detector.context = (validated[key].to(self.device) for key in ("thresholds", "context"))
        if "suppression" in validated:  # which a checkpoint of version 0.3 lacks
            detector.overlap_measure, detector.overlap = validated["suppression"]
            scores = unseen_scores(detector, self.validation)
            detector.thresholds = carry_thresholds(detector.thresholds, validated["unseen_scores"], scores)
        measure = measure_viewpoints if self.design.viewpoints else measure_detector
        self.outcome = measure(detector, self.dataset, self.test)
        self.report_validation(validated.get("validation") or {"ap": validated["metrics"]["validation_ap"]})
        return {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["svms"] = [svm.state() for svm in self.svms]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        for svm, state in zip(self.svms, checkpoint["svms"], strict=True):
            svm.restore(state, self.device)


def fit_context(
    classes: Sequence[str], scenes: Sequence[Scene], found: Sequence[Found], presences: Tensor, rule: str
) -> Tensor:
    """What the other classes' presence says of a detection beyond its own score, by logistic regression."""
    from sklearn.linear_model import LogisticRegression

    context = torch.zeros(len(classes), len(classes))
    whole = [own for own in zip(scenes, found, presences, strict=True) if not own[0].crop]
    for label, name in enumerate(classes if whole and len(classes) > 1 else ()):
        rows, others = [], torch.arange(len(classes)) != label
        for scene, boxes, presence in whole:
            own, truth = boxes["labels"] == label, scene.only({name})
            hits = match(boxes["boxes"][own], truth.boxes, truth.difficult, rule)[0]
            rows.append(
                torch.column_stack([hits, 4 * boxes["scores"][own], presence[others].expand(len(hits), -1)])[hits >= 0]
            )
        table = torch.cat(rows)
        if min(table[:, 0].sum(), (1 - table[:, 0]).sum()) >= 10:
            weights = torch.tensor(LogisticRegression(alpha=1 / 0.3).fit(table[:, 1:], table[:, 0]).coef_[0]).float()
            context[label, others] = weights[1:] / (4 * weights[0].clamp(min=0.5))
    return context
