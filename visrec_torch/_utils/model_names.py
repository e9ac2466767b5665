"""From what a user calls a model to its file."""

import os
from pathlib import Path

from visrec_torch.errors import InputError

PART_MODELS = ("person", "car", "bicycle")
PRETRAINED = (*PART_MODELS, "voc")
_WEIGHTS = Path(__file__).parents[1] / "weights"


def find_model(name: str | os.PathLike[str]) -> Path:
    """A file, the folder of a run, or else the name of a pretrained model."""
    file = Path(name, "model.safetensors") if Path(name).is_dir() else Path(name)
    if file.is_file():
        return file
    if str(name) in PRETRAINED:
        return _WEIGHTS / f"{name}.safetensors"
    raise InputError(f"There is no model file {file}. The pretrained models are {', '.join(PRETRAINED)}.")


def is_pretrained(path: Path) -> bool:
    return path.parent == _WEIGHTS
