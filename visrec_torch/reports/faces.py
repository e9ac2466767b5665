"""The support faces of a two-class SVM on thumbnails."""

from collections.abc import Iterator

import torch

from visrec_torch.classifiers import KernelMachines
from visrec_torch.features import Thumbnail
from visrec_torch.kernels.vector import squared_distances
from visrec_torch.reports.page import Block
from visrec_torch.tasks.classification.result import ClassificationResult


def support_faces(result: ClassificationResult, count: int = 12) -> Iterator[Block]:
    """Support vectors of opposite classes, paired by distance."""
    machines = getattr(result.model.head, "machines", None)
    thumbnail = result.model.features
    if not (isinstance(machines, KernelMachines) and isinstance(thumbnail, Thumbnail) and len(machines.bias) == 1):
        return
    faces = machines.vectors + machines.origin
    examples = result.details["support"]
    first = machines.columns[machines.coefficients < 0]
    second = machines.columns[machines.coefficients > 0]
    distances = squared_distances(faces[first], faces[second])
    left, right = result.dataset.classes
    block = Block("Support faces", f"The closest pairs across the boundary: {left} on the left, {right} on the right.")
    for _ in range(count):
        i, j = divmod(int(distances.argmin()), len(second))
        if distances[i, j].isinf():
            break
        pair = (faces[torch.stack([first[i], second[j]])] + 0.5).where(thumbnail.mask > 0, 1) * 255
        block.add_picture(torch.hstack(tuple(pair.view(2, thumbnail.height, -1)))[None], height=5 * thumbnail.height)
        # A face appears once, and so does not come back as its own mirror image.
        distances[examples[first] == examples[first[i]]] = torch.inf
        distances[:, examples[second] == examples[second[j]]] = torch.inf
    yield block
