"""Hydra's command line around the two jobs."""

import os
import secrets
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from visrec_torch.errors import exit_on_error
from visrec_torch.run import CONFIG_PACKAGE, jobs, sweeps
from visrec_torch.run.composing import quote_path
from visrec_torch.run.config import digest, explained, resolve

OmegaConf.register_new_resolver(
    "sweep_dir", lambda given, name: given or f"outputs/{name}-sweep-{os.environ.get(sweeps.NAME)}", replace=True
)


@exit_on_error()  # before Hydra can add its own words
def run_job(config: DictConfig) -> float:
    """One job, alone or in a sweep. It returns the metric that a sweeper should optimise."""
    settings, hydra_config = resolve(config), HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN:
        settings["output_dir"] = str(Path(settings["output_dir"] or hydra_config.sweep.dir, str(hydra_config.job.num)))
        sweeps.share_cores(hydra_config)
    if "checkpoint" in settings:
        run = jobs.evaluate(settings)
        key = next((key for key in (settings["metric"], "ap", "detection_rate", "error") if key in run.metrics), "")
    else:
        run, key = jobs.train(settings), f"validation_{settings['metric']}"
    if hydra_config.mode == RunMode.MULTIRUN:
        sweeps.note_job(run.output_dir, list(hydra_config.overrides.task), key, run.metrics.get(key, 0.0))
    return run.metrics.get(key, 0.0)


def main(job: str, arguments: Sequence[str]) -> None:
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    sys.argv[1:] = [quote_path(argument, sweeping) for argument in arguments]
    # The same sweep finds its folder again, and so resumes.
    named = [argument for argument in arguments if not argument.startswith(("overwrite=", "trainer.", "hydra"))]
    os.environ.update({sweeps.NAME: digest(named)[:8], sweeps.TOKEN: secrets.token_hex(8)})
    if "hydra/launcher=submitit_local" in arguments and not any("hydra.sweeper" in word for word in arguments):
        limit = f"++hydra.sweeper.max_batch_size={torch.get_num_threads()}"  # or it would start every job at once
        sys.argv.insert(sys.argv.index("hydra/launcher=submitit_local"), limit)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and does not print
    # Since Python 3.14 argparse checks each help text, and one of Hydra 1.3's is no string. Hydra 1.4 mends that.
    with exit_on_error(), explained(), patch.object(ArgumentParser, "_check_help"):
        hydra.main(f"pkg://{CONFIG_PACKAGE}", job, version_base="1.3")(run_job)()
