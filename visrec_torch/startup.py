"""A quicker start and end for commands."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off the million objects of large imports, now and at exit. It saves seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
