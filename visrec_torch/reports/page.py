"""The blocks of a report, and the one self-contained page that shows them."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from visrec_torch.data.images import to_pil


@dataclass
class Block:
    """A titled part of the page, with any of: a note, a table, a chart and captioned pictures."""

    title: str
    note: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    printed: bool = False  # whether the console shows the table too
    chart: str = ""
    pictures: list[tuple[str, str]] = field(default_factory=list)

    def add_picture(self, image: Tensor | Image.Image, caption: str = "", height: int = 112) -> None:
        """Small images are enlarged as blocks, so that the reader sees what the model sees."""
        picture = to_pil(image) if isinstance(image, Tensor) else image
        size = max(1, round(picture.width * height / picture.height)), height
        enlarged = 2 * picture.height <= height
        picture = picture.resize(size, Image.Resampling.NEAREST if enlarged else Image.Resampling.LANCZOS)
        buffer, kind = io.BytesIO(), "png" if enlarged else "jpeg"
        picture.save(buffer, kind, quality=88)
        self.pictures.append((_data_url(buffer, kind), caption))

    @contextmanager
    def drawing(self, width: float = 6.5, height: float = 3.8) -> Iterator[Axes]:
        """Axes whose content becomes this block's chart."""
        with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):  # a name may hold a "$"
            figure = Figure(figsize=(width, height), layout="constrained")
            buffer = io.BytesIO()
            yield figure.subplots()
            figure.savefig(buffer, format="png", dpi=120)
        self.chart = _data_url(buffer, "png")


def _data_url(buffer: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def percent(fraction: float | None, digits: int = 1) -> str:
    return "–" if fraction is None else f"{100 * fraction:.{digits}f}%"


def render(title: str, warning: str, facts: Sequence[str], blocks: Sequence[Block], config: str) -> str:
    loader = jinja2.PackageLoader("visrec_torch.reports", ".")
    template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("page.html")
    return template.render(title=title, warning=warning, facts=facts, blocks=blocks, config=config)
