"""From what was seen at moments of a video to the stretches in which a class appears."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

GAP = 2.0  # seconds without the object that do not yet split an appearance
Boxes = list[list[float]]  # best first, each with its score last


@dataclass
class Appearance:
    score: float
    start: float
    end: float
    boxes: Boxes


def _runs(moments: Iterable[tuple[float, Boxes]], step: float) -> Iterator[Appearance]:
    run = None
    for time, boxes in moments:
        if run is not None and time - run.end > step + GAP + 1e-3:
            yield run
            run = None
        run = run or Appearance(boxes[0][4], time, time, boxes)
        run.score, run.end = max(run.score, boxes[0][4]), time
    if run is not None:
        yield run


def appearances(moments: list[tuple[float, Boxes]], threshold: float, step: float, duration: float) -> list[Appearance]:
    """Those that reach the threshold, and between them weaker ones, for a search that asks for less.

    Moments are in order, and at least `step` apart. An appearance starts on the first that shows the object.
    """
    stretches = list(_runs((moment for moment in moments if moment[1][0][4] >= threshold), step))
    weak: list[list[tuple[float, Boxes]]] = [[] for _ in range(len(stretches) + 1)]
    ahead = 0
    for moment in moments:
        while ahead < len(stretches) and moment[0] > stretches[ahead].end + step + GAP:
            ahead += 1
        if ahead == len(stretches) or moment[0] < stretches[ahead].start - step - GAP:
            weak[ahead].append(moment)
    stretches += [run for between in weak for run in _runs(between, step)]
    for run in stretches:
        run.end = min(run.end + step / 2, duration)
    return stretches
