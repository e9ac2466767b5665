"""What the fused CPU loops share: how they are compiled, and how they use the cores. Importing it imports Numba."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.tensors import spans

_LEAST_SHARE = 100_000  # nanoseconds of work that repay waking another thread


def compile_loop(function: Callable[..., Any]) -> Any:
    """Numba keeps the compiled code beside the source or in the user's cache. Without either, each run compiles."""
    compiler = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return compiler(cache=True)(function)
    except RuntimeError:
        return compiler()(function)


def as_array(tensor: Tensor) -> np.ndarray:
    """In the one layout that the loops are compiled for, without a copy where it has that already."""
    return tensor.detach().contiguous().numpy()


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Threads that wait between calls. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), "visrec-loops")


def share_out[Job](work: Callable[[Job], None], jobs: Iterable[Job]) -> None:
    """Do the jobs on torch's number of threads. This one works too, and so sees Ctrl-C between two jobs."""
    queue: SimpleQueue[Job] = SimpleQueue()
    for job in jobs:
        queue.put(job)
    stopped = Event()

    def drain() -> None:
        try:
            while not stopped.is_set():
                work(queue.get_nowait())
        except Empty:
            return
        finally:
            stopped.set()

    threads = min(torch.get_num_threads(), queue.qsize())
    helpers = [_helpers(os.getpid()).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def share_range(loop: Callable[..., None], count: int, nanoseconds: float, *arguments: Any) -> None:
    """Call `loop(*arguments, first, last)` on parts of `range(count)`, each of whose items takes about this long."""
    parts = min(3 * torch.get_num_threads() - 2, int(count * nanoseconds / _LEAST_SHARE))
    if parts <= 1:
        loop(*arguments, 0, count)
    else:
        share_out(lambda part: loop(*arguments, part.start, part.stop), spans(count, -(-count // parts)))
