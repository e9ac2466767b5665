"""The rounds that train a detector of rigid windows."""

from collections.abc import Sequence
from typing import Any

from visrec_torch.data.scenes import Scene, SceneSet, split_scenes
from visrec_torch.detection import Detector
from visrec_torch.detection.designs import Design, usable_boxes
from visrec_torch.detection.examples import Examples
from visrec_torch.detection.objects import Scorer, loaded
from visrec_torch.tasks.measuring import Measured, measure_detector
from visrec_torch.tasks.scenes import SceneTask
from visrec_torch.tasks.validation import carry_thresholds, choose_suppression, unseen_scores


class DetectionTask(SceneTask):
    """A round on random negatives, then rounds of mining, and a last one that validates and tests.

    The validation images also choose the method. A combiner is fitted on half of them and judged on the others.
    """

    def __init__(self, design: Design, dataset: SceneSet, seed: int) -> None:
        super().__init__(dataset, seed)
        self.design, self.round_count = design, design.rounds + 2
        banks = design.banks(self.fitting, dataset.classes)
        budget = int(design.megabytes * 2**20) // len(banks)
        self.examples = [Examples(bank, dataset.classes, budget, design.C, design.positive_weight) for bank in banks]

        own_height = min(float((bank.boxes[:, 3] - bank.boxes[:, 1]).min()) for bank in banks)
        lowest = max(self.least_height(self.seen), own_height / 3)
        least, most = dataset.heights or (lowest, None)
        self.heights = design.min_height or min(least, design.max_height or least), design.max_height or most
        self._detector(banks[0])  # so that bad heights fail at once

    def _detector(self, scorer: Scorer) -> Detector:
        thresholds = scorer.boxes.new_zeros(len(self.dataset.classes))
        detector = Detector(self.dataset.classes, scorer, thresholds, *self.heights, self.design.step)
        detector.set_frame(self.trained_side)
        return detector

    def on_train_start(self) -> None:
        self.mirrored = self.choose_mirrored(self.design.mirror)
        for examples in self.examples:
            examples.to(self.device)
        self._add_objects(self.fitting)

    def _add_objects(self, scenes: Sequence[Scene]) -> None:
        for examples in self.examples:
            marked = loaded([scene for scene in scenes if scene.names], self.device, "Objects")
            examples.add_objects(marked, () if self.dataset.mirrored else self.mirrored)

    def _mine_and_fit(self, scenes: Sequence[Scene], number: int) -> dict[str, float]:
        searched, kept = [scene for scene in scenes if not scene.crop], 0
        variety = number if self.mirrored == self.dataset.classes else 0
        for examples in self.examples:
            examples.mine(
                searched, lambda scene: self.heights[0] * self.scale_of(scene), 1000 * self.seed + number, variety
            )
            kept += examples.fit()
        return {"hard_negatives": kept}

    def _teaching_and_judging(self) -> tuple[Sequence[Scene], Sequence[Scene]]:
        """Scenes to fit a combiner, and others to judge it."""
        if not self.design.learns_from_validation:
            return [], self.validation
        halves = split_scenes(self.validation, self.seed, 2)
        if all(len(usable_boxes(half)) and not all(scene.crop for scene in half) for half in halves):
            return halves
        return self.fitting, self.validation

    def run_round(self, number: int) -> dict[str, Any]:
        if number <= self.design.rounds:
            return {"metrics": self._mine_and_fit(self.fitting, number), "mirrored": self.mirrored}
        design, (teaching, judging), rated = self.design, self._teaching_and_judging(), Measured()
        banks = [examples.bank for examples in self.examples]
        methods = design.methods(banks, teaching, self.dataset.classes)
        if len(methods.scorers) > 1:
            rated.add_rates(methods, judging, design.false_rate, design.occlusion)
        rates = [sum(v for key, v in rated.metrics.items() if key.endswith(f"/{name}")) for name in methods.scorers]
        kept = list(methods.scorers)[rates.index(max(rates))]
        detector = self._detector(methods.scorers[kept])
        validated = choose_suppression(detector, judging, self.dataset.rule)
        validated.set_thresholds(detector)
        if design.refit or judging is not self.validation:
            before = unseen_scores(detector, judging)
            if judging is not self.validation:  # the combiner that is saved learns from both halves
                methods = design.methods(banks, self.validation, self.dataset.classes)
                detector.scorer = methods.scorers[kept]
            if design.refit:
                self._add_objects(self.validation)
                self._mine_and_fit(self.seen, number)
            detector.thresholds = carry_thresholds(detector.thresholds, before, unseen_scores(detector, judging))
        self.outcome = measure_detector(
            detector, self.dataset, self.test, methods, kept, design.false_rate, design.occlusion
        )
        self.report_validation(validated.metrics)
        return {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["banks"] = [(examples.bank.state_dict(), examples.negatives) for examples in self.examples]
        checkpoint["counts"] = [examples.counts for examples in self.examples]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        counts = checkpoint.get("counts", [None] * len(self.examples))
        for examples, stored, bank_counts in zip(self.examples, checkpoint["banks"], counts, strict=True):
            examples.restore(stored[0], stored[1], bank_counts)
