"""What a whole model says about itself, so that `predict` and `export` need not know its kind."""

from typing import Any

from torch import Tensor

from visrec_torch._utils.fusing import FusesAsOne
from visrec_torch.predictions import Prediction, Result


class Predictor(FusesAsOne):
    """A whole model, from raw input to named classes. As it stands, it is a classifier of images.

    A new kind overrides the methods in which it differs. None of them is exported: only `forward` is.
    """

    classes: list[str]

    def vector_width(self) -> int | None:
        """The number of values in each row that it takes, or `None` if it takes images."""
        return None

    def prepare(self, image: Tensor) -> Tensor:
        """Whatever can be done to one decoded image on the CPU, ahead of its batch."""
        return image

    def class_scores(self, inputs: Any) -> Tensor:
        """`[N, classes]` for a batch of rows or of `prepare`d images."""
        return self(inputs)

    def answer(self, inputs: Any, threshold: float | None) -> list[Result]:
        """What `predict` gives for each of a batch. It adds where each came from."""
        return [Prediction.from_scores(self.classes, row, threshold) for row in self.class_scores(inputs).tolist()]
