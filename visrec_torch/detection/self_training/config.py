"""The settings of self-training."""

from dataclasses import dataclass

from visrec_torch.detection.rigid.config import HOGConfig
from visrec_torch.errors import check_positive

MIN_OBJECTS = 10  # to learn from, under which no usual size or shape can be told


@dataclass(kw_only=True)
class SelfTrainingConfig:
    """How a detector learns from unlabelled video.

    Attributes:
        name: of the class.
        detector: what is trained, with its `rounds` of feedback.
        frames: how many each round looks at.
    """

    name: str
    detector: HOGConfig
    frames: int = 60

    def __post_init__(self) -> None:
        check_positive(frames=self.frames)
        self.name, self.frames = str(self.name), max(MIN_OBJECTS, int(self.frames))
