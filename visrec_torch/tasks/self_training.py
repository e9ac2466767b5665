"""The rounds of self-training."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from visrec_torch._utils.processes import rank
from visrec_torch._utils.progress import track
from visrec_torch.data.images import to_pil
from visrec_torch.data.kinds import Data, as_video
from visrec_torch.data.video_dataset import VideoDataset, spread_over
from visrec_torch.detection import Detector
from visrec_torch.detection.ground_truth import usable_boxes, with_images
from visrec_torch.detection.pyramid import crop_and_resize
from visrec_torch.detection.rigid.training import WindowCache
from visrec_torch.detection.self_training.config import SelfTrainingConfig
from visrec_torch.detection.self_training.pseudo_labels import PseudoLabeller, PseudoLabels
from visrec_torch.detection.self_training.verifier import ACCEPTED, REJECTED
from visrec_torch.errors import InputError
from visrec_torch.features.images import Frame
from visrec_torch.tasks.base import Task
from visrec_torch.tasks.detectors.evaluation import Evaluation
from visrec_torch.tasks.detectors.video import VideoResult, evaluate_frames, evaluate_on_video

_LONGEST = 1280  # pixels of the frames that train
_CURVE_FRAMES = 60  # that measure each round
_VERIFIED, _UNVERIFIED = "", "/unverified"  # the ends of the keys of each detector's figures


class SelfTrainingTask(Task):
    """A round on motion, rounds of feedback, and a last one that sets the threshold and tests.

    With labels, a second detector learns without verification, to compare with. Labels reach neither.
    """

    name, config_class = "self_training", SelfTrainingConfig

    result: VideoResult

    def __init__(self, config: SelfTrainingConfig, dataset: VideoDataset, seed: int) -> None:
        super().__init__()
        self.config = config
        self.dataset = dataset
        self.seed = seed
        self.round_count = config.detector.rounds + 2
        if len(dataset.train) < 10:
            raise InputError(f"Self-training needs 10 frames or more, and {dataset.name} has {len(dataset.train)}.")
        self.stored: dict[str, Any] = {}

    @classmethod
    def training_data(cls, dataset: Data) -> VideoDataset:
        return as_video(dataset)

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
        numbers = spread_over(self.dataset.train, self.round_count * self.config.frames)
        paths = []
        for number, image in track(self.dataset.frames(numbers), "Frames", len(numbers)):
            paths.append(self.folder / f"frame {number}.jpg")
            frame = Frame(longest=_LONGEST).change(image[None])[0]
            to_pil(frame).save(paths[-1], quality=97, subsampling=0)
            self.zoom = image.shape[2] / frame.shape[2]
        return paths

    @torch.no_grad()
    def on_train_start(self) -> None:
        self.paths, name, config = self._take_frames(), self.config.name, self.config.detector
        self.labeller = PseudoLabeller(self.paths, self.device)
        proposed = [
            self.labeller.label(path, None, verify=True).scene(name)
            for path in spread_over(self.paths, 2 * self.config.frames)
        ]
        boxes = usable_boxes(proposed)
        if len(boxes) < 5:
            raise InputError("Too few of the things that move in this video look alike, or are seen whole and alone.")
        heights = boxes[:, 3] - boxes[:, 1]
        # An object may later come nearer than any has so far, as far as the bottom of the frame.
        usual = float(heights.quantile(0.98))
        nearest = float(self.labeller.geometry.height_at(self.labeller.size[1]))
        self.heights = 0.85 * float(heights.quantile(0.02)), 1.35 * max(usual, min(nearest, 2 * usual))
        self.caches = {}
        for key in [_VERIFIED] if self.dataset.labels is None else [_VERIFIED, _UNVERIFIED]:
            cache = self.caches[key] = WindowCache(
                config.banks(proposed, [name])[0],
                [name],
                int(config.megabytes * 2**20),
                config.C,
                config.positive_weight,
            )
            if self.stored:
                state, positives, negatives = self.stored["learners"][key]
                cache.restore(state, negatives, self.stored.get("counts", {}).get(key))
                cache.positives = [rows.half() for rows in positives]
            cache.to(self.device)

    def _detector(self, cache: WindowCache, zoom: float = 1.0) -> Detector:
        """For the training frames or, with their `zoom`, for the video's own."""
        least = max(self.heights[0], float(cache.object_sizes[:, 1].min()) / 6)
        thresholds = cache.bank.boxes.new_zeros(1)
        return Detector(
            [self.config.name],
            cache.bank,
            thresholds,
            zoom * least,
            zoom * max(least, self.heights[1]),
            self.config.detector.step,
            overlap=0.75,  # people pass close in front of each other
            refine=True,
        )

    def _pseudo_labels(self, number: int, key: str) -> list[PseudoLabels]:
        """Each round has its own frames, where there are enough."""
        count = self.config.frames * (2 if number == 0 else 1)
        stride = max(1, len(self.paths) // count)
        paths = spread_over(self.paths[number % stride :: stride], count)
        detector = self._detector(self.caches[key]) if number else None
        return [
            self.labeller.label(path, detector, verify=key == _VERIFIED)
            for path in track(paths, "Verifying", len(paths))
        ]

    def _learn(self, cache: WindowCache, labelled: list[PseudoLabels], number: int) -> None:
        scenes, rejects = (
            [frame.scene(self.config.name, verdict) for frame in labelled] for verdict in (ACCEPTED, REJECTED)
        )
        cache.add_objects(with_images(scenes, self.device, "Objects"), cache.classes)
        cache.add_objects(with_images(rejects, self.device, "Negatives"), cache.classes, negative=True)
        # A fixed camera's background repeats, so a few frames hold all of it.
        for turn in range(1 if number else 3):
            searched = spread_over(scenes[turn:], self.config.frames // (3 if number else 6))
            cache.mine(searched, lambda _: self.heights[0], 1000 * self.seed + 3 * number + turn)
            cache.fit()

    def _motion(self, image: Tensor) -> dict[str, Tensor]:
        """Motion alone, with the largest blobs first."""
        blobs = self.labeller.find_motion(image.to(self.device))[2]
        return {"boxes": blobs, "scores": (blobs[:, 2:] - blobs[:, :2]).prod(1)}

    def _measure(self, number: int) -> dict[str, float]:
        detectors = {key: self._detector(cache, self.zoom) for key, cache in self.caches.items()}
        detect_functions = {key: lambda image, d=d: d([image.to(self.device)])[0] for key, d in detectors.items()}
        numbers = spread_over(self.dataset.test, _CURVE_FRAMES)
        metrics = dict[str, float]()
        for key, metric in evaluate_frames(
            detect_functions | ({} if number else {"/motion": self._motion}), self.dataset, numbers
        ).items():
            false_positives = sum(
                int(((hits == 0) & (scores > 0)).sum()) for hits, scores in zip(metric.hits, metric.scores, strict=True)
            )
            metrics |= {f"ap{key}": float(metric.compute()), f"false_positives{key}": false_positives / len(numbers)}
        return metrics

    def run_round(self, number: int) -> dict[str, Any]:
        name, labelled = self.config.name, self._pseudo_labels(number, _VERIFIED)
        if number < self.round_count - 1:
            for key, cache in self.caches.items():
                self._learn(cache, labelled if key == _VERIFIED else self._pseudo_labels(number, key), number)
            verdicts = torch.cat([frame.verdicts for frame in labelled])
            metrics = {
                "proposed": len(verdicts),
                "accepted": int((verdicts == ACCEPTED).sum()),
                "rejected": int((verdicts == REJECTED).sum()),
            }
            figures = self._measure(number) if self.dataset.labels else {}
            return {"metrics": metrics | figures} | self._pictures(labelled)
        detector, validated = self._detector(self.caches[_VERIFIED]), Evaluation()
        validated.add_boxes(detector, [frame.scene(name) for frame in labelled], "voc")
        final = self._detector(self.caches[_VERIFIED], self.zoom)
        final.set_frame(round(self.zoom * float(self.labeller.size.max())))
        validated.set_thresholds(final)
        # Only clear objects were accepted, so their best threshold would miss the harder ones.
        final.thresholds.clamp_(max=0.0)
        self.result = evaluate_on_video(final, self.dataset)
        self.result.rounds, self.result.verifier = list(self.finished), self.labeller.verifier.model.cpu()
        self.result.metrics["validation_ap"] = validated.metrics.get("ap", 0.0)
        for done, record in enumerate(self.finished):
            self.result.metrics.update({f"round_{done}/{key}": value for key, value in record["metrics"].items()})
        return {}

    def _pictures(self, labelled: list[PseudoLabels]) -> dict[str, Any]:
        """The busiest frame with its boxes, and some cut-outs of each verdict."""
        busiest = max(labelled, key=lambda frame: len(frame.boxes))
        image = self.labeller.load(busiest.path)
        small = Frame(longest=520).change(image[None])[0]
        pictures: dict[str, Any] = {
            "frame": small.cpu(),
            "boxes": busiest.boxes.cpu() * small.shape[2] / image.shape[2],
            "verdicts": busiest.verdicts.cpu(),
        }
        width = min(150, round(60 * self.labeller.geometry.aspect))
        for key, verdict in (("accepted", ACCEPTED), ("rejected", REJECTED)):
            boxes = [(frame.path, box) for frame in labelled for box in frame.boxes[frame.verdicts == verdict]]
            place = image.new_tensor([10, 10, 10 + width, 70], dtype=torch.float32)
            chosen = [boxes[row] for row in spread_over(range(len(boxes)), 10)]
            pictures[key] = [
                crop_and_resize(self.labeller.load(path), box, place, 80, width + 20).cpu() for path, box in chosen
            ]
        return pictures

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["learners"] = {k: (e.bank.state_dict(), e.positives, e.negatives) for k, e in self.caches.items()}
        checkpoint["counts"] = {key: cache.counts for key, cache in self.caches.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.stored = {key: checkpoint[key] for key in ("learners", "counts") if key in checkpoint}
