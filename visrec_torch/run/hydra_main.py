"""Hydra's command line around the two jobs."""

import math
import os
import secrets
import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from visrec_torch.errors import exit_on_error, one_line
from visrec_torch.run import CONFIG_PACKAGE, jobs, sweeps
from visrec_torch.run.composing import quote_path
from visrec_torch.run.config import digest, explained, resolve
from visrec_torch.run.identity import hash_of_settings
from visrec_torch.run.sources import known_readers

OmegaConf.register_new_resolver("sweep_dir", sweeps.sweep_folder, replace=True)


def _run(settings: dict[str, Any], hydra_config: DictConfig) -> tuple[str, float]:
    """The metric that a sweeper should optimise, and its value."""
    if "checkpoint" in settings:
        run = jobs.evaluate(settings, known_readers(hydra_config))
        key = next((key for key in (settings["metric"], "ap", "detection_rate", "error") if key in run.metrics), "")
    else:
        run, key = jobs.train(settings), f"validation_{settings['metric']}"
        key = key if key in run.metrics else key.replace("balanced_", "")  # not every learner measures that
    return key, run.metrics.get(key, 0.0)


def run_job(config: DictConfig) -> float:
    """One job, alone or in a sweep. One that fails in a sweep gives NaN, and the others go on."""
    hydra_config: Any = HydraConfig.get()
    if hydra_config.mode != RunMode.MULTIRUN:
        with exit_on_error():  # before Hydra can add its own words
            return _run(resolve(config, hydra_config), hydra_config)[1]
    overrides = list(hydra_config.overrides.task)
    folder = ""
    metric = ""
    value = None
    try:
        settings = resolve(config, hydra_config)
        path = sweeps.job_folder(hash_of_settings(settings), hydra_config.job.num)
        sweeps.share_cores(hydra_config)
        folder = path.name
        metric, value = _run(settings | {"output_dir": str(path)}, hydra_config)
    except Exception as error:
        cause = one_line(error) or traceback.format_exc()
        print(f"Error in the job {' '.join(overrides)}: {cause}", file=sys.stderr)
    sweeps.note_job(overrides, folder, metric, value)
    return math.nan if value is None else value


def main(job: str, arguments: Sequence[str]) -> None:
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    sys.argv[1:] = [quote_path(argument, sweeping) for argument in arguments]
    # The same sweep finds its folder again, and so resumes.
    named = [argument for argument in arguments if not argument.startswith(("overwrite=", "trainer.", "hydra"))]
    os.environ.update({sweeps.NAME: digest(named)[:8], sweeps.TOKEN: secrets.token_hex(8)})
    os.environ.pop(sweeps.FOLDER, None)
    if "hydra/launcher=submitit_local" in arguments and not any("hydra.sweeper" in word for word in arguments):
        limit = f"++hydra.sweeper.max_batch_size={torch.get_num_threads()}"  # or it would start every job at once
        sys.argv.insert(sys.argv.index("hydra/launcher=submitit_local"), limit)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, and does not print
    # Since Python 3.14 argparse checks each help text, and one of Hydra 1.3's is no string. Hydra 1.4 mends that.
    with exit_on_error(), explained(), patch.object(ArgumentParser, "_check_help"):
        hydra.main(f"pkg://{CONFIG_PACKAGE}", job, version_base="1.3")(run_job)()
        sweeps.print_results()
