"""Report sections for detectors."""

from collections.abc import Iterator

import torch
from torch import Tensor

from visrec_torch._utils.drawing import draw_boxes
from visrec_torch.data.images import to_pil
from visrec_torch.data.scenes import Scene
from visrec_torch.detection.pyramid import crop_and_resize
from visrec_torch.metrics.matching import match
from visrec_torch.reports.page import Block, percent
from visrec_torch.tasks.detectors.evaluation import FALSE_RATES, DetectionResult


def results(result: DetectionResult) -> Iterator[Block]:
    metrics, model = result.metrics, result.model
    if names := [key.partition("/")[2] for key in metrics if key.startswith("detection_rate/")]:
        keys = {
            "detection_rate": f"Detection rate at {result.false_rate:.0e} FPPW",
            "detection_rate_occluded": "Lower 40% covered",
        }
        keys = {key: title for key, title in keys.items() if key in metrics}
        saved = {result.kept: " (saved)"} if len(names) > 1 else {}
        rows = [
            [name.replace("_", " ") + saved.get(name, ""), *(percent(metrics[f"{key}/{name}"]) for key in keys)]
            for name in names
        ]
        note = (
            "The share of objects whose window is detected, at a threshold that allows so many false positives per "
            f"window (FPPW) among {metrics['background_windows']:,} windows of background."
        )
        yield Block("Windows", note, ["Method", *keys.values()], rows, printed=True)
    if precision := result.evaluation.precision:
        thresholds = dict(zip(model.classes, model.thresholds.tolist(), strict=True))
        rows = [
            [
                name,
                f"{metrics[f'ap/{name}']:.3f}",
                percent(metric.recall_at_equal_precision()),
                f"{thresholds[name]:.2f}",
            ]
            for name, metric in precision.items()
        ]
        note = f"Objects from {model.min_height:.0f} pixels tall are searched." if model.min_height else ""
        yield Block("Boxes", note, ["Class", "AP", "Recall at equal precision", "Threshold"], rows, printed=True)


def curves(result: DetectionResult) -> Iterator[Block]:
    for key, title in (("detection_rate/", "ROC"), ("detection_rate_occluded/", "ROC, lower 40% covered")):
        if rates := {
            name.removeprefix(key): rate for name, rate in result.evaluation.rates.items() if name.startswith(key)
        }:
            block = Block(title)
            with block.drawing() as axes:
                for number, (name, rate) in enumerate(rates.items()):
                    axes.plot(
                        FALSE_RATES.numpy(), rate.numpy(), "-" if number < 3 else ":", label=name.replace("_", " ")
                    )
                axes.set(xscale="log", xlabel="false positives per window", ylabel="detection rate", ylim=(0, 1.01))
                axes.set_xticks(FALSE_RATES[::10].numpy(), [f"{rate:g}" for rate in FALSE_RATES[::10]])
                axes.legend()
            yield block
    if result.evaluation.precision:
        block = Block("Precision and recall")
        with block.drawing() as axes:
            for name, metric in result.evaluation.precision.items():
                precision, recall, _ = metric.curve()
                axes.plot(recall.numpy(), precision.numpy(), label=f" {name[:24]}")
            axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))
            axes.legend()
        yield block


def _close_up(block: Block, scene: Scene, box: Tensor, caption: str, colour: str) -> None:
    size = (box[2:] - box[:2]).clamp(min=1)
    size = size * 96 / size.max()
    place = torch.cat([torch.full([2], 16.0), 16 + size])
    window = crop_and_resize(
        scene.load(), torch.cat([box[:2], box[2:].maximum(box[:2] + 1)]), place, *(size.flip(0) + 32).long().tolist()
    )
    block.add_picture(
        draw_boxes(to_pil(window), [place.tolist()], colour=colour), f"{caption}\n{scene.label}", window.shape[1]
    )


def failures(result: DetectionResult, count: int = 18) -> Iterator[Block]:
    """The false alarms that score highest, and the largest objects that no box above its threshold found."""
    model, false, missed = result.model, [], []
    for scene, output in result.evaluation.detections:
        for label, name in enumerate(model.classes):
            truth = scene.only({name})
            boxes, scores = (output[key][output["labels"] == label] for key in ("boxes", "scores"))
            wrong = match(boxes, truth.boxes, truth.difficult, result.dataset.rule)[0] == 0
            false += [
                (float(score), scene, box, name) for score, box in zip(scores[wrong][:3], boxes[wrong], strict=False)
            ]
            hit = match(boxes[scores >= model.thresholds[label]], truth.boxes, truth.difficult, result.dataset.rule)[1]
            missed += [(float(box[3] - box[1]), scene, box, name) for box in truth.boxes[~hit & ~truth.difficult]]
    alarms = Block("Worst false alarms")
    misses = Block("Misses", f"{len(missed)} at the threshold. The largest come first.")
    for score, scene, box, name in sorted(false, key=lambda item: -item[0])[:count]:
        _close_up(alarms, scene, box, f"{name} {score:.2f}", "#ff3030")
    for _, scene, box, name in sorted(missed, key=lambda item: -item[0])[:count]:
        _close_up(misses, scene, box, name, "#ffd400")
    if not result.evaluation.precision and result.evaluation.objects:
        misses.note = "The cut-outs that score lowest."
        crops = [scene for scene in result.tested if not scene.difficult.all()]
        scores = result.evaluation.objects[result.kept]
        for row in scores.argsort()[:count].tolist():
            _close_up(misses, crops[row], crops[row].boxes[0], f"{crops[row].names[0]} {scores[row]:.2f}", "#ffd400")
    yield from (block for block in (alarms, misses) if block.pictures)
