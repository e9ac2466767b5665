"""A detector that learns from a fixed camera's frames, with labels that it makes itself (Roth et al. 2005)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from visrec_torch.data.images import read_image
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.boxes import clipped, overlaps
from visrec_torch.detection.designs import HOGDesign
from visrec_torch.detection.detector import Detector
from visrec_torch.detection.motion import Background, shrunk
from visrec_torch.detection.verifier import ACCEPTED, REJECTED, UNSURE, Geometry, Verifier
from visrec_torch.errors import InputError, check_positive
from visrec_torch.progress import track

_LEAST = 10  # objects to learn from


@dataclass(kw_only=True)
class SelfTraining:
    """Attributes:
    name: of the class.
    detector: what is trained, with its `rounds` of feedback.
    frames: how many each round looks at.
    """

    name: str
    detector: HOGDesign
    frames: int = 60

    def __post_init__(self) -> None:
        check_positive(frames=self.frames)
        self.name, self.frames = str(self.name), max(_LEAST, int(self.frames))


@dataclass
class Judged:
    """A frame's boxes with the verdict on each, and the blobs of all that moves in it."""

    path: Path
    boxes: Tensor
    verdicts: Tensor
    blobs: Tensor

    def scene(self, name: str, verdict: int = ACCEPTED) -> Scene:
        """The boxes with this verdict are its objects, and all that is in doubt is difficult."""
        objects, unsure = self.boxes[self.verdicts == verdict], self.boxes[self.verdicts == UNSURE]
        explained = (overlaps(self.blobs, objects)[0] > 0.5).any(1)
        boxes = torch.cat([objects, unsure, self.blobs[~explained]]).cpu()
        return Scene(self.path, boxes, [name] * len(boxes), torch.arange(len(boxes)) >= len(objects))


class Watcher:
    """What frames of one size teach without labels: the background, and how the things that move look."""

    def __init__(self, paths: Sequence[Path], device: torch.device) -> None:
        self.device = device
        self.background = Background.learn(torch.stack([shrunk(self.load(p)) for p in paths[:: -(-len(paths) // 64)]]))
        blobs = [self.look(self.load(path))[2] for path in track(paths, "Motion", len(paths))]
        self.size = self.background.scene.new_tensor(self.load(paths[0]).shape[:0:-1])
        blobs = [own[self._is_whole(own)] for own in blobs]
        if sum(map(len, blobs)) < _LEAST:
            raise InputError(
                f"Nothing moves in this video, or too little: it takes {_LEAST} views of a whole moving object."
            )
        every = torch.cat(blobs)
        self.geometry = Geometry.learn(every[:: -(-len(every) // 3000)])
        patches = []
        for path, own in zip(paths, blobs, strict=True):
            if len(own):
                image = self.load(path)
                patches.append(self._patches(*self.look(image)[:2], own))
        self.verifier = Verifier.learn(self.geometry, every, torch.cat(patches, 1))

    def load(self, path: Path) -> Tensor:
        return read_image(path).to(self.device)

    def look(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The shrunk frame, its mask of motion, and the blobs in the image's own pixels."""
        frame = shrunk(image)
        mask = self.background.mask(frame)
        return frame, mask, self.background.blobs(mask) * image.shape[2] / frame.shape[2]

    def _is_whole(self, boxes: Tensor) -> Tensor:
        slack = self.size.max() / 400
        return (boxes[:, :2] > slack).all(1) & (boxes[:, 2:] < self.size - slack).all(1)

    def _patches(self, frame: Tensor, mask: Tensor, boxes: Tensor) -> Tensor:
        return self.geometry.patches(frame, mask, boxes * frame.shape[2] / self.size[0])

    def judge(self, path: Path, detector: Detector | None, verify: bool) -> Judged:
        """The detector's boxes or, without one, the blobs. Unless it is to `verify` them, it believes them all."""
        image = self.load(path)
        frame, mask, blobs = self.look(image)
        boxes, sure = blobs, torch.ones_like(blobs[:, 0], dtype=torch.bool)
        if detector is not None:
            found = detector([image])[0]
            boxes, sure = (values[found["scores"] > -0.7] for values in (found["boxes"], found["scores"] > 0))
        if not verify:
            return Judged(path, boxes, sure.long(), blobs[:0])
        if detector is not None and len(blobs):  # a detector that learnt only from its own boxes would drift
            usual = self.geometry.standard(blobs)
            fit, nearest = overlaps(boxes, usual)[0].max(1)
            alone = overlaps(boxes, blobs)[0].gather(1, nearest[:, None])[:, 0] > 0.6
            boxes = usual[nearest].where(((fit > 0.7) & alone)[:, None], boxes)
        verdicts = self.verifier.judge(boxes, self._patches(frame, mask, boxes)).where(self._is_whole(boxes), UNSURE)
        judged = Judged(path, boxes, verdicts, blobs)
        if detector is None:  # a blob may be a piece of an object or a group of them, but is never background
            usual = clipped(self.geometry.standard(boxes), self.size)
            return replace(
                judged,
                boxes=usual.where(verdicts[:, None] == ACCEPTED, boxes),
                verdicts=verdicts.where(verdicts != REJECTED, UNSURE),
            )
        return judged
