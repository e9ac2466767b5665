"""What the library raises and warns of."""

import warnings


class InputError(ValueError):
    """Something that the user supplied is wrong, and the message says what."""


def warn_not_converged(message: str) -> None:
    """Warn in scikit-learn's category, which users already filter on. Importing it is slow, so it waits."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(message, ConvergenceWarning, stacklevel=3)
