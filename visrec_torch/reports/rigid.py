"""Report sections for detectors of rigid windows."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from visrec_torch._utils.drawing import draw_boxes
from visrec_torch.data.images import to_pil
from visrec_torch.detection.pyramid import build_pyramid
from visrec_torch.detection.rigid.components import Components
from visrec_torch.detection.rigid.templates import LinearTemplate
from visrec_torch.detection.rigid.window_scores import SCALE_STEP
from visrec_torch.detection.rigid.windows import assign_templates, object_window
from visrec_torch.features.hog import HOG
from visrec_torch.reports.page import Block
from visrec_torch.tasks.detectors.evaluation import DetectionResult

_COLOURS = ("#ffd400", "#00d0ff", "#ff5ad0", "#ff8a00")


def hog_glyphs(weights: Tensor, side: int = 21) -> Tensor:
    """`[31, h, w]` as a picture: a stroke along each edge direction, as bright as its positive weight."""
    angles = torch.arange(9)[:, None, None] * math.pi / 9
    places = torch.arange(side) - side // 2
    strokes = (1.2 - (places * angles.cos() + places[:, None] * angles.sin()).abs()).clamp(0, 1)
    strengths = (weights[:9] + weights[9:18] + weights[18:27]).clamp(min=0)
    picture = (strengths[:, :, None, :, None] * strokes[:, None, :, None]).amax(0).reshape(weights.shape[1] * side, -1)
    return 255 * picture[None] / picture.max().clamp(min=1e-12)


def filter_picture(weights: Tensor, is_hog: bool, side: int = 21) -> Tensor:
    """`[C, h, w]` as HOG's glyphs or, for other features, as the length of each cell's weights."""
    if is_hog:
        return hog_glyphs(weights, side)
    lengths = weights.norm(dim=0).repeat_interleave(side, 0).repeat_interleave(side, 1)
    return 255 * lengths[None] / lengths.max().clamp(min=1e-12)


def filter_note(is_hog: bool) -> str:
    return "Edges that speak for the object." if is_hog else "Lighter cells weigh more."


def templates(result: DetectionResult) -> Iterator[Block]:
    is_hog = any(isinstance(module, HOG) for module in result.model.modules())
    block = Block("Templates", filter_note(is_hog))
    for template in result.model.modules():
        if isinstance(template, LinearTemplate):
            picture = filter_picture(template.filters[0], is_hog)
            block.add_picture(picture, result.model.classes[template.label], picture.shape[1])
    if block.pictures:
        yield block


def component_boxes(result: DetectionResult, count: int = 16) -> Iterator[Block]:
    """The best detection on some test objects, with where each component was found."""
    scorer = result.components
    if not isinstance(scorer, Components):
        return
    block = Block("Detections and their components", "Head in yellow, legs in blue, and arms in pink and orange.")
    scenes = [scene for scene in result.tested if not scene.difficult.all()]
    for scene in scenes[:: max(1, len(scenes) // count)][:count]:
        box, _ = next(assign_templates(scorer, scene, result.model.classes))
        window = object_window(scorer, 0, scene.load(), box, 24)
        pyramid = build_pyramid(window[None], [SCALE_STEP, 1.0, 1 / SCALE_STEP], 0)
        columns, rows = ((pyramid.origins[1].long() + 24) // scorer.stride - 1)[:, None]
        picture = draw_boxes(to_pil(window), (scorer.boxes + 24).tolist())
        for part, colour in zip(scorer.component_boxes(pyramid, rows, columns)[0].tolist(), _COLOURS, strict=False):
            draw_boxes(picture, [part], colour=colour)
        block.add_picture(picture, f"score {float(scorer(pyramid)[0, 0, rows, columns]):.2f}", window.shape[1])
    yield block
