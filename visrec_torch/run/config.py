"""Hydra configs: composing them, and building the objects that they describe."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, InstantiationException, MissingConfigException
from hydra.utils import get_method, instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from visrec_torch._utils.model_names import PRETRAINED
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.kinds import Data
from visrec_torch.data.survey import examined
from visrec_torch.errors import InputError
from visrec_torch.run.schema import Schema, no_such_setting
from visrec_torch.run.sources import Variables
from visrec_torch.run.stored_settings import as_current

PATH_KEYS = ("data.root", "data.test", "data.labels", "model.vocabulary", "checkpoint", "output_dir")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def quote(text: str) -> str:
    """Text as a value in Hydra's grammar, with its commas, brackets and dollars taken literally."""
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def resolve(config: DictConfig, hydra: DictConfig) -> dict[str, Any]:
    """Plain, checked values with absolute paths, so that the config means the same from any folder."""
    with explained():
        settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    schema = Schema(Variables(config, hydra))
    if "overwrite" in settings:
        schema.check_job(settings)
    else:
        schema.check_reading(settings)
    for key in PATH_KEYS:
        section, _, name = key.rpartition(".")
        values = (settings.get(section) or {}) if section else settings
        if values.get(name) is not None and not (key == "checkpoint" and values[name] in PRETRAINED):
            values[name] = os.path.abspath(Path(str(values[name])).expanduser())  # noqa: PTH100  (keeps links)
    return settings


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's complaints into short ones."""
    try:
        yield
    except InstantiationException as error:
        cause = error.__cause__
        if isinstance(cause, InputError | OSError):
            raise cause from None
        raise InputError(f"The config is wrong: {' '.join(str(error).splitlines())}") from error
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        choices = f" Choose from {', '.join(error.options)}." if error.options else ""
        raise InputError(f"There is no {group or 'config'} {name!r}.{choices}") from None
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and isinstance(cause.parent_node, DictConfig):
            raise InputError(
                f"{no_such_setting(str(cause.full_key), map(str, cause.parent_node))} "
                "A setting that the experiment's file does not list starts with a +."
            ) from None
        raise InputError(" ".join(str(error).split("\n\n")[0].split())) from None


def build(settings: Any, **more: Any) -> Any:
    with explained():
        return instantiate(settings, _convert_="all", **more)


def read_dataset(data: dict[str, Any]) -> Data:
    """`classes` selects from any reader's result, and `crop` is for the model."""
    options = {key: value for key, value in as_current(data).items() if key not in ("classes", "crop")}
    classes = data.get("classes")
    with explained():
        reader = get_method(options.pop("_target_"))
    dataset = reader(**options).select(classes if classes is None or isinstance(classes, list) else [classes])
    return examined(dataset) if isinstance(dataset, Dataset) else dataset
