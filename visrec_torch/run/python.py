"""Training from Python."""

import os
from typing import Any

from visrec_torch.run import jobs
from visrec_torch.run.composing import as_overrides, compose_settings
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
    given = {"experiment": experiment, "data": data, "config_dir": config_dir} | overrides
    return jobs.train(compose_settings("train", as_overrides(given | ({"data.root": root} if root else {}))))
