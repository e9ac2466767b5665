"""What the library raises and warns of."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user supplied is wrong, and the message says what."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one line, and no traceback, when the user can put the cause right."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)


def check_positive(**settings: object) -> None:
    """Refuse any setting that is given and is not a number above zero."""
    for name, value in settings.items():
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise InputError(f"{name} must be a positive number, not {value!r}.")


def warn_not_converged(message: str) -> None:
    """Warn in scikit-learn's category, which users already filter on. Importing it is slow, so it waits."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=3)
