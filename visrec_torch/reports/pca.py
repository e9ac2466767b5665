"""Report sections for robust PCA."""

from collections.abc import Iterator

import torch
from torch import Tensor

from visrec_torch.reports.page import Block
from visrec_torch.tasks.pca import PCAResult


def stretched(eigenimage: Tensor) -> Tensor:
    """With zero as mid grey."""
    return 128 + 127 * eigenimage / eigenimage.abs().max().clamp(min=1e-12)


def results(result: PCAResult) -> Iterator[Block]:
    methods = {"clean": "PCA of the true images", "standard": "standard PCA", "robust": "robust PCA"}
    keys = ("error", "reconstruction")
    rows = [
        [
            title,
            *(f"{result.metrics[f'{key}/{name}']:.2f}" if f"{key}/{name}" in result.metrics else "–" for key in keys),
        ]
        for name, title in methods.items()
    ]
    note = "The error is between the true images and their projections. The next column starts from the covered ones."
    yield Block("Errors", note, ["Method", "Error", "From covered images"], rows, printed=True)


def pictures(result: PCAResult, count: int = 10) -> Iterator[Block]:
    model = result.model
    for name, mean, basis, examples in zip(
        model.classes[:count], model.mean, model.basis, result.pictures, strict=False
    ):
        block = Block(name)
        for caption, images in (examples | {"mean and eigenimages": [mean, *map(stretched, basis[:9])]}).items():
            block.add_picture(torch.cat(list(images), 1)[None], caption, 80)
        yield block
