"""When a fused CPU loop runs in place of its torch definition.

Loading the loops takes about half a second, and compiling them takes longer, once after installation. So a process's
first call runs the definitions, unless it is large, and later calls run the loops. They agree to float32's rounding.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

REPAYING_PIXELS = 8_000_000  # on which the definitions lose about a second
_choice: ContextVar[bool | None] = ContextVar("fusing", default=None)
_has_been_called = False


@contextmanager
def fusing(choice: bool) -> Iterator[None]:
    """Run the loops, or else the definitions, within this block."""
    token = _choice.set(choice)
    try:
        yield
    finally:
        _choice.reset(token)


def loops_repay() -> bool:
    """Whether the call that begins now should run the loops. Asking counts as a call."""
    global _has_been_called
    choice = _choice.get()
    is_repeated, _has_been_called = _has_been_called, True
    return is_repeated if choice is None else choice


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def _tensors(arguments: Any) -> list[Tensor]:
    tensors = []
    for value in arguments:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
            tensors += _tensors(value)
    return tensors


def fuses(*arguments: Any, dtype: torch.dtype) -> bool:
    """Whether a loop takes these: plain CPU tensors that need no gradient, of which the first has this `dtype`.

    Bytes must be grey or RGB images.
    """
    if is_traced() or _choice.get() is False:
        return False
    first, *others = tensors = _tensors(arguments)
    if not first.is_cpu or type(first) is not Tensor or first.dtype != dtype or first.numel() == 0:
        return False
    if dtype == torch.uint8 and not (first.ndim == 4 and first.shape[1] in (1, 3)):
        return False
    for tensor in others:
        if not tensor.is_cpu or (tensor.is_floating_point() and tensor.dtype != torch.float32):
            return False
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return False
    return not torch._C._are_functorch_transforms_active() and loops_repay()


def fused_in[Function: Callable[..., Any]](module: str, dtype: torch.dtype) -> Callable[[Function], Function]:
    """Mark a torch definition whose fused loop has the same name in `module`, which lies in the same package."""

    def decorate(definition: Any) -> Any:
        path = f"{definition.__module__.rpartition('.')[0]}.{module}"
        loop = cache(lambda: getattr(import_module(path), definition.__name__))

        @wraps(definition)
        def choose(*arguments: Any) -> Any:
            if fuses(*arguments, dtype=dtype):
                return loop()(*arguments)
            return definition(*arguments)

        choose.__prepare_scriptable__ = lambda: definition  # type: ignore[attr-defined]
        return choose

    return decorate


def _holds_many_pixels(tensors: list[Tensor]) -> bool:
    """One image never does, since most models shrink it."""
    count = sum(len(tensor) if tensor.ndim == 4 else 1 for tensor in tensors)
    return count > 1 and sum(tensor.numel() for tensor in tensors) >= 3 * REPAYING_PIXELS


class FusesAsOne(nn.Module):
    """A module whose steps count as one call, so that they all run their loops or none does."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if is_traced() or _choice.get() is not None:
            return super().__call__(*arguments, **options)
        with fusing(loops_repay() or _holds_many_pixels(_tensors(arguments))):
            return super().__call__(*arguments, **options)
