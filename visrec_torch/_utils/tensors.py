"""Tensor operations that set the speed of every layer above."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch.errors import InputError

# glibc gives freed memory back to the system, and faults it in again, until it has seen one large block freed.
# After this one it keeps up to 62 MB, so that the temporaries of a loop are reused.
torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device. `None` and "auto" mean CUDA where there is one, else the CPU."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError("CUDA was asked for, but torch finds no CUDA device.")
    return device


def exporting() -> bool:
    """Whether torch.export is tracing, so that nothing may depend on a size."""
    if not torch.jit.is_scripting():  # TorchScript drops the branch only in this form
        return torch.compiler.is_exporting()
    return False


def larger(a: int, b: int) -> int:
    """`max` of two sizes, which leaves torch.export free to meet either."""
    if not torch.jit.is_scripting():
        return torch.sym_max(a, b)  # type: ignore[return-value]
    return max(a, b)


def inner_products(x: Tensor, z: Tensor, offsets: Tensor | None = None) -> Tensor:
    """`x @ z.T + offsets` for x `[N, D]`, z `[M, D]` and offsets `[M]`.

    Large float32 products on the CPU run as a 1×1 convolution, which reaches oneDNN: twice as fast as MKL
    on AMD processors. CUDA and exported graphs keep the matrix product, since cuDNN would round to TF32.
    """
    rows, width, columns = x.shape[0], x.shape[1], z.shape[0]
    suits = not exporting() and x.is_cpu and x.dtype == torch.float32
    if suits and min(rows, columns) >= 48 and rows * columns * (width + 16) >= 30_000_000:
        image = x.contiguous().view(1, rows, 1, width).permute(0, 3, 1, 2)
        products = F.conv2d(image, z.contiguous().view(columns, width, 1, 1), offsets)
        return products.permute(0, 2, 3, 1).reshape(rows, columns)
    return F.linear(x, z, offsets)


def square_root(x: Tensor) -> Tensor:
    """For values that are often zero, over which MKL's `sqrt` takes ten times as long."""
    return (x + 1e-30).rsqrt_().mul_(x)


def convolve(maps: Tensor, filters: Tensor, groups: int = 1) -> Tensor:
    """`conv2d` with the channels last. Only this form can refuse cuDNN's TF32 from inside TorchScript."""
    maps = maps.contiguous(memory_format=torch.channels_last)
    return torch._convolution(
        maps, filters, None, [1, 1], [0, 0], [1, 1], False, [0, 0], groups, False, False, True, False
    )


def tile_rows(like: Tensor, width: int) -> int:
    """How many rows of `width` values a temporary should have on the device of `like`.

    A CPU tile fits the last-level cache, and the allocator reuses it: fresh pages cost more than the
    arithmetic that fills them. A GPU tile is large enough to hide the launches.
    """
    values = 2_097_152 if like.is_cpu else 134_217_728
    return max(1, values // max(1, width))


def is_time_to_check(like: Tensor, step: int) -> bool:
    """Whether a solver should test its progress at this step. A GPU must be waited for, so it is asked less often."""
    return like.is_cpu or step % 4 == 0


def row_tiles(x: Tensor, rows: int) -> list[Tensor]:
    """`x.split(rows)`, but whole under torch.export, where the number of rows is unknown."""
    return [x] if exporting() else list(x.split(rows))


def take(points: Tensor, rows: Tensor | slice) -> Tensor:
    """`points[rows]`, by the faster of torch's two ways."""
    return points[rows] if isinstance(rows, slice) else points.index_select(0, rows)


def within_memory[Item](function: Callable[[list[Item]], Iterable[Any]], items: list[Item]) -> list[Any]:
    """`function(items)`, which gives a result for each. A batch that the GPU has no room for is done in halves."""
    try:
        return list(function(items)) if items else []
    except torch.OutOfMemoryError:
        if len(items) == 1:
            raise
    # Outside the handler, whose traceback holds on to the tensors of the attempt.
    return within_memory(function, items[: len(items) // 2]) + within_memory(function, items[len(items) // 2 :])


def hold(module: nn.Module, **tensors: Tensor) -> None:
    """Keep a module's constants as buffers, so that they follow it to a device and into a file."""
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor)


def spans(length: int, longest: int) -> Iterator[slice]:
    """Cut `range(length)` into nearly equal slices of at most `longest` items."""
    count = math.ceil(length / longest)
    for part in range(count):
        yield slice(part * length // count, (part + 1) * length // count)


def large_empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Uninitialised storage. On the CPU it comes from NumPy, whose huge pages are far cheaper to touch."""
    if device.type != "cpu":
        return torch.empty(tuple(shape), dtype=dtype, device=device)
    return torch.from_numpy(np.empty(shape, dtype=str(dtype).removeprefix("torch.")))


def large_zeros(shape: list[int], like: Tensor) -> Tensor:
    """Float32 zeros on the device of `like`, from the same huge pages wherever Python runs."""
    if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript drops the branch only in this form)
        if like.is_cpu:
            return torch.from_numpy(np.zeros(shape, np.float32))
    return torch.zeros(shape, device=like.device)


def weighted_row_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """`Σₖ weights[p, k] · table[rows[p, k]]` as `[P, table width]`, on a CPU from only the rows with a weight."""
    if not table.is_cpu:  # which would wait to learn their number
        return F.embedding_bag(rows, table, mode="sum", per_sample_weights=weights.to(table))
    used = weights != 0
    counts = used.sum(1)
    return F.embedding_bag(
        rows[used], table, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights[used].to(table)
    )
