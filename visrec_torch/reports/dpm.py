"""Report sections for part models."""

from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.drawing import PART_COLOUR, draw_boxes
from visrec_torch.data.images import to_pil
from visrec_torch.detection import PartDetector, PartModel
from visrec_torch.detection.dpm.model import root_region
from visrec_torch.features import Frame
from visrec_torch.reports.page import Block
from visrec_torch.reports.rigid import filter_note, filter_picture
from visrec_torch.tasks.detectors.evaluation import DetectionResult

_PICTURE = 330  # pixels of its longer side
_CELL = 11  # pixels for each of a part's cells


def viewpoints(result: DetectionResult) -> Iterator[Block]:
    if "ap_plain" in result.metrics:
        rows = [
            [title, *(f"{result.metrics[key + images]:.3f}" for images in ("", "/tilted"))]
            for title, key in (("plain", "ap_plain"), ("with views (saved)", "ap"))
        ]
        note = "Each tilted image is stretched twofold in a random direction, as by a turn of 60°."
        yield Block("Viewpoints", note, ["Method", "AP", "AP, tilted"], rows, printed=True)


def _pictures(model: PartModel, component: int, is_hog: bool) -> dict[str, Tensor]:
    root = root_region(model.roots[component], model.sizes[component])
    pictures = {"root": filter_picture(root[..., :-1].permute(2, 0, 1), is_hog, 2 * _CELL)}
    pictures |= {name: torch.zeros_like(pictures["root"]) for name in ("parts", "deformation")}
    side = model.side * _CELL
    displacement_costs = model.displacement_costs[component]
    costs = F.interpolate(
        (displacement_costs[:, 0, None] + displacement_costs[:, 1, :, None])[None], side, mode="bilinear"
    )[0]
    costs = 255 * (costs / costs.max()).clamp(min=0)
    for part, cost, (x, y) in zip(model.parts[component], costs, model.anchors[component].tolist(), strict=True):
        for name, tile in (
            ("parts", filter_picture(part[..., :-1].permute(2, 0, 1), is_hog, _CELL)[0]),
            ("deformation", cost),
        ):
            framed = F.pad(tile[1:-1, 1:-1], [1] * 4, value=160)
            pictures[name][0, y * _CELL : y * _CELL + side, x * _CELL : x * _CELL + side] = framed
    return pictures


def filters(result: DetectionResult) -> Iterator[Block]:
    models = [model for model in result.model.modules() if isinstance(model, PartModel)]
    is_hog = getattr(result.model, "features", None) is None
    for name, model in zip(result.model.classes, models, strict=False):
        block = Block(
            f"Filters: {name}",
            f"{filter_note(is_hog)} The deformation is what it costs to move each part: lighter is more. "
            "Each component also has a mirror image.",
        )
        for component in range(0, len(model.sizes), 2):
            for caption, picture in _pictures(model, component, is_hog).items():
                block.add_picture(picture, f"{caption} {component // 2 + 1}", picture.shape[1])
        yield block


def detections(result: DetectionResult, count: int = 12) -> Iterator[Block]:
    if not isinstance(result.model, PartDetector):
        return
    model = deepcopy(result.model)
    block = Block("Detections and their parts", "From the surest down.")
    model.parts = True
    ranked = sorted(
        (pair for pair in result.evaluation.detections if len(pair[1]["scores"])),
        key=lambda pair: -pair[1]["scores"][0],
    )
    for scene, _ in ranked[: 3 * count : 3]:
        image = scene.load()
        output = model([image])[0]
        picture = to_pil(Frame(longest=_PICTURE).change(image[None])[0])
        zoom = picture.width / image.shape[2]  # lines that are drawn before shrinking fade
        shown = (output["scores"] >= model.thresholds[output["labels"]]) | (output["scores"] == output["scores"][:1])
        draw_boxes(picture, (zoom * output["parts"][shown]).flatten(0, 1).tolist(), colour=PART_COLOUR)
        draw_boxes(
            picture,
            (zoom * output["boxes"][shown]).tolist(),
            [model.classes[label] for label in output["labels"][shown]],
        )
        block.add_picture(picture, f"{scene.label} {output['scores'][0]:.2f}", picture.height)
    yield block
