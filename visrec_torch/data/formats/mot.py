"""MOTChallenge's text: a line for each box in each frame of a video."""

import math
import re
from collections import defaultdict
from pathlib import Path

from visrec_torch._utils.files import read_text
from visrec_torch.data.scenes import Marked
from visrec_torch.errors import InputError


def read_mot(path: Path) -> dict[int, list[Marked]]:
    """Lines of frame, id, left, top, width, height, and perhaps a 0 for "ignore". Frames and pixels count from 1."""
    labels: dict[int, list[Marked]] = defaultdict(list)
    for number, line in enumerate(read_text(path, 512).splitlines(), 1):
        fields = [text.strip('"') for text in re.split(r"\s*[,;]\s*|\s+", line.strip().rstrip(",;"))]
        if fields == [""] or fields[0].startswith("#") or (not labels and fields[0].lower().startswith("frame")):
            continue
        try:
            frame, _, left, top, width, height, *rest = values = [float(text) for text in fields]
        except ValueError:
            values = []
        if not (6 <= len(values) <= 10 and all(map(math.isfinite, values))) or (";" in line and "," in line):
            raise InputError(
                f"Line {number} of {path} is not 6 to 10 numbers, starting with frame, id, left, top, width and height."
            )
        if frame < 1 or frame % 1:
            raise InputError(f"Line {number} of {path} is of frame {frame:g}, but frames are whole numbers from 1.")
        if min(width, height) <= 0:
            raise InputError(f"Line {number} of {path} has a box with no area.")
        labels[int(frame)].append(("", (left - 1, top - 1, left - 1 + width, top - 1 + height), rest[:1] == [0]))
    return dict(labels)
