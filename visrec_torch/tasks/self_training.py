"""The rounds of self-training."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.footage import Footage, spread_over
from visrec_torch.data.images import to_pil
from visrec_torch.detection import Detector
from visrec_torch.detection.designs import usable_boxes
from visrec_torch.detection.examples import Examples
from visrec_torch.detection.objects import loaded
from visrec_torch.detection.pyramid import cut
from visrec_torch.detection.self_training import Judged, SelfTraining, Watcher
from visrec_torch.detection.verifier import ACCEPTED, REJECTED
from visrec_torch.errors import InputError
from visrec_torch.features.images import Frame
from visrec_torch.processes import rank
from visrec_torch.progress import track
from visrec_torch.tasks.footage import FootageOutcome, measure_frames, measure_on_footage
from visrec_torch.tasks.measuring import Measured
from visrec_torch.tasks.rounds import RoundTask

_LONGEST = 1280  # pixels of the frames that train
_CURVE_FRAMES = 60  # that measure each round


class SelfTrainingTask(RoundTask):
    """A round on motion, rounds of feedback, and a last one that sets the threshold and tests.

    With labels, a second detector learns without verification, to compare with. Labels reach neither.
    """

    outcome: FootageOutcome

    def __init__(self, design: SelfTraining, dataset: Footage, seed: int) -> None:
        super().__init__()
        self.design, self.dataset, self.seed, self.round_count = design, dataset, seed, design.detector.rounds + 2
        if len(dataset.train) < 10:
            raise InputError(f"Self-training needs 10 frames or more, and {dataset.name} has {len(dataset.train)}.")
        self.stored: dict[str, Any] = {}

    def run(self, checkpoint: Path, *arguments: Any, **options: Any) -> None:
        self.folder = checkpoint.with_name(f".frames-{rank()}")  # here, a run that resumes clears a killed one's
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            super().run(checkpoint, *arguments, **options)
        finally:
            for frame in self.folder.glob("frame *.jpg"):
                frame.unlink()
            with suppress(OSError):
                self.folder.rmdir()

    def _take_frames(self) -> list[Path]:
        """A fixed number go to disk in one pass, whatever the video's length."""
        numbers, paths = spread_over(self.dataset.train, self.round_count * self.design.frames), []
        for number, image in track(self.dataset.frames(numbers), "Frames", len(numbers)):
            paths.append(self.folder / f"frame {number}.jpg")
            frame = Frame(longest=_LONGEST).change(image[None])[0]
            to_pil(frame).save(paths[-1], quality=97, subsampling=0)
            self.zoom = image.shape[2] / frame.shape[2]
        return paths

    @torch.no_grad()
    def on_train_start(self) -> None:
        self.paths, name, design = self._take_frames(), self.design.name, self.design.detector
        self.watcher = Watcher(self.paths, self.device)
        proposed = [
            self.watcher.judge(path, None, True).scene(name) for path in spread_over(self.paths, 2 * self.design.frames)
        ]
        boxes = usable_boxes(proposed)
        if len(boxes) < 5:
            raise InputError("Too few of the things that move in this video look alike, or are seen whole and alone.")
        heights = boxes[:, 3] - boxes[:, 1]
        # An object may later come nearer than any has so far, as far as the bottom of the frame.
        usual, nearest = float(heights.quantile(0.98)), float(self.watcher.geometry.height_at(self.watcher.size[1]))
        self.heights = 0.85 * float(heights.quantile(0.02)), 1.35 * max(usual, min(nearest, 2 * usual))
        self.learners = {}
        for key in ("", "/unverified")[: 1 + (self.dataset.labels is not None)]:
            learner = self.learners[key] = Examples(
                design.banks(proposed, [name])[0],
                [name],
                int(design.megabytes * 2**20),
                design.C,
                design.positive_weight,
            )
            if self.stored:
                state, positives, negatives = self.stored["learners"][key]
                learner.restore(state, negatives, self.stored.get("counts", {}).get(key))
                learner.positives = [rows.half() for rows in positives]
            learner.to(self.device)

    def _detector(self, learner: Examples, zoom: float = 1.0) -> Detector:
        """For the training frames or, with their `zoom`, for the video's own."""
        least = max(self.heights[0], float(learner.sizes[:, 1].min()) / 6)
        thresholds = learner.bank.boxes.new_zeros(1)
        return Detector(
            [self.design.name],
            learner.bank,
            thresholds,
            zoom * least,
            zoom * max(least, self.heights[1]),
            self.design.detector.step,
            0.75,
            refine=True,
        )

    def _judged(self, number: int, key: str) -> list[Judged]:
        """Each round has its own frames, where there are enough."""
        count = self.design.frames * (2 if number == 0 else 1)
        stride = max(1, len(self.paths) // count)
        paths = spread_over(self.paths[number % stride :: stride], count)
        detector = self._detector(self.learners[key]) if number else None
        return [self.watcher.judge(path, detector, not key) for path in track(paths, "Verifying", len(paths))]

    def _learn(self, learner: Examples, judged: list[Judged], number: int) -> None:
        scenes, rejects = ([own.scene(self.design.name, verdict) for own in judged] for verdict in (ACCEPTED, REJECTED))
        learner.add_objects(loaded(scenes, self.device, "Objects"), learner.classes)
        learner.add_objects(loaded(rejects, self.device, "Negatives"), learner.classes, negative=True)
        # A fixed camera's background repeats, so a few frames hold all of it.
        for turn in range(1 if number else 3):
            searched = spread_over(scenes[turn:], self.design.frames // (3 if number else 6))
            learner.mine(searched, lambda _: self.heights[0], 1000 * self.seed + 3 * number + turn)
            learner.fit()

    def _motion(self, image: Tensor) -> dict[str, Tensor]:
        """Motion alone, with the largest blobs first."""
        blobs = self.watcher.look(image.to(self.device))[2]
        return {"boxes": blobs, "scores": (blobs[:, 2:] - blobs[:, :2]).prod(1)}

    def _measure(self, number: int) -> dict[str, float]:
        detectors = {key: self._detector(learner, self.zoom) for key, learner in self.learners.items()}
        finders = {key: lambda image, d=d: d([image.to(self.device)])[0] for key, d in detectors.items()}
        numbers, metrics = spread_over(self.dataset.test, _CURVE_FRAMES), dict[str, float]()
        for key, metric in measure_frames(
            finders | ({} if number else {"/motion": self._motion}), self.dataset, numbers
        ).items():
            false = sum(
                int(((hits == 0) & (scores > 0)).sum()) for hits, scores in zip(metric.hits, metric.scores, strict=True)
            )
            metrics |= {f"ap{key}": float(metric.compute()), f"false_positives{key}": false / len(numbers)}
        return metrics

    def run_round(self, number: int) -> dict[str, Any]:
        name, judged = self.design.name, self._judged(number, "")
        if number < self.round_count - 1:
            for key, learner in self.learners.items():
                self._learn(learner, self._judged(number, key) if key else judged, number)
            verdicts = torch.cat([own.verdicts for own in judged])
            metrics = {
                "proposed": len(verdicts),
                "accepted": int((verdicts == ACCEPTED).sum()),
                "rejected": int((verdicts == REJECTED).sum()),
            }
            return {"metrics": metrics | (self._measure(number) if self.dataset.labels else {})} | self._pictures(
                judged
            )
        detector, validated = self._detector(self.learners[""]), Measured()
        validated.add_boxes(detector, [own.scene(name) for own in judged], "voc")
        final = self._detector(self.learners[""], self.zoom)
        final.set_frame(round(self.zoom * float(self.watcher.size.max())))
        validated.set_thresholds(final)
        # Only clear objects were accepted, so their best threshold would miss the harder ones.
        final.thresholds.clamp_(max=0.0)
        self.outcome = measure_on_footage(final, self.dataset)
        self.outcome.rounds, self.outcome.verifier = list(self.finished), self.watcher.verifier.model.cpu()
        self.outcome.metrics["validation_ap"] = validated.metrics.get("ap", 0.0)
        for done, result in enumerate(self.finished):
            self.outcome.metrics.update({f"round_{done}/{key}": value for key, value in result["metrics"].items()})
        return {}

    def _pictures(self, judged: list[Judged]) -> dict[str, Any]:
        """The busiest frame with its boxes, and some cut-outs of each verdict."""
        busiest = max(judged, key=lambda own: len(own.boxes))
        image = self.watcher.load(busiest.path)
        small = Frame(longest=520).change(image[None])[0]
        pictures: dict[str, Any] = {
            "frame": small.cpu(),
            "boxes": busiest.boxes.cpu() * small.shape[2] / image.shape[2],
            "verdicts": busiest.verdicts.cpu(),
        }
        width = min(150, round(60 * self.watcher.geometry.aspect))
        for key, verdict in (("accepted", ACCEPTED), ("rejected", REJECTED)):
            found = [(own.path, box) for own in judged for box in own.boxes[own.verdicts == verdict]]
            place = image.new_tensor([10, 10, 10 + width, 70], dtype=torch.float32)
            chosen = [found[row] for row in spread_over(range(len(found)), 10)]
            pictures[key] = [cut(self.watcher.load(path), box, place, 80, width + 20).cpu() for path, box in chosen]
        return pictures

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["learners"] = {k: (e.bank.state_dict(), e.positives, e.negatives) for k, e in self.learners.items()}
        checkpoint["counts"] = {key: learner.counts for key, learner in self.learners.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.stored = {key: checkpoint[key] for key in ("learners", "counts") if key in checkpoint}
