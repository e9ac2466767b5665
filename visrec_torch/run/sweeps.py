"""What a sweep adds to its jobs: a share of the cores for each, and one table at the end."""

import os
from pathlib import Path
from typing import Any

import torch
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from visrec_torch.run.folder import print_table, read_record, write_record

NAME, TOKEN = "VISREC_SWEEP", "VISREC_SWEEP_TOKEN"  # variables, because those reach every launcher's jobs


def share_cores(hydra: Any) -> None:
    """A cluster's scheduler has shared them already."""
    launcher, cores = (
        hydra.launcher,
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
    )
    if "n_jobs" in launcher:  # joblib, where -1 is a job for each core
        at_once = launcher.n_jobs if launcher.n_jobs > 0 else cores
    elif launcher._target_.endswith("LocalLauncher"):  # submitit starts a whole batch at once
        at_once = hydra.sweeper.get("max_batch_size") or cores
    else:
        return
    torch.set_num_threads(max(1, min(torch.get_num_threads(), cores // at_once)))


def note_job(folder: Path, overrides: list[str], metric: str, value: float) -> None:
    write_record(
        folder, sweep={"token": os.environ.get(TOKEN), "overrides": overrides, "metric": metric, "value": value}
    )


class Summary(Callback):
    def on_multirun_end(self, config: DictConfig, **more: Any) -> None:
        folders = [path.parent for path in Path(config.hydra.sweep.dir).glob("*/run.json")]
        notes = {folder: read_record(folder).get("sweep", {}) for folder in sorted(folders)}
        jobs = {folder: note for folder, note in notes.items() if note and note["token"] == os.environ.get(TOKEN)}
        if not jobs:
            return
        metric = next(iter(jobs.values()))["metric"]
        common = set.intersection(*(set(note["overrides"]) for note in jobs.values()))
        ranked = sorted(jobs.items(), key=lambda job: job[1]["value"], reverse=not metric.endswith("error"))
        rows = [
            [" ".join(word for word in note["overrides"] if word not in common), folder.name, f"{note['value']:.4f}"]
            for folder, note in ranked
        ]
        print_table(["Settings", "Job", metric], rows)
