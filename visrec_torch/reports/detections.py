"""Report sections for detectors."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from visrec_torch.data.images import to_pil
from visrec_torch.data.scenes import Scene
from visrec_torch.detection import Components, LinearTemplate
from visrec_torch.detection.objects import framed_object, suited
from visrec_torch.detection.pyramid import build_pyramid, cut
from visrec_torch.detection.windows import STEP
from visrec_torch.drawing import draw_boxes
from visrec_torch.metrics.detection import match
from visrec_torch.reports.page import Block, percent
from visrec_torch.tasks.measuring import FALSE_RATES, DetectionOutcome

_COLOURS = ("#ffd400", "#00d0ff", "#ff5ad0", "#ff8a00")


def results(outcome: DetectionOutcome) -> Iterator[Block]:
    metrics, model = outcome.metrics, outcome.model
    if names := [key.partition("/")[2] for key in metrics if key.startswith("detection_rate/")]:
        keys = {
            "detection_rate": f"Found at {outcome.false_rate:.0e} false a window",
            "detection_rate_occluded": "Lower 40% covered",
        }
        keys = {key: title for key, title in keys.items() if key in metrics}
        saved = {outcome.kept: " (saved)" * (len(names) > 1)}
        rows = [
            [name.replace("_", " ") + saved.get(name, ""), *(percent(metrics[f"{key}/{name}"]) for key in keys)]
            for name in names
        ]
        note = f"Each object's own window, against {metrics['background_windows']:,} windows of background."
        yield Block("Windows", note, ["Method", *keys.values()], rows, printed=True)
    if precision := outcome.measured.precision:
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


def curves(outcome: DetectionOutcome) -> Iterator[Block]:
    for key, title in (("detection_rate/", "ROC"), ("detection_rate_occluded/", "ROC, lower 40% covered")):
        if rates := {
            name.removeprefix(key): rate for name, rate in outcome.measured.rates.items() if name.startswith(key)
        }:
            block = Block(title)
            with block.drawing() as axes:
                for number, (name, rate) in enumerate(rates.items()):
                    axes.plot(
                        FALSE_RATES.numpy(), rate.numpy(), "-" if number < 3 else ":", label=name.replace("_", " ")
                    )
                axes.set(xscale="log", xlabel="false positives a window", ylabel="detection rate", ylim=(0, 1.01))
                axes.set_xticks(FALSE_RATES[::10].numpy(), [f"{rate:g}" for rate in FALSE_RATES[::10]])
                axes.legend()
            yield block
    if outcome.measured.precision:
        block = Block("Precision and recall")
        with block.drawing() as axes:
            for name, metric in outcome.measured.precision.items():
                precision, recall, _ = metric.curve()
                axes.plot(recall.numpy(), precision.numpy(), label=f" {name[:24]}")
            axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))
            axes.legend()
        yield block


def hog_glyphs(weights: Tensor, side: int = 21) -> Tensor:
    """`[31, h, w]` as a picture: a stroke along each edge direction, as bright as its positive weight."""
    angles, places = torch.arange(9)[:, None, None] * math.pi / 9, torch.arange(side) - side // 2
    strokes = (1.2 - (places * angles.cos() + places[:, None] * angles.sin()).abs()).clamp(0, 1)
    strengths = (weights[:9] + weights[9:18] + weights[18:27]).clamp(min=0)
    picture = (strengths[:, :, None, :, None] * strokes[:, None, :, None]).amax(0).reshape(weights.shape[1] * side, -1)
    return 255 * picture[None] / picture.max().clamp(min=1e-12)


def templates(outcome: DetectionOutcome) -> Iterator[Block]:
    block = Block("Templates", "Edges that speak for the object.")
    for template in outcome.model.modules():
        if isinstance(template, LinearTemplate):
            picture = hog_glyphs(template.filters[0])
            block.add_picture(picture, outcome.model.classes[template.label], picture.shape[1])
    if block.pictures:
        yield block


def _close_up(block: Block, scene: Scene, box: Tensor, caption: str, colour: str) -> None:
    size = (box[2:] - box[:2]).clamp(min=1)
    size = size * 96 / size.max()
    place = torch.cat([torch.full([2], 16.0), 16 + size])
    window = cut(
        scene.load(), torch.cat([box[:2], box[2:].maximum(box[:2] + 1)]), place, *(size.flip(0) + 32).long().tolist()
    )
    block.add_picture(
        draw_boxes(to_pil(window), [place.tolist()], colour=colour), f"{caption}\n{scene.label}", window.shape[1]
    )


def failures(outcome: DetectionOutcome, count: int = 18) -> Iterator[Block]:
    """The false alarms that score highest, and the largest objects that no box above its threshold found."""
    model, false, missed = outcome.model, [], []
    for scene, found in outcome.measured.found:
        for label, name in enumerate(model.classes):
            truth = scene.only({name})
            boxes, scores = (found[key][found["labels"] == label] for key in ("boxes", "scores"))
            wrong = match(boxes, truth.boxes, truth.difficult, outcome.dataset.rule)[0] == 0
            false += [
                (float(score), scene, box, name) for score, box in zip(scores[wrong][:3], boxes[wrong], strict=False)
            ]
            hit = match(boxes[scores >= model.thresholds[label]], truth.boxes, truth.difficult, outcome.dataset.rule)[1]
            missed += [(float(box[3] - box[1]), scene, box, name) for box in truth.boxes[~hit & ~truth.difficult]]
    alarms, misses = (
        Block("Worst false alarms"),
        Block("Misses", f"{len(missed)} at the threshold. The largest come first."),
    )
    for score, scene, box, name in sorted(false, key=lambda item: -item[0])[:count]:
        _close_up(alarms, scene, box, f"{name} {score:.2f}", "#ff3030")
    for _, scene, box, name in sorted(missed, key=lambda item: -item[0])[:count]:
        _close_up(misses, scene, box, name, "#ffd400")
    if not outcome.measured.precision and outcome.measured.objects:
        misses.note = "The cut-outs that score lowest."
        crops, scores = (
            [scene for scene in outcome.tested if not scene.difficult.all()],
            outcome.measured.objects[outcome.kept],
        )
        for row in scores.argsort()[:count].tolist():
            _close_up(misses, crops[row], crops[row].boxes[0], f"{crops[row].names[0]} {scores[row]:.2f}", "#ffd400")
    yield from (block for block in (alarms, misses) if block.pictures)


def component_boxes(outcome: DetectionOutcome, count: int = 16) -> Iterator[Block]:
    """The best detection on some test objects, with where each component was found."""
    scorer = outcome.components
    if not isinstance(scorer, Components):
        return
    block = Block("Detections and their components", "Head in yellow, legs in blue, and arms in pink and orange.")
    scenes = [scene for scene in outcome.tested if not scene.difficult.all()]
    for scene in scenes[:: max(1, len(scenes) // count)][:count]:
        box, _ = next(suited(scorer, scene, outcome.model.classes))
        window = framed_object(scorer, 0, scene.load(), box, 24)
        pyramid = build_pyramid(window[None], [STEP, 1.0, 1 / STEP], 0)
        columns, rows = ((pyramid.origins[1].long() + 24) // scorer.stride - 1)[:, None]
        picture = draw_boxes(to_pil(window), (scorer.boxes + 24).tolist())
        for part, colour in zip(scorer.component_boxes(pyramid, rows, columns)[0].tolist(), _COLOURS, strict=False):
            draw_boxes(picture, [part], colour=colour)
        block.add_picture(picture, f"score {float(scorer(pyramid)[0, 0, rows, columns]):.2f}", window.shape[1])
    yield block
