"""What the library raises and warns of."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user supplied is wrong, and the message says what. It is a `ValueError`.

    Example:
        >>> import visrec_torch
        >>> try:
        ...     visrec_torch.load("no_such_model")
        ... except visrec_torch.InputError as error:
        ...     print(str(error).split(".")[0])
        There is no model file no_such_model
    """


class Terminated(KeyboardInterrupt):
    """SIGTERM, which a command takes as it takes Ctrl-C."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated


@contextmanager
def signals_restored() -> Iterator[Callable[[], None]]:
    """Undo what a library does to the process's signal handlers: at the end, and whenever the function is called."""
    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    before = {number: signal.getsignal(number) for number in signal.Signals if number.name in names}

    def restore() -> None:
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)

    try:
        yield restore
    finally:
        restore()


def one_line(error: BaseException) -> str | None:
    """What went wrong, where the user can put it right."""
    if isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
        return (
            "The GPU ran out of memory. Free some, or run on the CPU by setting CUDA_VISIBLE_DEVICES to nothing. "
            "A training resumes after its last round."
        )
    return str(error) if isinstance(error, InputError | OSError) else None


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one line, and no traceback, when it is stopped or the user can put the cause right."""
    with signals_restored():
        # A process of torchrun's may be waiting for the others, where no handler would run. It dies at once instead.
        alone = "TORCHELASTIC_RUN_ID" not in os.environ and threading.current_thread() is threading.main_thread()
        if alone and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, _terminate)
        try:
            yield
        except KeyboardInterrupt as stop:
            print("Stopped.", *getattr(stop, "__notes__", ()), file=sys.stderr)
            sys.exit(128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT))
        except Exception as error:
            if (cause := one_line(error)) is None:
                raise
            sys.exit(f"Error: {cause}")


def check_positive(**settings: object) -> None:
    """Refuse any setting that is given and is not a number above zero."""
    for name, value in settings.items():
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise InputError(f"{name} must be a positive number, not {value!r}.")


def warn_not_converged(message: str) -> None:
    """Warn in scikit-learn's category, which users already filter on. Importing it is slow, so it waits."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=3)
