"""The two jobs, training and evaluation, from resolved settings to a finished folder."""

import json
import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import yaml

from visrec_torch import storage
from visrec_torch._utils import processes
from visrec_torch._utils.files import locked
from visrec_torch._utils.fusing import fusing
from visrec_torch._utils.model_names import find_model
from visrec_torch._utils.progress import plain_console, say
from visrec_torch._utils.source_code import library_digest
from visrec_torch._utils.tensors import choose_device
from visrec_torch.data.depth import range_of
from visrec_torch.data.kinds import Data, set_pixel_range
from visrec_torch.data.skipped import refuse_if_in_doubt
from visrec_torch.errors import InputError
from visrec_torch.reports.page import render
from visrec_torch.run.config import build, read_dataset
from visrec_torch.run.earlier_run import data_to_test, training_of
from visrec_torch.run.folder import (
    Run,
    claim,
    deliver,
    file_digest,
    is_finished,
    print_table,
    read_record,
    write_record,
    write_result,
    writing,
)
from visrec_torch.run.identity import identity_of
from visrec_torch.run.launching import WORKER, launch, process_count
from visrec_torch.tasks.base import TaskResult
from visrec_torch.tasks.registry import task_for, task_named

_SYNTHETIC = "This is synthetic sample data: its figures say nothing about real data."


@processes.together()
def train(settings: dict[str, Any]) -> Run:
    task_class: Any = task_named(settings["task"])
    process_count(settings["trainer"])  # so that a wrong device fails at once
    config = task_class.build_config(settings["model"], build)
    task = task_class(config, _announced(task_class.training_data(read_dataset(settings["data"]))), settings["seed"])
    dataset = task.dataset

    def finish(work: Path) -> None:
        task.result.model.pixel_range, task.result.model.trained_on = dataset.pixel_range, task.training_record()
        with writing(work / "model.safetensors") as temporary:
            storage.save(task.result.model, temporary)
        write_record(work, failure=task.failure)
        advice = f"For real data, run: {settings.get('real_command')}" if "real_command" in settings else ""
        warnings = [task.failure, task.warning, *([_SYNTHETIC, advice] if dataset.synthetic else [])]
        _publish(task.result, settings, work, warnings)

    def run(folder: Path, work: Path) -> None:
        task.run(work / "checkpoint.ckpt", default_root_dir=folder, **_trainer_options(settings["trainer"], folder))
        if len(task.finished) < task.round_count:
            raise InputError(
                f"The run was stopped after round {len(task.finished)} of {task.round_count}, as by trainer.max_time. "
                "The same command resumes it."
            )
        processes.by_first(lambda: finish(work))

    return _run_once("train", settings, identity_of(settings) | {"data": dataset.fingerprint}, run, "model.safetensors")


def _run_once(
    job: str, settings: dict[str, Any], identity: dict[str, str], run: Callable[[Path, Path], None], *products: str
) -> Run:
    """Call `run` with the output folder and the one to work in, unless the result is there already."""
    folder = Path(settings["output_dir"] or f"outputs/{settings['name']}-{identity['config'][:8]}").absolute()
    count = 1 if processes.launched() else process_count(settings["trainer"])

    def is_done() -> bool:
        return not settings["overwrite"] and is_finished(folder, identity, ("metrics.json", "report.html", *products))

    def prepare() -> Path | None:
        if is_done():  # which needs no lock, so the folder may be read-only
            return None
        held.enter_context(locked(folder, lambda: say(f"Waiting for another run in {folder} to end.")))
        if is_done():
            return None
        work = claim(folder, identity, settings["overwrite"])
        write_record(work, library=library_digest())
        write_result(work / "config.yaml", _as_yaml(settings))
        return work

    try:
        with ExitStack() as held:
            work = processes.by_first(prepare)
            if work is not None and count > 1:
                held.close()  # the first of those processes takes the lock, and so holds it for as long as it writes
                launch(job, settings, count)
            elif work is not None:
                with fusing(True):  # from the first image on, so that a resumed run rounds as a whole one does
                    run(folder, work)
                processes.by_first(lambda: deliver(work, folder))
            return _show(folder)
    except KeyboardInterrupt as stop:
        stop.add_note("The same command resumes the run.")
        raise


def _trainer_options(trainer: dict[str, Any], folder: Path) -> dict[str, Any]:
    logger = trainer.get("logger") or False
    if isinstance(logger, dict) and logger.get("save_dir", "") is None:
        logger = logger | {"save_dir": str(folder)}
    return build(trainer | {"logger": logger})


@processes.together()
def evaluate(settings: dict[str, Any], readers: Collection[str] = ()) -> Run:
    """`readers` are those that the model's own run may name for its data."""
    model = storage.load(settings["checkpoint"], **settings["load"])
    checkpoint = find_model(settings["checkpoint"])
    task_class = task_for(model)
    settings = settings | {"data": data_to_test(settings.get("data"), checkpoint.parent, readers)}
    dataset, report = task_class.evaluation_data(read_dataset(settings["data"]))
    settings = settings | {"report": settings[report]}
    _announced(dataset)
    if (Path(settings["output_dir"] or "") / "model.safetensors").exists() and settings["output_dir"]:
        raise InputError(f"{settings['output_dir']} holds a trained model. Give the evaluation another output_dir.")
    identity = identity_of(settings, map(type, model.modules()))

    def run(folder: Path, work: Path) -> None:
        accelerator = settings["trainer"]["accelerator"]
        device = choose_device("cuda" if accelerator == "gpu" else accelerator)
        training = training_of(model, checkpoint.parent)
        set_pixel_range(dataset, range_of(model))
        with torch.no_grad():
            result, tested = task_class.evaluate(model, dataset, device, training.protocol)
        leak = ""
        if seen := training.count_among(tested):
            leak = (
                f"{seen} of these {len(tested)} examples trained the model, or look the same as one that did, "
                "so the figure flatters it."
            )
        processes.by_first(lambda: _publish(result, settings, work, [_SYNTHETIC if dataset.synthetic else "", leak]))

    return _run_once(
        "evaluate", settings, identity | {"model": file_digest(checkpoint), "data": dataset.fingerprint}, run
    )


def _announced(dataset: Data) -> Data:
    for line in () if WORKER in os.environ else dataset.summary():  # its launcher has said these
        say(line)
    refuse_if_in_doubt(dataset.name, dataset.skipped, len(dataset))
    return dataset


def _as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _publish(result: TaskResult, settings: dict[str, Any], folder: Path, warnings: list[str]) -> None:
    blocks = [
        block for section in settings["report"].values() if section for block in build(section, _partial_=True)(result)
    ]
    facts = [*result.dataset.summary(), result.protocol]
    # A shared report names no path.
    shown: dict[str, Any] = {key: settings[key] for key in ("seed", "model") if key in settings}
    warning = " ".join(filter(None, warnings))
    write_result(folder / "report.html", render(settings["title"], warning, facts, blocks, _as_yaml(shown)))
    tables = [block for block in blocks if block.printed]
    write_record(folder, warning=warning, tables=[[block.columns, *block.rows] for block in tables])
    (folder / "checkpoint.ckpt").unlink(missing_ok=True)
    write_result(folder / "metrics.json", json.dumps(result.metrics, indent=1) + "\n")


def _show(folder: Path) -> Run:
    record, console = read_record(folder), plain_console()
    for columns, *rows in record["tables"]:
        print_table(columns, rows)
    failure = record.get("failure")
    report = f"Report: {folder / 'report.html'}"
    lines = [report] if failure else [record["warning"], report]
    if record.get("library") != library_digest():
        lines.insert(0, "This is the stored result of another version of visrec_torch. overwrite=true runs it anew.")
    for line in filter(None, lines):
        console.print(line, soft_wrap=True)
    if failure and WORKER not in os.environ:
        raise InputError(failure)
    return Run(folder)
