"""Robust PCA beside standard PCA, on images that are covered on purpose so that the truth is known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.fingerprints import Training
from visrec_torch.data.footage import Footage, spread_over
from visrec_torch.data.images import in_threads
from visrec_torch.errors import InputError, check_positive
from visrec_torch.subspace import RobustPCA, fit_pca
from visrec_torch.subspace.model import grey_thumbnails
from visrec_torch.tasks.rounds import RoundTask


@dataclass(kw_only=True)
class SubspaceDesign:
    """Attributes:
    rank: of each subspace. `None` is 8, or 3 for a video.
    size: of the square grey images.
    occlusion: the share of each image that one square in a random grey covers.
    lighting: for a video, the most that a random ramp changes the light, in level and along each axis.
    """

    rank: int | None = None
    size: int = 64
    occlusion: float = 0.2
    lighting: float = 0.2

    def __post_init__(self) -> None:
        check_positive(rank=self.rank, size=self.size)
        if not (isinstance(self.size, int) and 8 <= self.size <= 512):
            raise InputError(f"size must be a whole number from 8 to 512, not {self.size}.")
        if not (0 <= self.occlusion < 1 and 0 <= self.lighting <= 1 / 3):
            raise InputError("occlusion must be from 0 to under 1, and lighting from 0 to 1/3.")

    def views(
        self, dataset: Dataset | Footage, name: str, generator: torch.Generator, testing: bool = False
    ) -> tuple[Tensor, Tensor]:
        """A class's true images `[N, size, size]`, and the ones that are seen. `testing` takes the test part."""

        def small(image: Tensor) -> Tensor:
            return grey_thumbnails([image], self.size, self.size)[0]

        if isinstance(dataset, Footage):
            span = dataset.test if testing else dataset.train
            numbers = spread_over(span, max(50, min(400, -(-len(span) // 8))))
            frames = torch.stack([small(image) for _, image in dataset.frames(numbers)])
            slopes = self.lighting * (2 * torch.rand(3, len(frames), 1, 1, generator=generator) - 1)
            ramp = torch.linspace(-1, 1, self.size)
            light = 1 + slopes[0] + slopes[1] * ramp + slopes[2] * ramp[:, None]
            truth, seen = frames.median(0).values * light, frames * light
        else:
            rows = rows_of(dataset, [name], testing)
            truth = seen = torch.stack(list(in_threads(lambda row: small(dataset.load(row)), rows)))
        side = round(self.size * self.occlusion**0.5)
        places = torch.arange(self.size) - torch.randint(self.size - side + 1, (2, len(seen), 1), generator=generator)
        rows_in, columns_in = (places >= 0) & (places < side)
        greys = 255 * torch.rand(len(seen), 1, 1, generator=generator)
        return truth, torch.where(rows_in[:, :, None] & columns_in[:, None], greys, seen)


def rows_of(dataset: Dataset, classes: Sequence[str], testing: bool) -> list[int]:
    """Training takes all the images of these classes, and `testing` the set's own test part, if it has one."""
    tested = dataset.test.tolist() if testing and dataset.test is not None else [True] * len(dataset)
    return [row for row, target in enumerate(dataset.targets) if tested[row] and target in classes]


@dataclass
class SubspaceOutcome:
    """`pictures` has, for each class, some images of each kind."""

    dataset: Dataset | Footage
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
    results = {
        f"error/{name}": own.project(truth)
        for name, own in (("clean", clean), ("standard", standard), ("robust", robust))
    }
    results |= {"reconstruction/standard": standard.project(seen), "reconstruction/robust": explained}
    pictures = {
        "input": seen,
        "outliers": 255 * (1 - inliers),
        "standard": results["reconstruction/standard"],
        "robust": explained,
    }
    return {
        "squares": {key: float((images - truth).square().sum()) for key, images in results.items()},
        "pixels": truth.numel(),
        "pictures": {key: images[0, shown].cpu() for key, images in pictures.items()},
    }


def _outcome(dataset: Dataset | Footage, model: RobustPCA, results: Sequence[dict[str, Any]]) -> SubspaceOutcome:
    pixels = sum(own["pixels"] for own in results)
    metrics = {key: (sum(own["squares"][key] for own in results) / pixels) ** 0.5 for key in results[0]["squares"]}
    protocol = f"Subspaces of rank {model.basis.shape[1]}. Errors are root mean squares, in greys from 0 to 255."
    metrics["error"] = metrics["error/robust"]
    return SubspaceOutcome(dataset, protocol, model.cpu(), metrics, [own["pictures"] for own in results])


def _classes(dataset: Dataset | Footage) -> list[str]:
    if isinstance(dataset, Dataset) and dataset.holds_vectors:
        raise InputError(f"Robust PCA takes images, and {dataset.name} holds vectors.")
    return ["scene"] if isinstance(dataset, Footage) else dataset.classes


CORRUPTION = ("occlusion", "lighting")
_TENSORS = ("mean", "basis", "variances", "spread")


def measure_subspaces(model: RobustPCA, dataset: Dataset | Footage, protocol: dict[str, float]) -> SubspaceOutcome:
    """A saved model on its classes' test images, with new occluders. `protocol` has the corruption it trained with."""
    corruption: dict[str, Any] = {key: protocol[key] for key in CORRUPTION if key in protocol}
    design, results = SubspaceDesign(size=model.mean.shape[1], **corruption), []
    generator = torch.Generator().manual_seed(2**32)  # no training run has this seed
    names = [name for name in model.classes if name in _classes(dataset)]
    names = [name for name in names if isinstance(dataset, Footage) or rows_of(dataset, [name], True)]
    if not names:
        raise InputError(f"{dataset.name} has no class that the model knows: {', '.join(model.classes)}.")
    rows = [model.classes.index(name) for name in names]
    for name, row in zip(names, rows, strict=True):
        own = RobustPCA([name], *(getattr(model, key)[row : row + 1] for key in _TENSORS))
        results.append(_compare(own, *(t.to(model.mean.device) for t in design.views(dataset, name, generator, True))))
    outcome = _outcome(dataset, RobustPCA(names, *(getattr(model, key)[rows] for key in _TENSORS)), results)
    outcome.protocol += f" A square covers {design.occlusion:.0%} of each image."
    return outcome


class SubspaceTask(RoundTask):
    """A round for each class. The robust fit sees only the covered images."""

    outcome: SubspaceOutcome

    def __init__(self, design: SubspaceDesign, dataset: Dataset | Footage, seed: int) -> None:
        super().__init__()
        self.design, self.dataset, self.seed, self.classes = design, dataset, seed, _classes(dataset)
        self.round_count, self.rank = len(self.classes), design.rank or (3 if isinstance(dataset, Footage) else 8)
        for name in self.classes:
            count = len(dataset.train) if isinstance(dataset, Footage) else list(dataset.targets).count(name)
            if count <= self.rank:
                raise InputError(f"{name!r} has {count} images, too few for rank {self.rank}. Lower model.rank.")

    def training_record(self) -> Training:
        dataset, protocol = self.dataset, {key: getattr(self.design, key) for key in CORRUPTION}
        sources = [] if isinstance(dataset, Footage) else list(zip(dataset.digests, dataset.items, strict=True))
        return Training.of(sources, protocol)

    def run_round(self, number: int) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(1000 * self.seed + number)
        truth, seen = (t.to(self.device) for t in self.design.views(self.dataset, self.classes[number], generator))
        robust = fit_pca(seen, self.rank)[0]
        result = _compare(robust, truth, seen) | {key: getattr(robust, key).cpu() for key in _TENSORS}
        if number == self.round_count - 1:
            results = [*self.finished, result]
            model = RobustPCA(self.classes, *(torch.cat([own[key] for own in results]) for key in _TENSORS))
            self.outcome = _outcome(self.dataset, model, results)
            self.outcome.metrics["validation_error"] = self.outcome.metrics["error"]
        return result
