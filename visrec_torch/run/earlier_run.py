"""What `evaluate` reads in a model's own run folder. That may be anybody's, so nothing in it chooses code."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from visrec_torch._utils.files import read_text
from visrec_torch.data.fingerprints import Training
from visrec_torch.errors import InputError
from visrec_torch.run.folder import read_record
from visrec_torch.run.schema import Schema, targets_in
from visrec_torch.run.stored_settings import as_current


def _settings_of(run: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(read_text(run / "config.yaml")) if (run / "config.yaml").exists() else None
    except (yaml.YAMLError, RecursionError):
        settings = None
    return settings if isinstance(settings, dict) else {}


def data_to_test(data: dict[str, Any] | None, run: Path, readers: Collection[str]) -> dict[str, Any]:
    """The data asked for or else the model's own. A sample is drawn anew, so that the model has not seen it."""
    if data is not None and ("kind" not in data or data["kind"]):
        return data
    trained_on = _settings_of(run)
    advice = "Name the data to test on, with data=KIND data.root=PATH."
    stored = trained_on.get("data")
    if not (isinstance(stored, dict) and isinstance(stored.get("_target_"), str)):
        raise InputError(advice)
    if data is not None and "kind" not in stored:
        return data | {"kind": str(trained_on.get("sample"))}
    if as_current(stored)["_target_"] not in readers:
        raise InputError(f"{run / 'config.yaml'} names {stored['_target_']}, which is no known kind of data. {advice}")
    if any(targets_in(list(stored.values()))):
        raise InputError(f"{run / 'config.yaml'} names code among its data's settings. {advice}")
    Schema(lambda _: False).check_data(as_current(stored))
    return stored | {"draw": int(stored.get("draw", 0)) + 1} if "kind" in stored else stored


def training_of(model: nn.Module, run: Path) -> Training:
    """A model file of format 1 does not remember it, but its run's folder has some."""
    if isinstance(training := getattr(model, "trained_on", None), Training):
        return training
    config = _settings_of(run).get("model")
    numbers = (
        {key: value for key, value in config.items() if isinstance(value, int | float)}
        if isinstance(config, dict)
        else {}
    )
    return Training.of([(digest, None) for digest in read_record(run).get("trained", ())], numbers)
