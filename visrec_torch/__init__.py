"""Classical visual recognition as batched PyTorch modules.

Names are imported on first use, so that inference never pays for the training frameworks.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from visrec_torch.data.images import read_image
    from visrec_torch.errors import InputError
    from visrec_torch.exporting import export
    from visrec_torch.inference import predict
    from visrec_torch.run.checking import check
    from visrec_torch.run.python import train
    from visrec_torch.storage import load, register, save

__all__ = ["InputError", "check", "export", "load", "predict", "read_image", "register", "save", "train"]

_HOMES = {
    "InputError": "errors",
    "check": "run.checking",
    "export": "exporting",
    "load": "storage",
    "predict": "inference",
    "read_image": "data.images",
    "register": "storage",
    "save": "storage",
    "train": "run.python",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("classifiers", "detection", "features", "kernels", "sklearn", "subspace"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
