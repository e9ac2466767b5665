"""Training a detector's head on a frozen network."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from visrec_torch._utils import processes
from visrec_torch._utils.progress import say, track
from visrec_torch._utils.tensors import spans
from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.detection import DetectionHead, PretrainedDetector
from visrec_torch.detection.pretrained.config import PretrainedConfig
from visrec_torch.detection.pretrained.examples import WhitenedMaps, Window, fit_whitening, windows_of
from visrec_torch.detection.pretrained.levels import MOST_CELLS, cells_for_objects, choose_levels, shares_of_frame
from visrec_torch.detection.pretrained.maps import MapCache
from visrec_torch.detection.pretrained.training import HeadTrainer, Schedule
from visrec_torch.errors import InputError
from visrec_torch.storage.description import fingerprint
from visrec_torch.tasks.detectors.evaluation import DetectorOutput, Evaluation, evaluate_detector, on_cpu
from visrec_torch.tasks.detectors.task import DetectorTask
from visrec_torch.tasks.detectors.validation import choose_suppression, shrunk_thresholds

_ROUND_STEPS = 300  # between two checkpoints


class PretrainedTask(DetectorTask):
    """The network first runs on every image that the cache lacks. The rounds then are:

    1. three quarters of the steps, without the validation images;
    2. the validation, which chooses the NMS and the thresholds;
    3. the other steps, on all images and at a lower learning rate;
    4. the test.
    """

    name, config_class = "pretrained", PretrainedConfig

    def __init__(self, config: PretrainedConfig, dataset: SceneSet, seed: int) -> None:
        if any(scene.crop for scene in dataset.train):
            raise InputError(
                f"{dataset.name} has cut-outs, and this detector learns from objects in their scenes. "
                "Use experiment=hog_detector, or mark boxes in whole images."
            )
        super().__init__(dataset, seed)
        self.config = config
        finest = config.cells or cells_for_objects(self.seen)
        if finest > MOST_CELLS:
            raise InputError(
                f"The objects of {dataset.name} are too small for their images, which would need {finest} cells each. "
                f"The limit is {MOST_CELLS}. Cut the images into pieces, or set model.cells."
            )
        self.levels = choose_levels(self.seen, finest)
        self.fitting_windows, self.validation_windows = map(self._windows, (self.fitting, self.validation))
        with_objects = [window for window in self.fitting_windows + self.validation_windows if len(window.labels)]
        cell_count = sum(math.prod(window.shape) for window in with_objects)
        steps, self.width = config.steps_for(cell_count), config.width_for(cell_count)
        self.schedules = Schedule(steps - steps // 4, 1.0, 2 * seed), Schedule(steps // 4, 0.4, 2 * seed + 1)
        first, second = (
            [(number, range(span.start, span.stop)) for span in spans(schedule.steps, _ROUND_STEPS)]
            for number, schedule in enumerate(self.schedules)
        )
        self.step_rounds = dict(enumerate(first)) | dict(enumerate(second, len(first) + 1))
        self.validating_round, self.round_count = len(first), len(first) + len(second) + 2
        self.network = [config.feature_map()]  # in a list, or Lightning would put its weights into every checkpoint
        self.saved: dict[str, Any] = {}

    def _windows(self, scenes: Sequence[Scene]) -> list[Window]:
        return [window for scene in scenes for window in windows_of(scene, self.levels, self.dataset.classes)]

    def on_train_start(self) -> None:
        network = cast(nn.Module, self.network[0])
        key = fingerprint([network])
        network.to(self.device).eval()
        say(f"Each image is seen as {' and '.join(map(str, self.levels))} cells.")
        with torch.no_grad():
            self.maps = MapCache(self.network[0], self.levels, key, self.device)
            self.maps.fill([*self.seen, *self.test])
            fit = partial(fit_whitening, self.maps, self.fitting_windows, self.config.channels)
            self.whitening: list[Tensor] = [
                t.to(self.device) for t in self.saved.get("whitening") or processes.by_first(fit)
            ]
        mean, projection = self.whitening
        self.whitened = WhitenedMaps(self.maps, mean, projection, self.config.megabytes * 2**20)
        head = DetectionHead(projection.shape[1], len(self.dataset.classes), self.width)
        head.initialise(torch.Generator().manual_seed(self.seed))
        self.head_trainer = HeadTrainer(head.to(self.device))
        if self.saved:
            self.head_trainer.restore(self.saved["trainer"])

    def _detector(self) -> PretrainedDetector:
        classes, heights = self.dataset.classes, shares_of_frame(self.seen)[0][:, 1]
        least_cells = float(heights.quantile(0.05)) * math.sqrt(self.levels[0])
        head, thresholds = self.head_trainer.head.behind(*self.whitening), torch.zeros(len(classes), device=self.device)
        return PretrainedDetector(classes, self.network[0], head, thresholds, self.levels, least_cells)

    def _candidates(self, detector: PretrainedDetector, scene: Scene) -> DetectorOutput:
        maps = [self.maps.get(scene, cells)[None].float().permute(0, 3, 1, 2) for cells in self.levels]
        width, height = scene.size
        return detector.propose_from(maps, height, width, detector.height_range(max(scene.size), max(scene.size)))

    def _train(self, schedule_number: int, steps: range) -> tuple[float, dict[str, Any]]:
        windows = self.fitting_windows + (self.validation_windows if schedule_number else [])
        loss = self.head_trainer.train(self.whitened, windows, self.schedules[schedule_number], steps)
        return loss, self.head_trainer.state()

    def _validate(self) -> dict[str, Any]:
        detector = self._detector()
        validation = choose_suppression(
            detector, self.validation, self.dataset.rule, partial(self._candidates, detector)
        )
        return {
            "thresholds": shrunk_thresholds(detector, validation),
            "suppression": (detector.overlap_measure, detector.overlap),
            "validation": validation.metrics,
            "metrics": {"validation_ap": validation.metrics["ap"]},
        }

    def _test(self) -> None:
        detector, chosen = self._detector(), self.finished[self.validating_round]
        detector.thresholds = chosen["thresholds"].to(self.device)
        detector.overlap_measure, detector.overlap = chosen["suppression"]

        def search(share: list[Scene]) -> list[DetectorOutput]:
            scenes = track(share, "Detecting", len(share))
            return [on_cpu(detector.select(self._candidates(detector, scene), 1)) for scene in scenes]

        evaluation, outputs = Evaluation(), processes.shared(search, self.test)
        evaluation.add_detections(detector, list(zip(self.test, outputs, strict=True)), self.dataset.rule)
        self.result = evaluate_detector(detector, self.dataset, self.test, evaluation)
        self.report_validation(chosen["validation"])

    def run_round(self, number: int) -> dict[str, Any]:
        if number in self.step_rounds:  # the head is too small to be worth sharing out, unlike the network
            loss, state = processes.by_first(partial(self._train, *self.step_rounds[number]))
            self.head_trainer.restore(state)
            return {"metrics": {"loss": loss}}
        if number == self.validating_round:
            return self._validate()
        self._test()
        return {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["head"] = {"whitening": self.whitening, "trainer": self.head_trainer.state()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.saved = checkpoint["head"]
