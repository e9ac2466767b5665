"""Models as safetensors files."""

from visrec_torch.storage.ids import register
from visrec_torch.storage.model_file import load, save

__all__ = ["load", "register", "save"]
