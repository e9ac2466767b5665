"""What `predict` gives for each input."""

import math
from dataclasses import dataclass, field
from typing import Any

from PIL import Image, ImageDraw, ImageOps

from visrec_torch._utils.drawing import PART_COLOUR, draw_boxes
from visrec_torch.data.depth import FULL_RANGE, PixelRange
from visrec_torch.data.images import as_image, to_pil
from visrec_torch.data.video import VideoFrame
from visrec_torch.errors import InputError

_TILE, _CAPTION, _COLUMNS = 192, 22, 5  # of a sheet, in pixels and tiles


@dataclass(kw_only=True)
class Result:
    """`frame`, from 0, and `time`, in seconds, are those of a video's frame."""

    path: str | None = None
    frame: int | None = None
    time: float | None = None
    source: Any = field(default=None, repr=False)
    pixel_range: PixelRange = field(default=FULL_RANGE, repr=False)

    def as_json(self) -> dict[str, Any]:
        left_out = "source", "pixel_range", *(("frame", "time") if self.frame is None else ())
        return {
            key: value for key, value in vars(self).items() if key not in left_out and (key, value) != ("parts", None)
        }

    def picture(self) -> Image.Image:
        if self.source is None:
            raise InputError("Only images can be plotted.")
        return to_pil(
            self.source.read() if isinstance(self.source, VideoFrame) else as_image(self.source, self.pixel_range)
        )

    def draw(self, picture: Image.Image) -> Image.Image:
        """Add this result to its image."""
        raise NotImplementedError

    def lines(self) -> list[str]:
        """For a terminal, with tabs between the fields."""
        raise NotImplementedError

    def plot(self) -> Image.Image:
        return self.draw(self.picture())


@dataclass(kw_only=True)
class Prediction(Result):
    """`label` is the class with the best score, or `None` where that is under the threshold."""

    label: str | None
    score: float
    scores: dict[str, float]

    @classmethod
    def from_scores(cls, classes: list[str], scores: list[float], threshold: float | None) -> "Prediction":
        best = max(scores)
        label = classes[scores.index(best)] if threshold is None or best >= threshold else None
        return cls(label=label, score=best, scores=dict(zip(classes, scores, strict=True)))

    def lines(self) -> list[str]:
        return [f"{self.label or '-'}\t{self.score:.4f}"]

    def draw(self, picture: Image.Image) -> Image.Image:
        tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
        tile.paste(ImageOps.pad(picture, (_TILE - 4, _TILE - 4), color="white"), (2, 2))
        ImageDraw.Draw(tile).text((4, _TILE), f"{self.label} {self.score:.2f}", fill="black", font_size=15)
        return tile


@dataclass(kw_only=True)
class Detections(Result):
    """The boxes that reach their threshold, best first, as x1, y1, x2, y2, with their classes' names.

    `parts` has the boxes of each one's parts, where a part model was asked for them.
    """

    boxes: list[list[float]]
    scores: list[float]
    labels: list[str]
    parts: list[list[list[float]]] | None = None

    def lines(self) -> list[str]:
        corners = [" ".join(f"{edge:.0f}" for edge in box) for box in self.boxes]
        lines = [
            f"{label}\t{score:.4f}\t{box}" for label, score, box in zip(self.labels, self.scores, corners, strict=True)
        ]
        return lines or ["-"]

    def draw(self, picture: Image.Image) -> Image.Image:
        texts = [f"{label} {score:.2f}" for label, score in zip(self.labels, self.scores, strict=True)]
        draw_boxes(picture, [part for parts in self.parts or () for part in parts], colour=PART_COLOUR)
        return draw_boxes(picture, self.boxes, texts)


class Predictions(list[Any]):
    """A `Prediction` or `Detections` for each input."""

    def plot(self, limit: int = 40) -> Image.Image:
        """One sheet of the first images, with their results."""
        if len(self) == 1:
            return self[0].plot()
        size = (2 * _TILE, 2 * _TILE) if self and isinstance(self[0], Detections) else (_TILE, _TILE + _CAPTION)
        tiles = [ImageOps.pad(result.plot(), size, color="white") for result in self[:limit]]
        sheet = Image.new(
            "RGB", (min(len(tiles), _COLUMNS) * size[0], math.ceil(len(tiles) / _COLUMNS) * size[1]), "white"
        )
        for number, tile in enumerate(tiles):
            sheet.paste(tile, (number % _COLUMNS * size[0], number // _COLUMNS * size[1]))
        return sheet
