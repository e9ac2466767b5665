"""Tables that depend on sizes alone, kept so that a later image of the same size costs no launch to build them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from visrec_torch._utils.fusing import is_traced

_KEPT = 16  # results of each function


def _frozen(values: list[Any]) -> Hashable:
    return tuple([_frozen(value) if type(value) is list else value for value in values])


def remembered[Function: Callable[..., Any]](function: Function) -> Function:
    """Keep the latest results of a function of numbers, lists of them and a device. No caller may change a result.

    TorchScript, `torch.compile` and `torch.export` compute them each time.
    """
    results: OrderedDict[Hashable, Any] = OrderedDict()
    lock = Lock()

    @wraps(function)
    def recall(*arguments: Any) -> Any:
        if is_traced():
            return function(*arguments)
        key = _frozen([*arguments]), torch.is_inference_mode_enabled()
        with lock:
            result = results.pop(key, None)
        result = function(*arguments) if result is None else result
        with lock:
            results[key] = result
            if len(results) > _KEPT:
                results.popitem(last=False)
        return result

    recall.__prepare_scriptable__ = lambda: function  # type: ignore[attr-defined]
    return recall  # type: ignore[return-value]


@remembered
def number_table(rows: list[list[float]], device: torch.device) -> Tensor:
    """Float32 on the device. Each copy to a GPU waits for it."""
    return torch.tensor(rows, dtype=torch.float32, device=device)
