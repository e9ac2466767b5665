"""Messages and progress. They go to standard error, so that results can be piped."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from visrec_torch._utils.processes import rank

_SECONDS_BETWEEN_LINES = 10


def plain_console(stderr: bool = False) -> Console:
    """A console that prints users' names as they are, never as markup."""
    return Console(stderr=stderr, quiet=rank() > 0, markup=False, highlight=False, emoji=False)


messages = plain_console(stderr=True)


def say(message: str) -> None:
    messages.print(message.encode(errors="backslashreplace").decode(), soft_wrap=True)


@contextmanager
def meter(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how much is done. A terminal gets a bar, and a log an occasional line."""
    last_line = time.monotonic()
    shown = messages.is_terminal  # results for the same terminal are printed above the bar
    with Progress(console=messages, transient=True, disable=not shown, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(description), total=total)

        def show(done: int) -> None:
            nonlocal last_line
            bar.update(task, completed=done)
            if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                say(f"{description}: {done}" + (f" of {total}" if total else ""))
                last_line = time.monotonic()

        yield show


def track[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with meter(description, total) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done)
