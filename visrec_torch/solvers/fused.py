"""What the fused CPU loops share: how they are compiled, and how they use the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import numba
import torch


def compile_loop(function: Callable[..., Any]) -> Any:
    """Numba keeps the compiled code beside the source or in the user's cache. Without either, each run compiles."""
    compiler = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy")
    try:
        return compiler(cache=True)(function)
    except RuntimeError:
        return compiler()(function)


def share_out[Job](work: Callable[[Job], None], jobs: Iterable[Job]) -> None:
    """Do the jobs on torch's number of threads. This one works too, and so sees Ctrl-C between two jobs."""
    queue: SimpleQueue[Job] = SimpleQueue()
    for job in jobs:
        queue.put(job)
    threads = max(1, min(torch.get_num_threads(), queue.qsize()))
    stopped = Event()

    def drain() -> None:
        try:
            while not stopped.is_set():
                work(queue.get_nowait())
        except Empty:
            return
        finally:
            stopped.set()

    with ThreadPoolExecutor(threads) as pool:
        helpers = [pool.submit(drain) for _ in range(threads - 1)]
        drain()
        for helper in helpers:
            helper.result()
