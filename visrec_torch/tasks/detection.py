"""The rounds that train a detector of rigid windows."""

from collections.abc import Sequence
from typing import Any

from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection import Detector
from visrec_torch.detection.designs import Design, usable_boxes
from visrec_torch.detection.examples import Examples
from visrec_torch.detection.objects import Scorer, loaded
from visrec_torch.tasks.measuring import Measured, measure_detector
from visrec_torch.tasks.scenes import SceneTask


class DetectionTask(SceneTask):
    """A round on random negatives, then rounds of mining, and a last one that validates and tests.

    The validation images also choose the method, and train any combiner.
    """

    def __init__(self, design: Design, dataset: SceneSet, seed: int) -> None:
        super().__init__(dataset, seed)
        self.design, self.round_count = design, design.rounds + 2
        banks = design.banks(self.fitting, dataset.classes)
        self.examples = [Examples(bank, dataset.classes, int(design.megabytes * 2**20) // len(banks)) for bank in banks]

        boxes = usable_boxes(self.seen)
        own_height = min(float((bank.boxes[:, 3] - bank.boxes[:, 1]).min()) for bank in banks)
        lowest = max(0.9 * float((boxes[:, 3] - boxes[:, 1]).quantile(0.05)), own_height / 3)
        least, most = dataset.heights or (lowest, None)
        self.heights = design.min_height or min(least, design.max_height or least), design.max_height or most
        self._detector(banks[0])  # so that bad heights fail at once

    def _detector(self, scorer: Scorer) -> Detector:
        thresholds = scorer.boxes.new_zeros(len(self.dataset.classes))
        return Detector(self.dataset.classes, scorer, thresholds, *self.heights, self.design.step)

    def on_train_start(self) -> None:
        for examples in self.examples:
            examples.to(self.device)
        self._add_objects(self.fitting)

    def _add_objects(self, scenes: Sequence[Scene]) -> None:
        for examples in self.examples:
            marked = loaded([scene for scene in scenes if scene.names], self.device, "Objects")
            examples.add_objects(marked, not self.dataset.mirrored)

    def _mine_and_fit(self, scenes: Sequence[Scene], number: int) -> dict[str, float]:
        design, searched, kept = self.design, [scene for scene in scenes if not scene.crop], 0
        for examples in self.examples:
            examples.mine(searched, self.heights[0], 1000 * self.seed + number, number)
            kept += examples.fit(design.C, design.positive_weight)
        return {"hard_negatives": kept}

    def run_round(self, number: int) -> dict[str, Any]:
        if number <= self.design.rounds:
            return {"metrics": self._mine_and_fit(self.fitting, number)}
        design, classes, validated = self.design, self.dataset.classes, Measured()
        methods = design.methods([examples.bank for examples in self.examples], self.validation, classes)
        validated.add_rates(methods, self.validation, design.false_rate, design.occlusion)
        rates = [sum(v for key, v in validated.metrics.items() if key.endswith(f"/{name}")) for name in methods.scorers]
        kept = list(methods.scorers)[rates.index(max(rates))]
        detector = self._detector(methods.scorers[kept])
        validated.add_boxes(detector, self.validation, self.dataset.rule)
        validated.set_thresholds(detector)
        if design.refit:
            self._add_objects(self.validation)
            self._mine_and_fit(self.seen, number)
        self.outcome = measure_detector(
            detector, self.dataset, self.test, methods, kept, design.false_rate, design.occlusion
        )
        self.outcome.metrics["validation_ap"] = validated.metrics["ap"]
        return {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["banks"] = [(examples.bank.state_dict(), examples.negatives) for examples in self.examples]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        for examples, (state, negatives) in zip(self.examples, checkpoint["banks"], strict=True):
            examples.bank.load_state_dict(state)
            examples.negatives = negatives
