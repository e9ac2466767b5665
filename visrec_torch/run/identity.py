"""What a run's result depends on, beside its data: its settings, the user's code, and the files that settings name."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from visrec_torch._utils.files import find_files
from visrec_torch._utils.source_code import plugin_digest
from visrec_torch.run.config import digest
from visrec_torch.run.folder import file_digest
from visrec_torch.run.schema import locate, targets_in
from visrec_torch.run.stored_settings import as_released

_NOT_PART_OF_THE_RESULT = ("output_dir", "overwrite", "trainer")


def hash_of_settings(settings: dict[str, Any]) -> str:
    return digest({key: value for key, value in as_released(settings).items() if key not in _NOT_PART_OF_THE_RESULT})


def identity_of(settings: dict[str, Any], classes: Iterable[type] = ()) -> dict[str, str]:
    """A hash for each. `classes` are those of a model that was loaded. The data's hash covers its reader."""
    built = [settings.get("model"), settings["report"]]
    return {
        "config": hash_of_settings(settings),
        "code": plugin_digest([*map(locate, targets_in(built)), *classes]),
        "input file": digest([file_digest(path) for path in _named_files(built)]),
    }


def _named_files(value: Any) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_files(item)
    elif isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113  (which takes any text)
        yield Path(value)
    # A bare word, such as a class's name, may match a folder by chance.
    elif isinstance(value, str) and Path(value).name not in (value, "") and os.path.isdir(value):  # noqa: PTH112
        model = Path(value, "model.safetensors")
        yield from [model] if model.is_file() else filter(Path.is_file, find_files(Path(value)))
