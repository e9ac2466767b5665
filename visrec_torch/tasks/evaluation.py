"""Testing a saved model on a data set."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch.classifiers import ImageClassifier, VectorClassifier
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.depth import range_of
from visrec_torch.data.fingerprints import Source
from visrec_torch.data.footage import Footage
from visrec_torch.data.formats.libsvm import check_width
from visrec_torch.data.scenes import SceneSet
from visrec_torch.detection import BoxFinder, PartDetector
from visrec_torch.errors import InputError
from visrec_torch.metrics import classification_metrics
from visrec_torch.processes import shared
from visrec_torch.subspace import RobustPCA
from visrec_torch.tasks.extraction import framed_batches
from visrec_torch.tasks.footage import FootageOutcome, measure_on_footage
from visrec_torch.tasks.measuring import DetectionOutcome, measure_detector, measure_viewpoints
from visrec_torch.tasks.outcome import Outcome
from visrec_torch.tasks.subspaces import SubspaceOutcome, measure_subspaces, rows_of

AnyOutcome = Outcome | DetectionOutcome | FootageOutcome | SubspaceOutcome


@torch.no_grad()
def evaluate(
    model: nn.Module, dataset: Dataset | SceneSet | Footage, device: torch.device, protocol: dict[str, float]
) -> tuple[AnyOutcome, list[Source]]:
    """Test on the set's own test examples or, if it names none, on all. Also gives those examples.

    Classes are matched by name.
    """
    if isinstance(dataset, SceneSet):
        for scene in dataset.train + dataset.test:
            scene.pixel_range = range_of(model)
    else:
        dataset.pixel_range = range_of(model)
    if isinstance(model, RobustPCA) and not isinstance(dataset, SceneSet):
        tested = [] if isinstance(dataset, Footage) else _sources(dataset, rows_of(dataset, model.classes, True))
        return measure_subspaces(model.to(device), dataset, protocol), tested
    if isinstance(model, BoxFinder) and isinstance(dataset, Footage):
        if dataset.labels is None or len(model.classes) > 1:
            raise InputError("Testing on a video takes a detector of one class, and a MOT file as data.labels.")
        return measure_on_footage(model.to(device), dataset), []
    if isinstance(model, BoxFinder) and isinstance(dataset, SceneSet):
        known = [name for name in dataset.classes if name in model.classes]
        if not known:
            raise InputError(f"{dataset.name} has no box of a class that the model knows: {', '.join(model.classes)}.")
        dataset = dataset.select(known)
        scenes = dataset.test or dataset.train
        tested = [(scene.digest, scene.source) for scene in scenes]
        if isinstance(model, PartDetector) and model.viewpoints:
            return measure_viewpoints(model.to(device), dataset, scenes), tested
        return measure_detector(model.to(device), dataset, scenes), tested
    if not (isinstance(model, ImageClassifier | VectorClassifier) and isinstance(dataset, Dataset)):
        raise InputError(f"The checkpoint holds a {type(model).__name__}, and not a whole classifier or detector.")
    outcome = _classify(model, dataset, device)
    return outcome, _sources(dataset, outcome.rows.tolist())


def _sources(dataset: Dataset, rows: list[int]) -> list[Source]:
    return [(dataset.digests[row], dataset.items[row]) for row in rows]


def _classify(model: ImageClassifier | VectorClassifier, dataset: Dataset, device: torch.device) -> Outcome:
    if unknown := [name for name in dataset.classes if name not in model.classes]:
        raise InputError(
            f"{dataset.name} has the class {unknown[0]!r}, but the model knows {', '.join(model.classes)}."
        )
    dataset = replace(dataset, known_classes=model.classes)
    rows = torch.arange(len(dataset)) if dataset.test is None else dataset.test.nonzero()[:, 0]
    if len(rows) == 0:
        raise InputError(f"{dataset.name} has no example to test.")
    model.to(device)
    if isinstance(model, ImageClassifier) and not dataset.holds_vectors:
        frame, framed_scores = model.frame, model.framed_scores

        def score(own: list[int]) -> Any:
            return torch.cat(
                [framed_scores(images) for _, images in framed_batches(dataset, own, frame, device, "Testing")]
            )

        scores = torch.stack(shared(score, rows.tolist())).cpu()
    elif isinstance(model, VectorClassifier) and dataset.holds_vectors and isinstance(dataset.items, Tensor):
        if dataset.open_ended:
            check_width(dataset.name, dataset.items[rows], model.width)
        elif dataset.items.shape[1] != model.width:
            raise InputError(f"The model takes {model.width} values, but {dataset.name} has {dataset.items.shape[1]}.")
        vectors = nn.functional.pad(dataset.items[rows], (0, model.width - dataset.items.shape[1]))
        scores = model(vectors.to(device)).cpu()
    else:
        raise InputError(f"The model cannot take {dataset.name}: one is for images and the other for vectors.")
    metrics = classification_metrics(scores, dataset.labels[rows], model.classes)
    metrics |= classification_metrics(scores, dataset.labels[rows], model.classes, "model")
    protocol = "A saved model, on " + ("all the examples." if dataset.test is None else "the set's own test examples.")
    return Outcome(dataset, protocol, rows, {"model": scores}, {"model": "Saved model"}, "model", model.cpu(), metrics)
