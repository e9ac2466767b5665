"""What the fused CPU loops share: how they are compiled, and how they use the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

import numba
import torch

compile_loop: Callable[[Callable[..., Any]], Any] = numba.njit(
    nogil=True, cache=True, fastmath=True, error_model="numpy"
)


def share_out[Job](work: Callable[[Job], None], jobs: Iterable[Job]) -> None:
    """Do the jobs on torch's number of threads. This one works too, and so sees Ctrl-C between two jobs."""
    queue: SimpleQueue[Job] = SimpleQueue()
    for job in jobs:
        queue.put(job)
    threads, stopped = max(1, min(torch.get_num_threads(), queue.qsize())), Event()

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
