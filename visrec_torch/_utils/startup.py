"""A quicker start and end for commands."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def _thaw_for_triton() -> None:
    """Its bindings print a page of warnings about whatever is not collected at exit."""
    if "triton" in sys.modules:
        gc.unfreeze()


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off the million objects of large imports, now and at exit. It saves seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_thaw_for_triton)
