"""Measuring detectors on a video's frames."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from visrec_torch._utils.processes import each_share
from visrec_torch._utils.progress import track
from visrec_torch.data.video_dataset import VideoDataset
from visrec_torch.detection import BaseDetector
from visrec_torch.metrics import AveragePrecision
from visrec_torch.subspace import RobustPCA
from visrec_torch.tasks.detectors.evaluation import UNSYNCED, on_cpu


@dataclass
class VideoResult:
    """`rounds` holds each one's figures and pictures."""

    dataset: VideoDataset
    protocol: str
    model: BaseDetector
    metrics: dict[str, float]
    rounds: list[dict[str, Any]]
    verifier: RobustPCA | None = None


def evaluate_frames(
    detectors: dict[str, Callable[[Tensor], dict[str, Tensor]]], video: VideoDataset, numbers: Sequence[int]
) -> dict[str, AveragePrecision]:
    """All-points AP against the labels, in one pass over the frames."""

    def search(share: list[int]) -> dict[int, tuple[dict[str, Tensor], list[dict[str, Tensor]]]]:
        return {
            number: (
                {"boxes": scene.boxes, "difficult": scene.difficult},
                [on_cpu(detect(scene.load())) for detect in detectors.values()],
            )
            for number, scene in track(video.scenes(share, "object"), "Testing", len(share))
        }

    metrics = {name: AveragePrecision(**UNSYNCED) for name in detectors}
    searched = ChainMap(*each_share(search, numbers))  # a damaged frame has no entry
    for truth, outputs in map(searched.__getitem__, sorted(searched)):
        for metric, output in zip(metrics.values(), outputs, strict=True):
            metric.update(output, truth)
    return metrics


def evaluate_on_video(detector: BaseDetector, video: VideoDataset) -> VideoResult:
    metrics = {}
    protocol = "There are no labels, and so no test figure: data.labels names a MOT file."
    if video.labels is not None:
        detectors = {"ap": lambda image: detector([image.to(detector.thresholds.device)])[0]}
        metrics["ap"] = float(evaluate_frames(detectors, video, video.test)["ap"].compute())
        protocol = f"Tested on {len(video.test)} frames. AP is by VOC's rule, at all points."
    return VideoResult(video, protocol, detector.cpu(), metrics, [])
