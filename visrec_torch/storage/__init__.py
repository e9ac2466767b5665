"""Models as safetensors files."""

from visrec_torch.storage.model_file import PRETRAINED, find_model, load, save
from visrec_torch.storage.registry import register

__all__ = ["PRETRAINED", "find_model", "load", "register", "save"]
