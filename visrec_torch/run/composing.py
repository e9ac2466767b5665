"""From the arguments of a call or a command to resolved settings."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from visrec_torch.run import CONFIG_PACKAGE
from visrec_torch.run.config import PATH_KEYS, explained, quote, resolve


def compose_settings(job: str, overrides: Sequence[str]) -> dict[str, Any]:
    # The caller may be a Hydra program itself, whose own search path must come back afterwards.
    outer = GlobalHydra.instance()
    theirs, outer.hydra = outer.hydra, None
    try:
        with explained(), initialize_config_module(CONFIG_PACKAGE, version_base="1.3"):
            config = compose(job, list(overrides), return_hydra_config=True)
            return resolve(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]), config.hydra)
    finally:
        GlobalHydra.instance().hydra = theirs


def as_overrides(arguments: Mapping[str, Any]) -> list[str]:
    """Python's arguments in the command line's words."""
    rest = dict(arguments)
    choices = [f"{group}={rest.pop(group)}" for group in ("experiment", "data") if isinstance(rest.get(group), str)]
    if folder := rest.pop("config_dir", None):
        rest["hydra.searchpath"] = [f"file://{Path(folder).absolute()}"]
    # ++ also sets what the experiment's file does not list. The schema refuses whatever nothing reads.
    return choices + [f"++{word}" if word.startswith(("model.", "trainer.")) else word for word in _flatten(rest)]


def quote_path(argument: str, sweeping: bool = False) -> str:
    """Let a path hold any character. In a sweep, its commas separate values unless that path exists."""
    key, _, value = argument.partition("=")
    literal = key in PATH_KEYS and value not in ("", "null") and value[0] not in "'\"" and "${" not in value
    if literal and (not sweeping or key == "output_dir" or "," not in value or Path(value).exists()):
        return f"{key}={quote(value)}"
    return argument


def _flatten(overrides: Mapping[str, Any], prefix: str = "") -> list[str]:
    return [
        override
        for key, value in overrides.items()
        for override in (
            _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [f"{prefix}{key}={_spell(value)}"]
        )
    ]


def _spell(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return quote(os.fspath(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spell, value))}]"
    return "null" if value is None else str(value)
