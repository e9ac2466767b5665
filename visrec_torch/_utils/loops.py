"""What the fused CPU loops share: how they are compiled, and how they use the cores. Importing it imports Numba."""

import ctypes
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import get_ident
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from visrec_torch._utils.tensors import spans

_LEAST_SHARE = 50_000  # nanoseconds of work that repay waking another thread
_REGION_BODY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OPENMP_REGION = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def compile_loop(function: Callable[..., Any]) -> Any:
    """Numba keeps the compiled code beside the source or in the user's cache. Without either, each run compiles."""
    compiler = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return compiler(cache=True)(function)
    except RuntimeError:
        return compiler()(function)


def as_array(tensor: Tensor) -> np.ndarray:
    """In the one layout that the loops are compiled for, without a copy where it has that already."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def _on_threads(task: Callable[[], None], count: int) -> None:
    """Run `task` on this thread and on `count` − 1 others, which are torch's own where its OpenMP can be called.

    Those spin for milliseconds after each of torch's operations, and would take the cores from any other threads.
    """
    if _OPENMP_REGION is not None:
        _OPENMP_REGION(_REGION_BODY(lambda _: task()), None, count, 0)
        return
    with ThreadPoolExecutor(count - 1) as pool:
        for _ in range(count - 1):
            pool.submit(task)
        task()


def share_out[Job](work: Callable[[Job], None], jobs: Iterable[Job]) -> None:
    """Do the jobs on torch's number of threads. This one works too, and so sees Ctrl-C between two jobs."""
    queue, errors, caller = deque(jobs), list[BaseException](), get_ident()

    def drain() -> None:
        # From opposite ends, so that from step to step a thread mostly meets the rows that are in its cache.
        take = queue.popleft if get_ident() == caller else queue.pop
        try:
            while not errors:
                try:
                    job = take()
                except IndexError:
                    return
                work(job)
        except BaseException as error:
            errors.append(error)

    if min(torch.get_num_threads(), len(queue)) > 1:
        _on_threads(drain, torch.get_num_threads())  # always all: OpenMP ends the threads that a region leaves out
    else:
        drain()
    if errors:
        raise errors[0]


def share_range(loop: Callable[..., None], count: int, nanoseconds: float, *arguments: Any) -> None:
    """Call `loop(*arguments, first, last)` on parts of `range(count)`, each of whose items takes about this long."""
    threads, shares = torch.get_num_threads(), int(count * nanoseconds / _LEAST_SHARE)
    # Long work comes in more parts than threads, which evens out their loads.
    parts = min(shares, threads * min(4, 1 + shares // (40 * threads)))
    if min(threads, parts) <= 1:
        loop(*arguments, 0, count)
    else:
        share_out(lambda part: loop(*arguments, part.start, part.stop), spans(count, -(-count // parts)))
