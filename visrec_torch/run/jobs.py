"""The two jobs, training and evaluation, from resolved settings to a finished folder."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from visrec_torch import processes, storage
from visrec_torch.data.footage import Footage
from visrec_torch.data.skipped import refuse_if_in_doubt
from visrec_torch.detection import BoxFinder
from visrec_torch.errors import InputError
from visrec_torch.files import read_text, write_text
from visrec_torch.model_names import find_model
from visrec_torch.progress import plain_console, say
from visrec_torch.reports.page import render
from visrec_torch.run.config import (
    Data,
    as_footage,
    as_labelled,
    as_scenes,
    as_views,
    build,
    build_recipe,
    digest,
    read_dataset,
)
from visrec_torch.run.folder import Run, claim, deliver, print_table, read_record, write_record
from visrec_torch.run.launching import WORKER, launch, process_count
from visrec_torch.run.stored_settings import as_released
from visrec_torch.subspace import RobustPCA
from visrec_torch.tasks import evaluation
from visrec_torch.tasks.classification import ClassificationTask
from visrec_torch.tasks.detection import DetectionTask
from visrec_torch.tasks.part_models import PartTask
from visrec_torch.tasks.self_training import SelfTrainingTask
from visrec_torch.tasks.subspaces import SubspaceTask
from visrec_torch.tensors import choose_device

_NOT_PART_OF_THE_RESULT = ("output_dir", "overwrite", "trainer")
# For each kind of task: its class, what builds its model's settings, and the form in which it takes data.
_TASKS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Data], Data]]] = {
    "classification": (ClassificationTask, build_recipe, as_labelled),
    "detection": (DetectionTask, build, as_scenes),
    "parts": (PartTask, build, as_scenes),
    "self_training": (SelfTrainingTask, build, as_footage),
    "subspace": (SubspaceTask, build, as_views),
}


@processes.together()
def train(settings: dict[str, Any]) -> Run:
    if not isinstance(settings["seed"], int) or not 0 <= settings["seed"] < 2**32:
        raise InputError(f"seed must be a whole number from 0 to 2³² − 1, not {settings['seed']!r}.")
    if settings["task"] not in _TASKS:
        raise InputError(f"There is no task {settings['task']!r}. Choose from {', '.join(_TASKS)}.")
    task_class, design, convert = _TASKS[settings["task"]]
    task = task_class(design(settings["model"]), _announced(convert(read_dataset(settings["data"]))), settings["seed"])
    dataset = task.dataset
    folder, work = _open(settings, {"data": dataset.fingerprint}, "model.safetensors")
    if work is None or _launched("train", settings):
        return _show(folder)

    def finish() -> None:
        task.outcome.model.pixel_range = dataset.pixel_range
        storage.save(task.outcome.model, work / "model.safetensors")
        write_record(work, trained=[digest[:12] for digest in task.trained_digests])
        warning = f"For real data, run: {settings['real_command']}" if dataset.synthetic else ""
        _publish(task.outcome, settings, work, _synthetic(dataset) + warning)
        deliver(work, folder)

    task.run(work / "checkpoint.ckpt", default_root_dir=folder, **_trainer_options(settings["trainer"], folder))
    processes.by_first(finish)
    return _show(folder)


def _launched(job: str, settings: dict[str, Any]) -> bool:
    """Run the job in processes of its own, if it asks for several and this is not one of them."""
    count = 1 if processes.launched() else process_count(settings["trainer"])
    if count > 1:
        launch(job, settings, count)
    return count > 1


def _trainer_options(trainer: dict[str, Any], folder: Path) -> dict[str, Any]:
    logger = trainer.get("logger") or False
    if isinstance(logger, dict) and logger.get("save_dir", "") is None:
        logger = logger | {"save_dir": str(folder)}
    return build(trainer | {"logger": logger})


@processes.together()
def evaluate(settings: dict[str, Any]) -> Run:
    model, checkpoint = (
        storage.load(settings["checkpoint"], **settings["load"]),
        find_model(settings["checkpoint"]),
    )
    settings = settings | {"data": _data_to_test(settings.get("data"), checkpoint.parent)}
    dataset = read_dataset(settings["data"])
    if isinstance(model, RobustPCA):
        report, dataset = "subspace_report", as_views(dataset)
    elif not isinstance(model, BoxFinder):
        report, dataset = "report", as_labelled(dataset)
    else:
        report, dataset = (
            ("footage_report", dataset) if isinstance(dataset, Footage) else ("detection_report", as_scenes(dataset))
        )
    settings = settings | {"report": settings[report]}
    _announced(dataset)
    if (Path(settings["output_dir"] or "") / "model.safetensors").exists() and settings["output_dir"]:
        raise InputError(f"{settings['output_dir']} holds a trained model. Give the evaluation another output_dir.")
    identity = {"model": hashlib.sha256(checkpoint.read_bytes()).hexdigest(), "data": dataset.fingerprint}
    folder, work = _open(settings, identity)
    if work is not None and not _launched("evaluate", settings):
        outcome, tested = evaluation.evaluate(model, dataset, choose_device(settings["trainer"]["accelerator"]))
        trained = set(read_record(checkpoint.parent).get("trained", ()))
        seen = sum(digest[:12] in trained for digest in tested)
        warning = f"{seen} of these {len(tested)} examples trained the model, so the figure flatters it." * bool(seen)
        processes.by_first(lambda: _publish(outcome, settings, work, _synthetic(dataset) + warning))
        processes.by_first(lambda: deliver(work, folder))
    return _show(folder)


def _data_to_test(data: dict[str, Any] | None, run: Path) -> dict[str, Any]:
    """The data asked for or else the model's own. A sample is drawn anew, so that the model has not seen it."""
    if data is not None and ("kind" not in data or data["kind"]):
        return data
    if not (run / "config.yaml").exists():
        raise InputError("Name the data to test on, with data=KIND data.root=PATH.")
    trained_on = yaml.safe_load(read_text(run / "config.yaml"))
    if "kind" in trained_on["data"]:
        return trained_on["data"] | {"draw": trained_on["data"]["draw"] + 1}
    if data is None:
        return trained_on["data"]
    return data | {"kind": trained_on["sample"]}


def _announced(dataset: Data) -> Data:
    for line in () if WORKER in os.environ else dataset.summary():  # its launcher has said these
        say(line)
    refuse_if_in_doubt(dataset.name, dataset.skipped, len(dataset))
    return dataset


def _synthetic(dataset: Data) -> str:
    return "This is synthetic sample data: its figures say nothing about real data. " if dataset.synthetic else ""


def hash_of_settings(settings: dict[str, Any]) -> str:
    return digest({key: value for key, value in as_released(settings).items() if key not in _NOT_PART_OF_THE_RESULT})


def _open(settings: dict[str, Any], identity: dict[str, str], *products: str) -> tuple[Path, Path | None]:
    config = hash_of_settings(settings)
    folder = Path(settings["output_dir"] or f"outputs/{settings['name']}-{config[:8]}").absolute()

    def prepare() -> Path | None:
        work = claim(
            folder, {"config": config} | identity, settings["overwrite"], ("metrics.json", "report.html", *products)
        )
        if work is not None:
            write_text(work / "config.yaml", _as_yaml(settings))
        return work

    return folder, processes.by_first(prepare)


def _as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _publish(outcome: evaluation.AnyOutcome, settings: dict[str, Any], folder: Path, warning: str) -> None:
    blocks = [
        block for section in settings["report"].values() if section for block in build(section, _partial_=True)(outcome)
    ]
    facts = [*outcome.dataset.summary(), outcome.protocol]
    shown: dict[str, Any] = {
        key: settings[key] for key in ("seed", "model") if key in settings
    }  # a shared report names no path
    write_text(folder / "report.html", render(settings["title"], warning, facts, blocks, _as_yaml(shown)))
    tables = [block for block in blocks if block.printed]
    write_record(folder, warning=warning, tables=[[block.columns, *block.rows] for block in tables])
    write_text(folder / "metrics.json", json.dumps(outcome.metrics, indent=1) + "\n")


def _show(folder: Path) -> Run:
    record, console = read_record(folder), plain_console()
    for columns, *rows in record["tables"]:
        print_table(columns, rows)
    for line in filter(None, [record["warning"], f"Report: {folder / 'report.html'}"]):
        console.print(line, soft_wrap=True)
    return Run(folder)
