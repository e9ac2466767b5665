"""Boxes on pictures."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

PART_COLOUR = "#30a0ff"


def draw_boxes(
    picture: Image.Image, boxes: Sequence[Sequence[float]], texts: Sequence[str] = (), colour: str = "#00e060"
) -> Image.Image:
    """Draws in place, with lines and text that suit the picture's size."""
    pen = ImageDraw.Draw(picture)
    weight = max(1, round(max(picture.size) / 350))
    for box in boxes:
        pen.rectangle(list(box), outline=colour, width=weight)
    for box, text in zip(boxes, texts, strict=False):
        size = 6 + 4 * weight
        pen.text((box[0], max(0, box[1] - size - 2)), text, colour, font_size=size, stroke_width=1, stroke_fill="black")
    return picture
