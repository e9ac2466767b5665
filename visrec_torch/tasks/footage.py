"""Measuring detectors on a video's frames."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from visrec_torch.data.footage import Footage
from visrec_torch.detection import BoxFinder
from visrec_torch.metrics import AveragePrecision
from visrec_torch.processes import each_share
from visrec_torch.progress import track
from visrec_torch.subspace import RobustPCA
from visrec_torch.tasks.measuring import UNSYNCED, on_cpu


@dataclass
class FootageOutcome:
    """`rounds` holds each one's figures and pictures."""

    dataset: Footage
    protocol: str
    model: BoxFinder
    metrics: dict[str, float]
    rounds: list[dict[str, Any]]
    verifier: RobustPCA | None = None


def measure_frames(
    finders: dict[str, Callable[[Tensor], dict[str, Tensor]]], footage: Footage, numbers: Sequence[int]
) -> dict[str, AveragePrecision]:
    """All-points AP against the labels, in one pass over the frames."""

    def search(own: list[int]) -> dict[int, tuple[dict[str, Tensor], list[dict[str, Tensor]]]]:
        return {
            number: (
                {"boxes": scene.boxes, "difficult": scene.difficult},
                [on_cpu(find(scene.load())) for find in finders.values()],
            )
            for number, scene in track(footage.scenes(own, "object"), "Testing", len(own))
        }

    metrics = {name: AveragePrecision(**UNSYNCED) for name in finders}
    searched = ChainMap(*each_share(search, numbers))  # a damaged frame has no entry
    for truth, results in map(searched.__getitem__, sorted(searched)):
        for metric, found in zip(metrics.values(), results, strict=True):
            metric.update(found, truth)
    return metrics


def measure_on_footage(detector: BoxFinder, footage: Footage) -> FootageOutcome:
    metrics, protocol = {}, "There are no labels, and so no test figure: data.labels names a MOT file."
    if footage.labels is not None:
        finders = {"ap": lambda image: detector([image.to(detector.thresholds.device)])[0]}
        metrics["ap"] = float(measure_frames(finders, footage, footage.test)["ap"].compute())
        protocol = f"Tested on {len(footage.test)} frames. AP is by VOC's rule, at all points."
    return FootageOutcome(footage, protocol, detector.cpu(), metrics, [])
