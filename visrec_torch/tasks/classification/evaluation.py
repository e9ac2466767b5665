"""Testing a saved classifier on a data set."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from visrec_torch._utils.processes import shared
from visrec_torch.classifiers import ImageClassifier, VectorClassifier
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.formats.libsvm import check_width
from visrec_torch.errors import InputError
from visrec_torch.metrics import classification_metrics
from visrec_torch.tasks.classification.extraction import framed_batches
from visrec_torch.tasks.classification.result import ClassificationResult


def evaluate_classifier(
    model: ImageClassifier | VectorClassifier, dataset: Dataset, device: torch.device
) -> ClassificationResult:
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
        frame, class_scores = model.frame, model.class_scores

        def score(share: list[int]) -> Any:
            return torch.cat(
                [class_scores(images) for _, images in framed_batches(dataset, share, frame, device, "Testing")]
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
    return ClassificationResult(
        dataset, protocol, rows, {"model": scores}, {"model": "Saved model"}, "model", model.cpu(), metrics
    )
