"""The two jobs, training and evaluation, from resolved settings to a finished folder."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

import rich.box
import rich.table
import yaml

from visrec_torch import storage
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.scenes import SceneSet
from visrec_torch.detection import BoxFinder
from visrec_torch.errors import InputError
from visrec_torch.files import read_text, write_text
from visrec_torch.progress import plain_console, say
from visrec_torch.reports.page import render
from visrec_torch.run.config import as_labelled, as_scenes, build, build_recipe, digest, read_dataset
from visrec_torch.run.folder import Run, claim, read_record, write_record
from visrec_torch.tasks import evaluation
from visrec_torch.tasks.classification import ClassificationTask
from visrec_torch.tasks.detection import DetectionTask, SceneTask
from visrec_torch.tasks.measuring import DetectionOutcome
from visrec_torch.tasks.outcome import Outcome
from visrec_torch.tasks.part_models import PartTask
from visrec_torch.tensors import choose_device

Data = TypeVar("Data", bound=Dataset | SceneSet)
_NOT_PART_OF_THE_RESULT = ("output_dir", "overwrite", "trainer")
_FROM_BOXES = {"detection": DetectionTask, "parts": PartTask}


def _task(settings: dict[str, Any]) -> ClassificationTask | SceneTask:
    """The model's settings are built before the data is read, so that a mistake in them shows at once."""
    kind, seed = settings["task"], settings["seed"]
    if kind == "classification":
        recipe = build_recipe(settings["model"])
        return ClassificationTask(recipe, _announced(as_labelled(read_dataset(settings["data"]))), seed)
    if kind not in _FROM_BOXES:
        raise InputError(f"There is no task {kind!r}.")
    return _FROM_BOXES[kind](build(settings["model"]), _announced(as_scenes(read_dataset(settings["data"]))), seed)


def train(settings: dict[str, Any]) -> Run:
    if not isinstance(settings["seed"], int) or not 0 <= settings["seed"] < 2**32:
        raise InputError(f"seed must be a whole number from 0 to 2³² − 1, not {settings['seed']!r}.")
    task = _task(settings)
    dataset = task.dataset
    folder, finished = _open(settings, {"data": dataset.fingerprint}, "model.safetensors")
    if not finished:
        task.run(folder / "checkpoint.ckpt", default_root_dir=folder, **build(settings["trainer"]))
        storage.save(task.outcome.model, folder / "model.safetensors")
        write_record(folder, trained=[digest[:12] for digest in task.trained_digests])
        warning = f"For real data, run: {settings['real_command']}" if dataset.synthetic else ""
        _publish(task.outcome, settings, folder, _synthetic(dataset) + warning)
        (folder / "checkpoint.ckpt").unlink(missing_ok=True)
    return _show(folder)


def evaluate(settings: dict[str, Any]) -> Run:
    model, checkpoint = (
        storage.load(settings["checkpoint"], **settings["load"]),
        storage.find_model(settings["checkpoint"]),
    )
    settings = settings | {"data": _data_to_test(settings.get("data"), checkpoint.parent)}
    detects = isinstance(model, BoxFinder)
    settings = settings | {"report": settings["detection_report"]} if detects else settings
    dataset = _announced((as_scenes if detects else as_labelled)(read_dataset(settings["data"])))
    if (Path(settings["output_dir"] or "") / "model.safetensors").exists() and settings["output_dir"]:
        raise InputError(f"{settings['output_dir']} holds a trained model. Give the evaluation another output_dir.")
    identity = {"model": hashlib.sha256(checkpoint.read_bytes()).hexdigest(), "data": dataset.fingerprint}
    folder, finished = _open(settings, identity)
    if not finished:
        outcome, tested = evaluation.evaluate(model, dataset, choose_device(settings["trainer"]["accelerator"]))
        trained = set(read_record(checkpoint.parent).get("trained", ()))
        seen = sum(digest[:12] in trained for digest in tested)
        warning = f"{seen} of these {len(tested)} examples trained the model, so the figure flatters it." * bool(seen)
        _publish(outcome, settings, folder, _synthetic(dataset) + warning)
    return _show(folder)


def _data_to_test(data: dict[str, Any] | None, run: Path) -> dict[str, Any]:
    """The data asked for or else the model's own. A sample is drawn anew, so that the model has not seen it."""
    if data is not None and "kind" not in data:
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
    for line in dataset.summary():
        say(line)
    return dataset


def _synthetic(dataset: Dataset | SceneSet) -> str:
    return "This is synthetic sample data: its figures say nothing about real data. " if dataset.synthetic else ""


def _open(settings: dict[str, Any], identity: dict[str, str], *products: str) -> tuple[Path, bool]:
    config = digest({key: value for key, value in settings.items() if key not in _NOT_PART_OF_THE_RESULT})
    folder = Path(settings["output_dir"] or f"outputs/{settings['name']}-{config[:8]}").absolute()
    finished = claim(
        folder,
        {"config": config} | identity,
        settings["overwrite"],
        ("metrics.json", "report.html", *products),
    )
    if not finished:
        write_text(folder / "config.yaml", _as_yaml(settings))
    return folder, finished


def _as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _publish(outcome: Outcome | DetectionOutcome, settings: dict[str, Any], folder: Path, warning: str) -> None:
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
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
        for number, column in enumerate(columns):
            table.add_column(column, justify="right" if number else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(table)
    for line in filter(None, [record["warning"], f"Report: {folder / 'report.html'}"]):
        console.print(line, soft_wrap=True)
    return Run(folder)
