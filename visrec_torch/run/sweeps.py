"""What a sweep adds to its jobs: a folder and a share of the cores for each, and one table at the end."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

import torch
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from visrec_torch._utils.files import locked, read_bytes, read_json, write_text
from visrec_torch.errors import InputError, exit_on_error
from visrec_torch.run import CONFIG_PACKAGE
from visrec_torch.run.folder import print_table, read_record

# Variables, because those reach every launcher's jobs.
NAME, TOKEN, FOLDER = "VISREC_SWEEP", "VISREC_SWEEP_TOKEN", "VISREC_SWEEP_FOLDER"
_LEDGER = ".visrec-sweep.json"


def share_cores(hydra: Any) -> None:
    """A cluster's scheduler has shared them already."""
    launcher = hydra.launcher
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if "n_jobs" in launcher:  # joblib, where -1 is a job for each core
        at_once = launcher.n_jobs if launcher.n_jobs > 0 else cores
    elif launcher._target_.endswith("LocalLauncher"):  # submitit starts a whole batch at once
        at_once = hydra.sweeper.get("max_batch_size") or cores
    else:
        return
    torch.set_num_threads(max(1, min(torch.get_num_threads(), cores // at_once)))


def sweep_folder(output_dir: str | None, name: str) -> str:
    """It is settled once, since jobs of several experiments would each name another."""
    return os.environ.get(FOLDER) or output_dir or f"outputs/{name}-sweep-{os.environ.get(NAME)}"


class SettleFolder(Callback):
    def on_multirun_start(self, config: DictConfig, **more: Any) -> None:
        os.environ[FOLDER] = str(Path(str(config.hydra.sweep.dir)).expanduser().absolute())
        summary = Path(config.hydra.sweep.dir, "multirun.yaml")  # Hydra is about to write it
        with exit_on_error():  # or Hydra would make a warning of the error, and go on
            if summary.exists() and CONFIG_PACKAGE.encode() not in read_bytes(summary):
                raise InputError(f"{summary} is from elsewhere. Move it away, or choose another output_dir.")


@contextmanager
def _ledger() -> Iterator[dict[str, Any]]:
    """`folders` has each job's number by the hash of its settings, and `results` those of the sweeps under way."""
    path = Path(os.environ[FOLDER], _LEDGER)
    with locked(path.parent):
        ledger = read_json(path, 64) if path.exists() else {"folders": {}, "results": {}}
        yield ledger
        write_text(path, json.dumps(ledger))


def job_folder(settings_hash: str, position: int) -> Path:
    """The numbered folder that these settings had before. New ones take their position, or the first free number."""
    root = Path(os.environ[FOLDER])
    with _ledger() as ledger:
        records = {path.parent.name: read_record(path.parent) for path in root.glob("[0-9]*/run.json")}
        folders = {record["config"]: name for name, record in records.items() if record} | ledger["folders"]
        if settings_hash not in folders:
            taken = {*folders.values(), *records}
            folders[settings_hash] = next(name for name in map(str, chain([position], count())) if name not in taken)
        ledger["folders"] = folders
    return root / folders[settings_hash]


def note_job(overrides: list[str], folder: str, metric: str, value: float | None) -> None:
    """A job that failed has no value."""
    with _ledger() as ledger:
        ledger["results"].setdefault(os.environ[TOKEN], []).append([overrides, folder, metric, value])


def print_results() -> None:
    """Best first, with a column for each metric. It is an error if any job failed."""
    if FOLDER not in os.environ or not Path(os.environ[FOLDER], _LEDGER).exists():
        return
    with _ledger() as ledger:
        jobs = ledger["results"].pop(os.environ[TOKEN], [])
    if not jobs:
        return
    common = set.intersection(*(set(overrides) for overrides, *_ in jobs))
    metrics = sorted({metric for _, _, metric, value in jobs if value is not None}) or ["Result"]

    def rank(job: list[Any]) -> tuple[bool, str, float]:
        _, _, metric, value = job
        return value is None, metric, (value or 0) * (1 if metric.endswith("error") else -1)

    rows = [
        [" ".join(word for word in overrides if word not in common), folder]
        + ["failed" if value is None else f"{value:.4f}" if column == metric else "" for column in metrics]
        for overrides, folder, metric, value in sorted(jobs, key=rank)
    ]
    print_table(["Settings", "Job", *metrics], rows)
    if failed := sum(value is None for *_, value in jobs):
        raise InputError(f"{failed} of the {len(jobs)} jobs failed. Their errors are above.")
