"""Report sections for the recognition of objects from their views."""

import re
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from visrec_torch.classifiers import LinearMachines, Tournament
from visrec_torch.features.corruptions import Corruption
from visrec_torch.reports.page import Block, percent
from visrec_torch.reports.sections import framed
from visrec_torch.tasks.classification.result import ClassificationResult

_WORDS = {
    "noise": "noise ±{}",
    "clipped": "clipped noise ±{}",
    "anyshift": "shift {}, any direction",
    "size": "{0} × {0} pixels",
    "window": "window {0} × {0}",
}


def _label(condition: str) -> str:
    parts = re.findall(r"([a-z]+)_(\d+)", condition)
    return ", ".join(_WORDS.get(kind, kind + " {}").format(amount) for kind, amount in parts) or condition


def corruption_tables(
    result: ClassificationResult, tables: Mapping[str, Mapping[str, Sequence[float] | None]], printed: Sequence[str]
) -> Iterator[Block]:
    """The errors of a `Robustness` study. A condition's value is the paper's error for 32 and for 30 objects."""
    metrics = result.metrics
    sizes = [len(players) for players in result.details["robustness"]["hardest"]]
    columns = ["Test views", f"All {len(result.dataset.classes)}", *(f"Hardest {size}" for size in sizes)]

    def row(name: str) -> list[str]:
        keys = [f"error/{name}", *(f"error/{name}/hardest_{size}" for size in sizes)]
        return [_label(name), *(percent(metrics[key], 2) for key in keys)]

    summary = Block("Error under corruption", "", columns, [row(name) for name in printed], printed=True)
    if sizes:
        summary.note = (
            f"The hardest objects have the narrowest margins, and the {sizes[1]} lack the closest pair. The paper "
            f"chose its 32 by eye. Of 32 random draws of {sizes[0]} objects, {32 * metrics['perfect_draws']:.0f} had "
            f"no mistake, and the mean error is {percent(metrics['error/random_draws'], 3)}. The paper's had none."
        )
    yield summary
    for title, conditions in tables.items():
        rows = [[*row(name), *(f"{value:.1f}%" for value in paper or ())] for name, paper in conditions.items()]
        yield Block(title, "", [*columns, *(["Paper, 32", "Paper, 30"] if any(conditions.values()) else [])], rows)


def corruption_examples(result: ClassificationResult, conditions: Sequence[str]) -> Iterator[Block]:
    block, view = Block("Corruptions"), framed(result, int(result.rows[0]))
    block.note = "Noise is clipped here, to show it. The recogniser gets it unclipped unless its name says otherwise."
    for name in conditions:
        block.add_picture(Corruption.named(name)([view])[0], _label(name), 128)
    yield block


def _decisions(result: ClassificationResult, rows: Tensor) -> Tensor:
    return result.model.head.machines(result.model.features([framed(result, row) for row in rows.tolist()]))


def tournament(result: ClassificationResult, players: int = 16) -> Iterator[Block]:
    """The closest pair's support views, and the bracket of one of its test views."""
    head = result.model.head
    dataset = result.dataset
    hardest = result.details["robustness"]["hardest"]
    if not (hardest and isinstance(head.machines, LinearMachines) and isinstance(head.rule, Tournament)):
        return
    pair = hardest[0][:2].sort().values
    trained = torch.isin(dataset.labels, pair) & (True if dataset.test is None else ~dataset.test)
    rows = trained.nonzero()[:, 0]
    margins = _decisions(result, rows)[head.rule.pair_of[pair[0], pair[1]]].abs()
    support = rows[margins < 1.002].tolist()
    names = [dataset.classes[number] for number in pair]
    note = f"Objects {names[0]} and {names[1]} are the closest pair. {len(support)} of their {len(rows)} training views"
    block = Block("Support views", note + " lie on the margin.")
    for row in support[:36]:
        block.add_picture(framed(result, row), dataset.label_of(row), 96)
    yield block

    view = result.rows[result.labels == pair[0]][:1]
    rounds = head.rule.rounds(_decisions(result, view), hardest[0][:players].sort().values)
    block = Block("One tournament", f"A view of object {names[0]}, among the {len(rounds[0])} hardest objects.")
    with block.drawing(6, 0.6 + 0.24 * len(rounds[0])) as axes:
        places = [float(place) for place in range(len(rounds[0]))]
        for number, remaining in enumerate(rounds):
            after = [sum(places[i : i + 2]) / len(places[i : i + 2]) for i in range(0, len(places), 2)]
            for i, (player, place) in enumerate(zip(remaining[:, 0].tolist(), places, strict=True)):
                colour = "tab:blue" if player == pair[0] else "grey"
                axes.plot([number, number + 1, number + 1], [place, place, after[i // 2]], color=colour)
                axes.text(number + 0.08, place - 0.12, dataset.classes[player], color=colour)
            places = after
        axes.invert_yaxis()
        axes.set_axis_off()
    yield block
