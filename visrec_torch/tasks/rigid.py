"""Training and evaluating detectors of rigid windows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from visrec_torch._utils.processes import each_share
from visrec_torch.data.scenes import Scene, SceneSet, split_scenes
from visrec_torch.detection import Components, Detector
from visrec_torch.detection.ground_truth import usable_boxes, with_images
from visrec_torch.detection.rigid.config import Methods, RigidConfig
from visrec_torch.detection.rigid.training import WindowCache
from visrec_torch.detection.rigid.windows import Scorer
from visrec_torch.metrics import DetectionRate
from visrec_torch.storage.description import describe
from visrec_torch.tasks.detectors.evaluation import (
    FALSE_RATES,
    UNSYNCED,
    DetectionResult,
    Evaluation,
    evaluate_detector,
)
from visrec_torch.tasks.detectors.task import DetectorTask
from visrec_torch.tasks.detectors.validation import carry_thresholds, choose_suppression, unseen_scores


class RigidTask(DetectorTask):
    """A round on random negatives, then rounds of hard-negative mining, and a last one that validates and tests.

    The validation images also choose the method. A combiner is fitted on half of them and judged on the others.
    """

    name, config_class, evaluates = "detection", RigidConfig, (Detector,)

    def __init__(self, config: RigidConfig, dataset: SceneSet, seed: int) -> None:
        super().__init__(dataset, seed)
        self.config, self.round_count = config, config.rounds + 2
        banks = config.banks(self.fitting, dataset.classes)
        budget = int(config.megabytes * 2**20) // len(banks)
        self.caches = [WindowCache(bank, dataset.classes, budget, config.C, config.positive_weight) for bank in banks]
        template_height = min(float(cache.object_sizes[:, 1].min()) for cache in self.caches)
        # Beyond a threefold enlargement, a window holds nothing but blur.
        least, most = dataset.heights or (max(self.least_height(self.seen), template_height / 3), None)
        self.heights = config.min_height or min(least, config.max_height or least), config.max_height or most
        describe(self._detector(banks[0]), {})  # so that bad heights, or a feature that cannot be saved, fail at once

    @classmethod
    def evaluate_scenes(cls, detector: Any, dataset: SceneSet, scenes: Sequence[Scene]) -> DetectionResult:
        methods = Methods.single("model", detector.scorer, detector.classes)
        return _evaluate_windows_and_boxes(detector, dataset, scenes, methods, "model", RigidConfig.false_rate, False)

    def _detector(self, scorer: Scorer) -> Detector:
        thresholds = scorer.boxes.new_zeros(len(self.dataset.classes))
        detector = Detector(self.dataset.classes, scorer, thresholds, *self.heights, self.config.step)
        detector.set_frame(self.trained_side)
        return detector

    def on_train_start(self) -> None:
        self.mirrored = self.choose_mirrored(self.config.mirror)
        for cache in self.caches:
            cache.to(self.device)
        self._add_positives(self.fitting)

    def _add_positives(self, scenes: Sequence[Scene]) -> None:
        for cache in self.caches:
            with_objects = with_images([scene for scene in scenes if scene.names], self.device, "Objects")
            cache.add_objects(with_objects, () if self.dataset.mirrored else self.mirrored)

    def _mine_and_fit(self, scenes: Sequence[Scene], number: int) -> dict[str, float]:
        whole_scenes, kept = [scene for scene in scenes if not scene.crop], 0
        augmentation = number if self.mirrored == self.dataset.classes else 0
        for cache in self.caches:
            seed = 1000 * self.seed + number
            cache.mine(whole_scenes, lambda scene: self.heights[0] * self.scale_of(scene), seed, augmentation)
            kept += cache.fit()
        return {"hard_negatives": kept}

    def _split_validation(self) -> tuple[Sequence[Scene], Sequence[Scene]]:
        """Scenes to fit a combiner, and others to judge it."""
        if not self.config.learns_from_validation:
            return [], self.validation
        halves = split_scenes(self.validation, self.seed, 2)
        if all(len(usable_boxes(half)) and not all(scene.crop for scene in half) for half in halves):
            return halves
        return self.fitting, self.validation

    def _best_method(self, methods: Methods, scenes: Sequence[Scene]) -> str:
        """By its detection rates, plain and occluded together."""
        rates = {}
        if len(methods.scorers) > 1:
            rates = _evaluate_windows(methods, scenes, self.config.false_rate, self.config.occlusion).metrics
        return max(methods.scorers, key=lambda name: sum(rates[key] for key in rates if key.endswith(f"/{name}")))

    def run_round(self, number: int) -> dict[str, Any]:
        config, classes = self.config, self.dataset.classes
        if number <= config.rounds:
            return {"metrics": self._mine_and_fit(self.fitting, number), "mirrored": self.mirrored}
        for_combiner, held_out = self._split_validation()
        banks = [cache.bank for cache in self.caches]
        methods = config.methods(banks, for_combiner, classes)
        kept = self._best_method(methods, held_out)
        detector = self._detector(methods.scorers[kept])
        validation = choose_suppression(detector, held_out, self.dataset.rule)
        validation.set_thresholds(detector)
        if config.refit or held_out is not self.validation:
            before = unseen_scores(detector, held_out)
            if held_out is not self.validation:  # the combiner that is saved learns from both halves
                methods = config.methods(banks, self.validation, classes)
                detector.scorer = methods.scorers[kept]
            if config.refit:
                self._add_positives(self.validation)
                self._mine_and_fit(self.seen, number)
            detector.thresholds = carry_thresholds(detector.thresholds, before, unseen_scores(detector, held_out))
        self.result = _evaluate_windows_and_boxes(
            detector, self.dataset, self.test, methods, kept, config.false_rate, config.occlusion
        )
        self.report_validation(validation.metrics)
        return {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["banks"] = [(cache.bank.state_dict(), cache.negatives) for cache in self.caches]
        checkpoint["counts"] = [cache.counts for cache in self.caches]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        all_counts = checkpoint.get("counts", [None] * len(self.caches))
        for cache, (state, negatives), counts in zip(self.caches, checkpoint["banks"], all_counts, strict=True):
            cache.restore(state, negatives, counts)


def _evaluate_windows(methods: Methods, scenes: Sequence[Scene], false_rate: float, occlusion: bool) -> Evaluation:
    """`detection_rate/NAME` and `detection_rate_occluded/NAME`, where the scenes have objects and background."""
    evaluation = Evaluation()
    background = torch.cat(each_share(methods.windows.on_background, [scene for scene in scenes if not scene.crop]))
    if len(background) == 0 or len(usable_boxes(scenes)) == 0:
        return evaluation
    evaluation.metrics["background_windows"] = len(background)
    negatives = methods.curves(background)
    for occluded in (False, True) if occlusion else (False,):
        key = "detection_rate_occluded" if occluded else "detection_rate"
        for name, positives in methods.curves(methods.windows.on_objects(scenes, occluded)[0]).items():
            rate = DetectionRate(false_rate, **UNSYNCED)
            scores = torch.cat([positives, negatives[name]]).cpu()
            rate.update(scores, torch.arange(len(scores)) < len(positives))
            evaluation.metrics[f"{key}/{name}"] = float(rate.compute())
            evaluation.objects.setdefault(name, positives.cpu())
            evaluation.rates[f"{key}/{name}"] = rate.curve(FALSE_RATES)
    return evaluation


def _evaluate_windows_and_boxes(
    detector: Detector,
    dataset: SceneSet,
    scenes: Sequence[Scene],
    methods: Methods,
    kept: str,
    false_rate: float,
    occlusion: bool,
) -> DetectionResult:
    """Cut-outs count by their windows alone. `kept` is the method that the detector uses."""
    evaluation = _evaluate_windows(methods, scenes, false_rate, occlusion)
    of_kept = {key: value for key, value in evaluation.metrics.items() if key.endswith(f"/{kept}")}
    evaluation.metrics |= {key.partition("/")[0]: value for key, value in of_kept.items()}
    evaluation.add_boxes(detector, [scene for scene in scenes if not scene.crop], dataset.rule)
    result = evaluate_detector(detector, dataset, scenes, evaluation)
    components = next((scorer.cpu() for scorer in methods.scorers.values() if isinstance(scorer, Components)), None)
    return replace(result, kept=kept, false_rate=false_rate, components=components)
