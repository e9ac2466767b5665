"""Messages and progress. They go to standard error, so that results can be piped."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 10


def console(stderr: bool = True) -> Console:
    """A console that prints users' names as they are, never as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console().print(message)


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Yield the items, under a bar on a terminal or with an occasional line in a log."""
    output, last_line = console(), time.monotonic()
    with Progress(console=output, transient=True, disable=not output.is_terminal) as bar:
        for done, item in enumerate(bar.track(items, total, description=description)):
            if not output.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                output.print(f"{description}: {done / total:.0%}")
                last_line = time.monotonic()
            yield item
