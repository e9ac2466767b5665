"""The files that a reader leaves out, and what the user is told of them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from visrec_torch._utils.files import IMAGE_SUFFIXES
from visrec_torch.errors import InputError

UNREADABLE, MISSING = "cannot be read", "missing"
_MOST_NAMED = 5  # files in one line of a terminal


class Skipped(NamedTuple):
    """`reason` may go on, after a colon, with what is particular to this file."""

    path: Path
    reason: str


def describe_skipped(skipped: Sequence[Skipped]) -> list[str]:
    """A line for each reason. It names no more of a path than its folder, since a report may be shared."""
    by_reason = defaultdict(list)
    for path, reason in skipped:
        by_reason[reason.partition(":")[0]].append(path)
    lines = []
    for reason, paths in by_reason.items():
        noun = "image" if all(path.suffix.lower() in IMAGE_SUFFIXES for path in paths) else "file"
        names = ", ".join(os.sep.join(path.parts[-2:]) for path in paths[:_MOST_NAMED])  # noqa: PTH118
        more = f" and {len(paths) - _MOST_NAMED} more, which visrec check lists" if len(paths) > _MOST_NAMED else ""
        lines.append(f"Skipped {counted(len(paths), noun)} ({reason}): {names}{more}.")
    return lines


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith(("x", "s")) else "s"
    return f"{count} {noun}{'' if count == 1 else plural}"


def refuse_if_in_doubt(name: str, skipped: Sequence[Skipped], kept: int) -> None:
    """A few damaged files are bad luck. Over a tenth is a copy that failed, and its figures would mislead."""
    damaged = [one for one in skipped if one.reason.startswith(UNREADABLE)]
    if len(damaged) > max(2, (kept + len(damaged)) / 10) or (damaged and not kept):
        raise InputError(
            f"{len(damaged)} of the {kept + len(damaged)} images of {name} cannot be read, such as {damaged[0].path}. "
            "Copy the set again, or remove those files, which visrec check lists."
        )
