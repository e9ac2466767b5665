"""Sharing work among the processes of one run. All run the same program, and each gets every result."""

import atexit
import io
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

# Only `together` turns it on: in a distributed program of the user's own, each process has its own data.
_sharing = False


def rank() -> int:
    """Of this process, as torchrun numbers them."""
    return int(os.environ["RANK"]) if launched() else 0


def launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def count() -> int:
    """How many processes can share work here. Within a share it is 1, since the others are busy with their own."""
    return distributed.get_world_size() if _sharing else 1


@contextmanager
def _set_sharing(value: bool) -> Iterator[None]:
    global _sharing
    before, _sharing = _sharing, value
    try:
        yield
    finally:
        _sharing = before


@contextmanager
def together() -> Iterator[None]:
    """Share work with the other processes that torchrun started, if there are any."""
    if launched() and not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=timedelta(days=1))  # one fold may take long
        atexit.register(distributed.destroy_process_group)  # or gloo's threads may abort the exit
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    with _set_sharing(launched()):
        yield


def _broadcast(tensor: Tensor, source: int) -> Tensor:
    if tensor.numel():
        distributed.broadcast(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8), source)
    return tensor


def _exchange(result: Any, senders: int) -> list[Any]:
    """Tensors travel outside the pickle, which would copy them several times over."""
    tensors: list[Tensor] = []

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return None
            tensors.append(value)
            return tuple(value.shape), value.dtype, value.is_cuda

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Tensor:
            return _broadcast(torch.empty(key[0], dtype=key[1]), source).to("cuda" if key[2] else "cpu")

    buffer, packed, results = io.BytesIO(), [b""] * count(), []
    Packer(buffer).dump(result)
    distributed.all_gather_object(packed, buffer.getvalue())
    for source in range(senders):
        for tensor in tensors if source == rank() else ():
            _broadcast(tensor.cpu().contiguous(), source)
        results.append(result if source == rank() else Unpacker(io.BytesIO(packed[source])).load())
    return results


def each_share[Item, Result](work: Callable[[list[Item]], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each share that is not empty. Of P shares, share p has every Pth item from item p."""
    if count() == 1 or len(items) == 0:
        return [work(list(items))]
    share = list(items[rank() :: count()])
    with _set_sharing(False):
        result = work(share) if share else None
    return _exchange(result, min(count(), len(items)))


def shared[Item, Result](work: Callable[[list[Item]], Sequence[Result]], items: Sequence[Item]) -> list[Result]:
    """`work(items)`, where that gives one result for each item."""
    shares = each_share(work, items)
    return [shares[place % len(shares)][place // len(shares)] for place in range(len(items))]


def by_first[Result](work: Callable[[], Result]) -> Result:
    """Done by the first process alone, while the others wait."""
    return each_share(lambda _: work(), [None])[0]
