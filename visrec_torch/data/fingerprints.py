"""Recognising the examples that trained a model, even once its file has moved or the images were saved again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from visrec_torch.data.near_copies import THUMBNAIL_SIDE
from visrec_torch.data.survey import thumbnails_of

Source = tuple[str, object]  # an example's digest, and its file if it has one
_SIDE = 16  # of the cosine coefficients whose signs are a perceptual hash
_MOST_DIFFERENT = 12  # of its 256 bits. Saving as JPEG changes up to about 10, and other photos differ in 90 or more


@dataclass
class Training:
    """What a model remembers of its training. No example can be rebuilt from it.

    Attributes:
        digests: uint8 `[N, 6]`, the start of each example's hash.
        looks: uint8 `[images, 32]`, a perceptual hash of each image file.
        protocol: settings that an evaluation must repeat.
    """

    digests: Tensor
    looks: Tensor
    protocol: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, sources: Sequence[Source], protocol: dict[str, float] | None = None) -> "Training":
        looks = _looks(sources)
        digests = np.frombuffer(bytes.fromhex("".join(digest[:12] for digest, _ in sources)), np.uint8)
        return cls(
            torch.tensor(digests).view(-1, 6), torch.tensor(np.array(looks, np.uint8)).view(-1, 32), protocol or {}
        )

    def count_among(self, sources: Sequence[Source]) -> int:
        """How many of these examples trained the model, or are copies of one that did."""
        known = {row.tobytes().hex() for row in self.digests.numpy()}
        others = [(digest, item) for digest, item in sources if digest[:12] not in known]
        looks = _looks(others if len(self.looks) else [])
        copies = 0
        if looks:
            trained, tested = (
                2 * torch.from_numpy(np.unpackbits(bits, 1)).float() - 1
                for bits in (self.looks.numpy(), np.array(looks))
            )
            agreements = torch.cat([(part @ trained.T).amax(1) for part in tested.split(256)])
            copies = int((agreements >= _SIDE**2 - 2 * _MOST_DIFFERENT).sum())
        return len(sources) - len(others) + copies


def _looks(sources: Sequence[Source]) -> list[np.ndarray]:
    """The signs of each thumbnail's lowest cosine coefficients, packed. A flat image has none."""
    waves = np.cos(np.arange(_SIDE)[:, None] * (np.arange(THUMBNAIL_SIDE) + 0.5) * np.pi / THUMBNAIL_SIDE)
    thumbnails = thumbnails_of([(digest, item) for digest, item in sources if isinstance(item, Path)])
    return [np.packbits(waves @ grey @ waves.T > 0) for grey in thumbnails if grey.std() > 1]
