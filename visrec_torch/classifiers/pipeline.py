"""Whole classifiers, from raw input to scores `[N, classes]`, whose argmax is the answer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch.features.images import Frame, Images, Mirror, is_empty
from visrec_torch.predictor import Predictor


class ImageClassifier(Predictor):
    """A whole classifier, from images to class scores, whose argmax is the answer.

    Args:
        classes: their names.
        features: a module from images to the head's input.
        head: a module from those features to scores.
        frame: crops and shrinks each image first. The default shrinks to 512 pixels.
        mirror: average the scores of each image and of its mirror image.

    Shape:
        A list of uint8 `[3, H, W]` of any sizes, or one `[N, 3, H, W]` tensor, to `[N, classes]`.

    Example:
        >>> import torch, visrec_torch
        >>> from visrec_torch import classifiers, features
        >>> head = classifiers.Affine(torch.tensor([[-1.0], [1.0]]), torch.zeros(2))
        >>> model = classifiers.ImageClassifier(["dark", "light"], features.Thumbnail(1, 1), head)
        >>> visrec_torch.predict(model, torch.zeros(3, 8, 8, dtype=torch.uint8))[0].label
        'dark'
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
    """A whole classifier, from vectors to class scores, whose argmax is the answer.

    Args:
        classes: their names.
        features: a module from the rows to the head's input.
        head: a module from those features to scores.
        width: the number of values in a row.

    Shape:
        `[N, width]` to `[N, classes]`.

    Example:
        >>> import torch, visrec_torch
        >>> from visrec_torch import classifiers, features
        >>> head = classifiers.Affine(torch.tensor([[-1.0], [1.0]]), torch.zeros(2))
        >>> model = classifiers.VectorClassifier(["low", "high"], features.Vectors(), head, width=1)
        >>> visrec_torch.predict(model, [[2.0]])[0].label
        'high'
    """

    classes: list[str]

    def __init__(self, classes: Sequence[str], features: nn.Module, head: nn.Module, width: int) -> None:
        super().__init__()
        self.classes = list(classes)
        self.features = features
        self.head = head
        self.width = width

    def vector_width(self) -> int:
        return self.width

    def forward(self, rows: Tensor) -> Tensor:
        if rows.dim() != 2 or rows.shape[1] != self.width:
            raise ValueError(f"This classifier takes rows of {self.width} values, as [N, {self.width}].")
        return self.head(self.features(rows)).float()
