"""Report sections for detectors on a fixed camera's frames."""

from collections.abc import Iterator

import torch

from visrec_torch._utils.drawing import draw_boxes
from visrec_torch.data.images import to_pil
from visrec_torch.detection.self_training.verifier import ACCEPTED, REJECTED, UNSURE
from visrec_torch.reports.page import Block
from visrec_torch.reports.pca import stretched
from visrec_torch.tasks.detectors.video import VideoResult

_RUNS = {"": "verified", "/unverified": "without verification", "/motion": "motion alone"}


def results(result: VideoResult) -> Iterator[Block]:
    model, metrics = result.model, result.metrics
    heights = f"{model.min_height or 0:.0f} to {model.max_height:.0f}" if model.max_height else "–"
    row = [
        ", ".join(model.classes),
        f"{metrics['ap']:.3f}" if "ap" in metrics else "–",
        f"{model.thresholds[0]:.2f}",
        heights,
    ]
    yield Block("Detector", "", ["Class", "AP", "Threshold", "Heights searched"], [row], printed=True)
    if result.rounds:
        counts = ("proposed", "accepted", "rejected")
        rows = [
            [str(number), *(str(record["metrics"][key]) for key in counts)]
            for number, record in enumerate(result.rounds)
        ]
        note = "Motion proposes in round 0, and the detector after that. The other boxes are not used."
        yield Block("Rounds", note, ["Round", *map(str.title, counts)], rows, printed=True)


def curves(result: VideoResult) -> Iterator[Block]:
    figures = [record["metrics"] for record in result.rounds]
    for key, title in (("ap", "AP"), ("false_positives", "False positives per frame")):
        if figures and key in figures[0]:
            block = Block(f"{title}, by round", "On some of the test frames. A false positive has a score above 0.")
            with block.drawing(height=2.8) as axes:
                for run, label in _RUNS.items():
                    values = [record.get(key + run, figures[0][key + run]) for record in figures]
                    axes.plot(values, ":" if run == "/motion" else "o-", label=label)
                axes.set(xlabel="round", ylabel=title, xticks=range(len(figures)), ylim=(0, None))
                axes.legend()
            yield block


def models(result: VideoResult) -> Iterator[Block]:
    if (verifier := result.verifier) is not None:
        block = Block("Shape and appearance", "Each model's mean, and its eigenimages.")
        for name, mean, basis in zip(verifier.classes, verifier.mean, verifier.basis, strict=True):
            block.add_picture(torch.cat([mean, *map(stretched, basis)], 1)[None], name)
        yield block


def rounds(result: VideoResult) -> Iterator[Block]:
    for number, record in enumerate(result.rounds):
        block = Block(f"Round {number}", "Green is accepted, red is rejected, and yellow is not used.")
        picture = to_pil(record["frame"])
        for verdict, colour in ((UNSURE, "#ffd400"), (REJECTED, "#ff3030"), (ACCEPTED, "#00e060")):
            draw_boxes(picture, record["boxes"][record["verdicts"] == verdict].tolist(), colour=colour)
        block.add_picture(picture, "", picture.height)
        for key in ("accepted", "rejected"):
            if record[key]:
                block.add_picture(torch.cat(record[key], 2), key, 80)
        yield block
