"""The settings of the robust PCA experiment, and the corrupted images that they describe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.images import in_threads
from visrec_torch.data.video_dataset import VideoDataset, spread_over
from visrec_torch.errors import InputError, check_positive
from visrec_torch.subspace.model import grey_thumbnails


@dataclass(kw_only=True)
class PCAConfig:
    """How images are corrupted, and the subspaces that are learnt from them.

    Attributes:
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
        self, dataset: Dataset | VideoDataset, name: str, generator: torch.Generator, testing: bool = False
    ) -> tuple[Tensor, Tensor]:
        """A class's true images `[N, size, size]`, and the ones that are seen. `testing` takes the test part."""

        def small(image: Tensor) -> Tensor:
            return grey_thumbnails([image], self.size, self.size)[0]

        if isinstance(dataset, VideoDataset):
            span = dataset.test if testing else dataset.train
            numbers = spread_over(span, max(50, min(400, math.ceil(len(span) / 8))))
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
