"""Pseudo-labels: boxes that motion or a detector proposes, each with the verifier's verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from visrec_torch._utils.progress import track
from visrec_torch.data.images import read_image
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.ops import clip_boxes, iou_and_iomin
from visrec_torch.detection.rigid.detector import Detector
from visrec_torch.detection.self_training.config import MIN_OBJECTS
from visrec_torch.detection.self_training.motion import Background, motion_frame
from visrec_torch.detection.self_training.verifier import ACCEPTED, REJECTED, UNSURE, Geometry, Verifier
from visrec_torch.errors import InputError

_PROPOSAL_SCORE = -0.7  # well inside the margin, so that the verifier also sees objects that the detector doubts
_SNAP_IOU, _ALONE_IOU = 0.7, 0.6  # a box takes a blob's place only where both plainly show the same single object


@dataclass
class PseudoLabels:
    """A frame's boxes with the verdict on each, and the blobs of all that moves in it."""

    path: Path
    boxes: Tensor
    verdicts: Tensor
    blobs: Tensor

    def scene(self, name: str, verdict: int = ACCEPTED) -> Scene:
        """The boxes with this verdict are its objects, and all that is in doubt is difficult."""
        objects = self.boxes[self.verdicts == verdict]
        unsure = self.boxes[self.verdicts == UNSURE]
        explained = (iou_and_iomin(self.blobs, objects)[0] > 0.5).any(1)
        boxes = torch.cat([objects, unsure, self.blobs[~explained]]).cpu()
        return Scene(self.path, boxes, [name] * len(boxes), torch.arange(len(boxes)) >= len(objects))


class PseudoLabeller:
    """Learns the background of some frames and how the things that move look, and then labels frames."""

    def __init__(self, paths: Sequence[Path], device: torch.device) -> None:
        self.device = device
        sample = paths[:: math.ceil(len(paths) / 64)]  # enough for a steady median
        self.background = Background.learn(torch.stack([motion_frame(self.load(path)) for path in sample]))
        blobs = [self.find_motion(self.load(path))[2] for path in track(paths, "Motion", len(paths))]
        _, height, width = self.load(paths[0]).shape
        self.size = self.background.scene.new_tensor([width, height])
        blobs = [frame_blobs[self._is_whole(frame_blobs)] for frame_blobs in blobs]
        if sum(map(len, blobs)) < MIN_OBJECTS:
            raise InputError(
                f"Nothing moves in this video, or too little: it takes {MIN_OBJECTS} views of a whole moving object."
            )
        all_blobs = torch.cat(blobs)
        self.geometry = Geometry.learn(all_blobs[:: math.ceil(len(all_blobs) / 3000)])  # it compares all pairs
        patches = []
        for path, frame_blobs in zip(paths, blobs, strict=True):
            if len(frame_blobs):
                image = self.load(path)
                patches.append(self._patches(*self.find_motion(image)[:2], frame_blobs))
        self.verifier = Verifier.learn(self.geometry, all_blobs, torch.cat(patches, 1))

    def load(self, path: Path) -> Tensor:
        return read_image(path).to(self.device)

    def find_motion(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The `motion_frame`, its mask of motion, and the blobs in the image's own pixels."""
        frame = motion_frame(image)
        mask = self.background.mask(frame)
        return frame, mask, self.background.blobs(mask) * image.shape[2] / frame.shape[2]

    def _is_whole(self, boxes: Tensor) -> Tensor:
        slack = self.size.max() / 400  # a pixel of the frames in which motion is sought
        return (boxes[:, :2] > slack).all(1) & (boxes[:, 2:] < self.size - slack).all(1)

    def _patches(self, frame: Tensor, mask: Tensor, boxes: Tensor) -> Tensor:
        return self.geometry.patches(frame, mask, boxes * frame.shape[2] / self.size[0])

    def label(self, path: Path, detector: Detector | None, verify: bool) -> PseudoLabels:
        """The detector's boxes or, without one, the blobs. Unless it is to `verify` them, it believes them all."""
        image = self.load(path)
        frame, mask, blobs = self.find_motion(image)
        boxes, sure = blobs, torch.ones_like(blobs[:, 0], dtype=torch.bool)
        if detector is not None:
            detections = detector([image])[0]
            proposed = detections["scores"] > _PROPOSAL_SCORE
            boxes = detections["boxes"][proposed]
            sure = detections["scores"][proposed] > 0
        if not verify:
            return PseudoLabels(path, boxes, sure.long(), blobs[:0])
        if detector is not None and len(blobs):  # a detector that learnt only from its own boxes would drift
            usual = self.geometry.with_usual_aspect(blobs)
            iou, nearest = iou_and_iomin(boxes, usual)[0].max(1)
            alone = iou_and_iomin(boxes, blobs)[0].gather(1, nearest[:, None])[:, 0] > _ALONE_IOU
            boxes = usual[nearest].where(((iou > _SNAP_IOU) & alone)[:, None], boxes)
        verdicts = self.verifier.verdicts(boxes, self._patches(frame, mask, boxes)).where(self._is_whole(boxes), UNSURE)
        labels = PseudoLabels(path, boxes, verdicts, blobs)
        if detector is None:  # a blob may be a piece of an object or a group of them, but is never background
            usual = clip_boxes(self.geometry.with_usual_aspect(boxes), self.size)
            return replace(
                labels,
                boxes=usual.where(verdicts[:, None] == ACCEPTED, boxes),
                verdicts=verdicts.where(verdicts != REJECTED, UNSURE),
            )
        return labels
