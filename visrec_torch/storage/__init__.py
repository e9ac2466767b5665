"""Models as safetensors files."""

from visrec_torch.storage.model_file import load, save
from visrec_torch.storage.registry import register

__all__ = ["load", "register", "save"]
