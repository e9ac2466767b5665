"""Running the detectors over an index's jobs, and storing what they find."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from visrec_torch._utils.progress import meter
from visrec_torch._utils.tensors import choose_device
from visrec_torch.data.depth import PixelRange, range_of
from visrec_torch.data.images import in_threads, read_ahead, read_image
from visrec_torch.data.video import IncompleteVideo, VideoFrame, read_frames
from visrec_torch.detection import BaseDetector, PartDetector
from visrec_torch.errors import InputError
from visrec_torch.search.appearances import Boxes, appearances
from visrec_torch.search.planning import Job, Model, OnError
from visrec_torch.storage import load

_BELOW = 0.4  # how far under its threshold a box is still stored
_Class = tuple[int, str]  # a model's id, and the name of one of its classes


class Detectors:
    """Loaded models. Part models with the same settings run as one, on one pyramid."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.loaded: dict[Model, BaseDetector] = {}
        self.thresholds: dict[_Class, float] = {}
        self.teams: dict[tuple[Model, ...], list[tuple[BaseDetector, list[_Class]]]] = {}
        for model in models:
            if not isinstance(detector := load(model.path, longest=model.longest), BaseDetector):
                raise InputError(f"{model.path} is not a detector.")
            self.loaded[model] = detector.to(choose_device())
            self.thresholds |= {
                (model.id, name): value
                for name, value in zip(detector.classes, detector.thresholds.tolist(), strict=True)
            }

    def by_range(self, job: Job) -> list[tuple[Job, PixelRange]]:
        """A photo of 16 bits is read once for each range that its models have."""
        alike: dict[PixelRange, list[Model]] = defaultdict(list)
        for model in job.models:
            alike[range_of(self.loaded[model])].append(model)
        return [(replace(job, models=tuple(models)), pixel_range) for pixel_range, models in alike.items()]

    def _teams(self, models: tuple[Model, ...]) -> Iterator[tuple[BaseDetector, list[_Class]]]:
        alike: dict[object, list[Model]] = defaultdict(list)
        for model in models:
            detector = self.loaded[model]
            alike[detector.settings() if isinstance(detector, PartDetector) else model].append(model)
        for team in alike.values():
            members = [self.loaded[model] for model in team]
            parts = [member for member in members if isinstance(member, PartDetector)]
            classes = [(model.id, name) for model in team for name in self.loaded[model].classes]
            yield PartDetector.joined(parts) if parts else members[0], classes

    def __call__(self, models: tuple[Model, ...], image: Tensor) -> dict[_Class, Boxes]:
        if models not in self.teams:
            self.teams[models] = list(self._teams(models))
        boxes_by_class: dict[_Class, Boxes] = defaultdict(list)
        for detector, classes in self.teams[models]:
            answer = detector([image.to(detector.thresholds.device)])[0]
            for box, score, label in zip(*(answer[key].tolist() for key in ("boxes", "scores", "labels")), strict=True):
                if score >= self.thresholds[classes[label]] - _BELOW:
                    boxes_by_class[classes[label]].append([*(round(edge, 1) for edge in box), score])
        return boxes_by_class


class Writer:
    """Each photo, and each sampled frame, is one transaction, so that a killed run loses no more than that."""

    def __init__(self, database: sqlite3.Connection, detectors: Detectors) -> None:
        self.database, self.detect, self.thresholds = database, detectors, detectors.thresholds

    def _mark(self, job: Job, reached: float | None) -> None:
        rows = [(job.id, model.id, model.recipe(job.rate), reached) for model in job.models]
        self.database.executemany("INSERT OR REPLACE INTO work VALUES (?, ?, ?, ?)", rows)

    def _clear(self, table: str, job: Job) -> None:
        rows = [(job.id, model.id) for model in job.models]
        self.database.executemany(f"DELETE FROM {table} WHERE file = ? AND model = ?", rows)

    def _add_hit(self, job: Job, model_class: _Class, score: float, boxes: Boxes, *times: float | None) -> None:
        values = job.id, *model_class, score, self.thresholds[model_class], *times, json.dumps(boxes)
        self.database.execute("INSERT INTO hits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", values)

    def _measure(self, job: Job, image: Tensor) -> None:
        self.database.execute("UPDATE files SET height = ?, width = ? WHERE id = ?", (*image.shape[1:], job.id))

    def photo(self, job: Job, image: Tensor) -> None:
        boxes_by_class = self.detect(job.models, image)
        with self.database:
            self._clear("hits", job)
            for model_class, boxes in boxes_by_class.items():
                self._add_hit(job, model_class, boxes[0][4], boxes, None, None)
            self._measure(job, image)
            self._mark(job, None)

    def video(self, job: Job, rate: float) -> Iterator[None]:
        """Yields after each frame. It takes the first frame of every 1 / `rate` seconds."""
        slot, duration, last = -1, 0.0, 0.0

        def wanted(frame: VideoFrame) -> bool:
            nonlocal slot, duration, last
            before, slot = slot, max(slot, math.floor(frame.time * rate + 1e-6))
            duration, last = max(duration, 2 * frame.time - last), frame.time
            return slot > before and (job.reached is None or frame.time > job.reached)

        if job.reached is None:
            with self.database:
                self._clear("moments", job)
        incomplete = None
        try:
            for frame, image in read_ahead(read_frames(job.path, wanted)):
                boxes_by_class = self.detect(job.models, image)
                rows = [
                    (job.id, *model_class, frame.time, json.dumps(boxes))
                    for model_class, boxes in boxes_by_class.items()
                ]
                with self.database:
                    self.database.executemany("INSERT OR REPLACE INTO moments VALUES (?, ?, ?, ?, ?)", rows)
                    self._measure(job, image)
                    self._mark(job, frame.time)
                yield
        except IncompleteVideo as error:  # what it has can be searched, but it stays unfinished, and so is named again
            incomplete = error
        with self.database:
            self._clear("hits", job)
            for model_class in (
                model_class for model_class in self.thresholds if model_class[0] in {model.id for model in job.models}
            ):
                query = "SELECT time, boxes FROM moments WHERE file = ? AND model = ? AND class = ? ORDER BY time"
                moments = [
                    (time, json.loads(boxes)) for time, boxes in self.database.execute(query, (job.id, *model_class))
                ]
                step = max(1 / rate, duration - last)  # a slow video has fewer frames than samples
                for seen in appearances(moments, self.thresholds[model_class], step, duration):
                    self._add_hit(job, model_class, seen.score, seen.boxes, seen.start, seen.end)
            self.database.execute("UPDATE files SET duration = ? WHERE id = ?", (duration, job.id))
            if incomplete is None:
                self._clear("moments", job)
                self._mark(job, None)
        if incomplete is not None:
            raise incomplete


def _read(detectors: Detectors, job: Job) -> tuple[Job, list[tuple[Job, Tensor]] | InputError]:
    try:
        return job, [(share, read_image(job.path, pixel_range)) for share, pixel_range in detectors.by_range(job)]
    except InputError as error:
        return job, error


@torch.no_grad()
def run_jobs(database: sqlite3.Connection, jobs: Sequence[Job], detectors: Detectors, on_error: OnError) -> int:
    """Photos first, since they are quick. Returns how many files failed."""
    writer = Writer(database, detectors)
    read = partial(_read, detectors)
    failed = set()
    done = 0
    with meter("Indexing", len(jobs)) as show:
        for is_video, group in groupby(
            sorted(jobs, key=lambda job: job.rate is not None), lambda job: job.rate is not None
        ):
            for job, photos in ((job, []) for job in group) if is_video else in_threads(read, group, 1):
                try:
                    if isinstance(photos, InputError):
                        raise photos
                    for share, image in photos:
                        writer.photo(share, image)
                    for _ in writer.video(job, job.rate) if job.rate else ():
                        show(done)
                except ValueError as error:  # a detector's own refusals do not name the file
                    failed.add(job.id)
                    on_error(
                        error if isinstance(error, InputError) else InputError(f"Cannot search {job.path}: {error}")
                    )
                show(done := done + 1)
    return len(failed)
