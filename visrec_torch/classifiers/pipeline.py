"""Whole classifiers, from raw input to scores `[N, classes]`, whose argmax is the answer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch.features.images import Frame, Images, Mirror, is_empty
from visrec_torch.predictor import Predictor


class ImageClassifier(Predictor):
    """Takes a list of uint8 `[3, H, W]` images of any sizes, or one `[N, 3, H, W]` tensor.

    With `mirror`, the scores of an image and of its mirror image are averaged.
    """

    classes: list[str]

    def __init__(
        self,
        classes: Sequence[str],
        features: nn.Module,
        head: nn.Module,
        frame: Frame | None = None,
        mirror: bool = False,
    ) -> None:
        super().__init__()
        self.classes, self.features, self.head = list(classes), features, head
        self.frame, self.mirror, self.flip = frame or Frame(), mirror, Mirror()

    def forward(self, images: Images) -> Tensor:
        if is_empty(images):
            return torch.zeros(0, len(self.classes))
        return self.class_scores(self.frame(images))

    def prepare(self, image: Tensor) -> Tensor:
        return self.frame.change(image[None])[0]

    def class_scores(self, images: Images) -> Tensor:
        """Scores for images that `frame` has seen already. Their values may be any floats."""
        scores = self.head(self.features(images))
        if self.mirror:
            scores = (scores + self.head(self.features(self.flip(images)))) / 2
        return scores.float()


class VectorClassifier(Predictor):
    """Takes `[N, width]`."""

    classes: list[str]

    def __init__(self, classes: Sequence[str], features: nn.Module, head: nn.Module, width: int) -> None:
        super().__init__()
        self.classes, self.features, self.head, self.width = list(classes), features, head, width

    def vector_width(self) -> int:
        return self.width

    def forward(self, rows: Tensor) -> Tensor:
        if rows.dim() != 2 or rows.shape[1] != self.width:
            raise ValueError(f"This classifier takes rows of {self.width} values, as [N, {self.width}].")
        return self.head(self.features(rows)).float()
