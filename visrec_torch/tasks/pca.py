"""Robust PCA beside standard PCA, on images that are covered on purpose so that the truth is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.fingerprints import Source, Training
from visrec_torch.data.kinds import Data, as_views
from visrec_torch.data.video_dataset import VideoDataset, spread_over
from visrec_torch.errors import InputError
from visrec_torch.subspace import RobustPCA, fit_pca
from visrec_torch.subspace.config import PCAConfig, rows_of
from visrec_torch.tasks.base import Task


@dataclass
class PCAResult:
    """`pictures` has, for each class, some images of each kind."""

    dataset: Dataset | VideoDataset
    protocol: str
    model: RobustPCA
    metrics: dict[str, float]
    pictures: list[dict[str, Tensor]]


def _compare(robust: RobustPCA, truth: Tensor, seen: Tensor) -> dict[str, Any]:
    """Sums of squared errors, and pictures. `robust` has one subspace, and the other two are fitted here."""
    rank, shown = robust.basis.shape[1], spread_over(range(len(seen)), 10)
    clean, standard = (fit_pca(images, rank, robust=False)[0] for images in (truth, seen))
    truth, seen = truth[None], seen[None]
    _, explained, inliers = robust.explain(seen, torch.ones_like(seen))
    images_by_key = {
        f"error/{name}": subspace.project(truth)
        for name, subspace in (("clean", clean), ("standard", standard), ("robust", robust))
    }
    images_by_key |= {"reconstruction/standard": standard.project(seen), "reconstruction/robust": explained}
    pictures = {
        "input": seen,
        "outliers": 255 * (1 - inliers),
        "standard": images_by_key["reconstruction/standard"],
        "robust": explained,
    }
    return {
        "squares": {key: float((images - truth).square().sum()) for key, images in images_by_key.items()},
        "pixels": truth.numel(),
        "pictures": {key: images[0, shown].cpu() for key, images in pictures.items()},
    }


def _outcome(dataset: Dataset | VideoDataset, model: RobustPCA, comparisons: Sequence[dict[str, Any]]) -> PCAResult:
    pixels = sum(comparison["pixels"] for comparison in comparisons)
    metrics = {
        key: (sum(comparison["squares"][key] for comparison in comparisons) / pixels) ** 0.5
        for key in comparisons[0]["squares"]
    }
    protocol = f"Subspaces of rank {model.basis.shape[1]}. Errors are root mean squares, in greys from 0 to 255."
    metrics["error"] = metrics["error/robust"]
    return PCAResult(dataset, protocol, model.cpu(), metrics, [comparison["pictures"] for comparison in comparisons])


def _classes(dataset: Dataset | VideoDataset) -> list[str]:
    if isinstance(dataset, Dataset) and dataset.holds_vectors:
        raise InputError(f"Robust PCA takes images, and {dataset.name} holds vectors.")
    return ["scene"] if isinstance(dataset, VideoDataset) else dataset.classes


CORRUPTION = ("occlusion", "lighting")
_TENSORS = ("mean", "basis", "variances", "spread")


def evaluate_subspaces(model: RobustPCA, dataset: Dataset | VideoDataset, protocol: dict[str, float]) -> PCAResult:
    """A saved model on its classes' test images, with new occluders. `protocol` has the corruption it trained with."""
    corruption: dict[str, Any] = {key: protocol[key] for key in CORRUPTION if key in protocol}
    config, comparisons = PCAConfig(size=model.mean.shape[1], **corruption), []
    generator = torch.Generator().manual_seed(2**32)  # no training run has this seed
    names = [name for name in model.classes if name in _classes(dataset)]
    names = [name for name in names if isinstance(dataset, VideoDataset) or rows_of(dataset, [name], True)]
    if not names:
        raise InputError(f"{dataset.name} has no class that the model knows: {', '.join(model.classes)}.")
    rows = [model.classes.index(name) for name in names]
    for name, row in zip(names, rows, strict=True):
        subspace = RobustPCA([name], *(getattr(model, key)[row : row + 1] for key in _TENSORS))
        comparisons.append(
            _compare(subspace, *(t.to(model.mean.device) for t in config.views(dataset, name, generator, True)))
        )
    result = _outcome(dataset, RobustPCA(names, *(getattr(model, key)[rows] for key in _TENSORS)), comparisons)
    result.protocol += f" A square covers {config.occlusion:.0%} of each image."
    return result


class PCATask(Task):
    """A round for each class. The robust fit sees only the covered images."""

    name = "subspace"
    config_class = PCAConfig
    evaluates = (RobustPCA,)
    metric_names = ("error",)

    result: PCAResult

    def __init__(self, config: PCAConfig, dataset: Dataset | VideoDataset, seed: int) -> None:
        super().__init__()
        self.config = config
        self.dataset = dataset
        self.seed = seed
        self.classes = _classes(dataset)
        self.round_count = len(self.classes)
        self.rank = config.rank or (3 if isinstance(dataset, VideoDataset) else 8)
        for name in self.classes:
            count = len(dataset.train) if isinstance(dataset, VideoDataset) else list(dataset.targets).count(name)
            if count <= self.rank:
                raise InputError(f"{name!r} has {count} images, too few for rank {self.rank}. Lower model.rank.")

    @classmethod
    def training_data(cls, dataset: Data) -> Dataset | VideoDataset:
        return as_views(dataset)

    @classmethod
    def evaluation_data(cls, dataset: Data) -> tuple[Dataset | VideoDataset, str]:
        return as_views(dataset), "subspace_report"

    @classmethod
    def evaluate(
        cls, model: RobustPCA, dataset: Dataset | VideoDataset, device: torch.device, protocol: dict[str, float]
    ) -> tuple[PCAResult, list[Source]]:
        tested = [] if isinstance(dataset, VideoDataset) else dataset.sources(rows_of(dataset, model.classes, True))
        return evaluate_subspaces(model.to(device), dataset, protocol), tested

    def training_record(self) -> Training:
        dataset = self.dataset
        protocol = {key: getattr(self.config, key) for key in CORRUPTION}
        sources = [] if isinstance(dataset, VideoDataset) else dataset.sources(range(len(dataset)))
        return Training.of(sources, protocol)

    def run_round(self, number: int) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(1000 * self.seed + number)
        truth, seen = (t.to(self.device) for t in self.config.views(self.dataset, self.classes[number], generator))
        robust = fit_pca(seen, self.rank)[0]
        comparison = _compare(robust, truth, seen) | {key: getattr(robust, key).cpu() for key in _TENSORS}
        if number == self.round_count - 1:
            comparisons = [*self.finished, comparison]
            model = RobustPCA(self.classes, *(torch.cat([each[key] for each in comparisons]) for key in _TENSORS))
            self.result = _outcome(self.dataset, model, comparisons)
            self.result.metrics["validation_error"] = self.result.metrics["error"]
        return comparison
