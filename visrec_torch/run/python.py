"""Training from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra

from visrec_torch.run import CONFIG_PACKAGE, jobs
from visrec_torch.run.config import explained, quote, resolve
from visrec_torch.run.folder import Run


def train(
    experiment: str,
    data: str = "sample",
    root: str | os.PathLike[str] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> Run:
    """Run an experiment, as `train.py` does.

    Overrides are the command line's: `seed=1`, `model={"C": 10}` or `**{"data.classes": ["cat", "dog"]}`.
    `config_dir` is a folder of your own configs, laid out as `conf` is.
    """
    given = [
        f"experiment={experiment}",
        f"data={data}",
        *_flatten(overrides | ({"data.root": root} if root else {})),
        *_flatten({"hydra.searchpath": [f"file://{Path(config_dir).absolute()}"]} if config_dir else {}),
    ]
    # The caller may be a Hydra program itself, whose own search path must come back afterwards.
    outer = GlobalHydra.instance()
    theirs, outer.hydra = outer.hydra, None
    try:
        with explained(), initialize_config_module(CONFIG_PACKAGE, version_base="1.3"):
            settings = resolve(compose("train", given))
    finally:
        GlobalHydra.instance().hydra = theirs
    return jobs.train(settings)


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
