"""The fold loop that every classifier is trained and tested in."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from visrec_torch._utils import processes
from visrec_torch._utils.progress import say
from visrec_torch.classifiers.pipeline import ImageClassifier, VectorClassifier
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.examples import Examples, Pool
from visrec_torch.data.fingerprints import Source, Training
from visrec_torch.data.folds import assign_folds
from visrec_torch.data.kinds import Data, as_labelled
from visrec_torch.errors import InputError
from visrec_torch.metrics import classification_metrics
from visrec_torch.tasks.base import Task
from visrec_torch.tasks.classification.config import ClassificationConfig
from visrec_torch.tasks.classification.evaluation import evaluate_classifier
from visrec_torch.tasks.classification.extraction import Extracted, extract
from visrec_torch.tasks.classification.fold import Encoded, Fold
from visrec_torch.tasks.classification.result import ClassificationResult


class ClassificationTask(Task):
    """A round for each fold, and a last one that trains the kept method on everything.

    A set with test examples of its own has one round, whose model is the one kept.
    """

    name = "classification"
    config_class = ClassificationConfig
    evaluates = (ImageClassifier, VectorClassifier)
    metric_names = "accuracy", "error", "balanced_accuracy", "balanced_error"

    extracted: Extracted
    result: ClassificationResult

    def __init__(self, config: ClassificationConfig, dataset: Dataset, seed: int) -> None:
        super().__init__()
        self.config, self.dataset, self.seed = config, dataset, seed
        self.encoded: dict[int, Encoded] = {}
        self.fixed_pools: dict[tuple[str, ...], Pool] = {}
        self.ahead: dict[int, dict[str, Any]] = {}
        _check(config, dataset)
        if dataset.test is None:
            count = len(dataset) if dataset.leave_one_out else config.folds
            numbers = assign_folds(dataset.labels, dataset.groups, count, seed)
            self.tests = numbers == numbers.unique()[:, None]
            self.trainings = ~self.tests
            self.round_count = len(self.tests) + 1
            apart = "subject" if dataset.subjects else "example"
            self.protocol = f"{len(self.tests)}-fold cross-validation, with no {apart} on both sides."
        else:
            leaked = ~dataset.test & torch.isin(dataset.groups, dataset.groups[dataset.test])
            if leaked.any():
                say(f"{int(leaked.sum())} training images are left out: their content or subject is in the test set.")
            self.tests = dataset.test[None]
            self.trainings = ~(dataset.test | leaked)[None]
            self.round_count = 1
            self.protocol = "Trained and tested on the set's own split."
        if min(len(dataset.labels[training].unique()) for training in self.trainings) < 2:
            raise InputError(
                f"{dataset.name} is too small: with its test part set aside, fewer than two classes are left."
            )

    @classmethod
    def build_config(cls, settings: dict[str, Any], instantiate: Callable[[Any], Any]) -> ClassificationConfig:
        return ClassificationConfig.from_settings(settings, instantiate)

    @classmethod
    def training_data(cls, dataset: Data) -> Dataset:
        return as_labelled(dataset)

    @classmethod
    def evaluation_data(cls, dataset: Data) -> tuple[Dataset, str]:
        return as_labelled(dataset), "report"

    @classmethod
    def evaluate(
        cls, model: Any, dataset: Dataset, device: torch.device, protocol: dict[str, float]
    ) -> tuple[ClassificationResult, list[Source]]:
        result = evaluate_classifier(model, dataset, device)
        return result, dataset.sources(result.rows.tolist())

    def training_record(self) -> Training:
        rows = self.trainings.any(0).nonzero()[:, 0].tolist()
        return Training.of(self.dataset.sources(rows))

    def on_train_start(self) -> None:
        self.extracted = extract(self.config, self.dataset, self.device)

    def run_round(self, number: int) -> dict[str, Any]:
        if number == len(self.tests):
            fold = self._fold(number)
            self._finish(self.finished, fold)
            return {}
        if self.round_count == 1:
            fold = self._fold(0)
            result = self._test(0, fold)
            self._finish([result], fold)
            return result
        if number not in self.ahead:  # each process takes a fold, and the later ones wait for their rounds
            numbers = range(number, min(number + processes.count(), len(self.tests)))
            results = processes.shared(lambda share: [self._test(n, self._fold(n)) for n in share], numbers)
            self.ahead = dict(zip(numbers, results, strict=True))
        return self.ahead[number]

    def _test(self, number: int, fold: Fold) -> dict[str, Any]:
        rows = self.tests[number].nonzero()[:, 0]
        result: dict[str, Any] = {"rows": rows, "scores": {}, "metrics": {}, "details": {}}
        for method in self.config.methods:
            fitted = fold.fit(method)
            result["scores"][method] = fold.score(method, rows.to(self.device)).cpu()
            result["metrics"][f"validation_accuracy/{method}"] = fitted.details.get("accuracy", fitted.validation)
            if "balanced_accuracy" in fitted.details:
                result["metrics"][f"validation_balanced_accuracy/{method}"] = fitted.details["balanced_accuracy"]
            if "support_share" in fitted.details:
                result["metrics"][f"support_share/{method}"] = fitted.details["support_share"]
        for name, study in self.config.studies.items():
            models = {method: fold.model(self.dataset, method) for method in self.config.methods}
            metrics, result["details"][name] = study(models, self.dataset, rows, self.seed)
            result["metrics"] |= metrics
        return result

    def _examples(self, training: Tensor, number: int) -> Examples:
        source, dataset = self.extracted.source, self.dataset
        labels = dataset.labels.to(source.device)[source]
        groups = dataset.groups.to(source.device)[source]
        rows = torch.arange(len(source), device=source.device)
        everything = Examples(Pool([]), rows, labels, groups, self.extracted.variant == 0, len(dataset.classes))
        return replace(everything[training.to(source.device)[source]], seed=1000 * self.seed + number)

    def _fold(self, number: int) -> Fold:
        """Of this round. The round after the last test trains on everything."""
        trainings = torch.cat([self.trainings, torch.ones_like(self.trainings[:1])])
        count = min(self.config.feature_folds, len(self.tests))
        blocks = torch.arange(len(trainings)) * count // len(self.tests)
        block = int(blocks[number])
        if block not in self.encoded:
            examples = self._examples(trainings[blocks == block].all(0), block)
            self.encoded = {block: Encoded(self.config, self.extracted, examples, self.fixed_pools)}
        return Fold(self.encoded[block], self._examples(trainings[number], number))

    def _finish(self, results: list[dict[str, Any]], fold: Fold) -> None:
        dataset, methods = self.dataset, self.config.methods
        rows = torch.cat([result["rows"] for result in results])
        scores = {method: torch.cat([result["scores"][method] for result in results]) for method in methods}
        sizes = [len(result["rows"]) for result in results]
        means = {key: fmean((result["metrics"][key] for result in results), sizes) for key in results[0]["metrics"]}
        balanced = all(getattr(method.learner, "balanced", False) for method in methods.values())
        merit = "validation_balanced_accuracy" if balanced else "validation_accuracy"
        kept = self.config.keep or max(
            methods, key=lambda method: means.get(f"{merit}/{method}", means[f"validation_accuracy/{method}"])
        )

        metrics = classification_metrics(scores[kept], dataset.labels[rows], dataset.classes)
        for prefix in ("validation", "validation_balanced"):
            if (validation := means.get(f"{prefix}_accuracy/{kept}")) is not None:
                metrics |= {f"{prefix}_accuracy": validation, f"{prefix}_error": 1 - validation}
        if missed := [name for name in dataset.classes if metrics.get(f"class_error/{name}") == 1]:
            self.warning = f"Not learnt, and never recognised in the test: {', '.join(missed)}. Add more examples."
        for method in methods:
            metrics |= classification_metrics(scores[method], dataset.labels[rows], dataset.classes, method)
        details = {
            key: value.cpu() if isinstance(value, Tensor) else value for key, value in fold.fit(kept).details.items()
        }
        if "support" in details:
            details["support"] = self.extracted.source.cpu()[details["support"]]
        titles = {name: method.title or name for name, method in methods.items()}
        model = fold.model(dataset, kept).cpu()
        self.result = ClassificationResult(
            dataset,
            self.protocol,
            rows,
            scores,
            titles,
            kept,
            model,
            metrics | means,
            details | results[0]["details"],
        )


def _check(config: ClassificationConfig, dataset: Dataset) -> None:
    if len(dataset.classes) < 2:
        content = f"only the class {dataset.classes[0]!r}" if dataset.classes else "no labelled example"
        raise InputError(f"{dataset.name} has {content}. A classifier needs at least two classes.")
    if dataset.holds_vectors != (config.frame is None):
        advice = "vectors: use experiment=svm" if dataset.holds_vectors else "images: use experiment=classify"
        raise InputError(f"This experiment cannot take {dataset.name}, which holds {advice}.")
    if dataset.test is not None and not dataset.test.any():
        raise InputError(f"{dataset.name} has none of its test examples.")
