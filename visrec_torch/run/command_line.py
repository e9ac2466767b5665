"""Hydra's command line around the two jobs."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from visrec_torch.errors import exit_on_error
from visrec_torch.run import jobs
from visrec_torch.run.config import CONFIG_PACKAGE, PATH_KEYS, digest, explained, quote, resolve

Job = Literal["train", "evaluate"]


@exit_on_error()  # before Hydra can add its own words
def run_job(config: DictConfig) -> float:
    """One job, alone or in a sweep. It returns the metric that a sweeper should optimise."""
    settings, hydra_config = resolve(config), HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN:
        settings["output_dir"] = str(Path(settings["output_dir"] or hydra_config.sweep.dir, str(hydra_config.job.num)))
    if "checkpoint" in settings:
        metrics = jobs.evaluate(settings).metrics
        return next(
            (metrics[key] for key in (settings["metric"], "ap", "detection_rate", "error") if key in metrics), 0.0
        )
    return jobs.train(settings).metrics[f"validation_{settings['metric']}"]


def main(job: Job, arguments: Sequence[str]) -> None:
    sweeps = bool({"-m", "--multirun"} & set(arguments))
    sys.argv[1:] = [_quote_path(argument, sweeps) for argument in arguments]
    # The same sweep finds its folder again, and so resumes.
    default = digest([argument for argument in arguments if not argument.startswith(("overwrite=", "trainer."))])[:8]
    OmegaConf.register_new_resolver(
        "sweep_dir", lambda given, name: given or f"outputs/{name}-sweep-{default}", replace=True
    )
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and does not print
    with exit_on_error(), explained():
        hydra.main(f"pkg://{CONFIG_PACKAGE}", job, version_base="1.3")(run_job)()


def _quote_path(argument: str, sweeps: bool) -> str:
    """Let a path hold any character. In a sweep, its commas separate values unless that path exists."""
    key, _, value = argument.partition("=")
    literal = key in PATH_KEYS and value not in ("", "null") and value[0] not in "'\"" and "${" not in value
    if literal and (not sweeps or key == "output_dir" or "," not in value or Path(value).exists()):
        return f"{key}={quote(value)}"
    return argument
