"""A run's output folder: what it holds, and when it may be reused or replaced."""

import html
import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from torch import nn

from visrec_torch.errors import InputError
from visrec_torch.files import read_text, remove_leftovers, write_text
from visrec_torch.progress import plain_console
from visrec_torch.storage import load

# In the order of removal: without metrics.json, which is written last, a run is unfinished.
_FILES = ("metrics.json", "checkpoint.ckpt", "model.safetensors", "report.html", "config.yaml", "run.json")
_STAGE = ".replacement"


@dataclass
class Run:
    """A run's results. In a notebook it shows its report."""

    output_dir: Path

    @cached_property
    def model(self) -> nn.Module:
        return load(self.output_dir)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return json.loads(read_text(self.output_dir / "metrics.json"))

    @property
    def report(self) -> Path:
        return self.output_dir / "report.html"

    def _repr_html_(self) -> str:
        page = html.escape(self.report.read_text("utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40rem;border:0"></iframe>'


def read_record(folder: Path) -> dict[str, Any]:
    """What `run.json` says of the run in a folder, if there is one."""
    try:
        return dict(json.loads((folder / "run.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def write_record(folder: Path, **entries: Any) -> None:
    write_text(folder / "run.json", json.dumps(read_record(folder) | entries))


def claim(folder: Path, identity: dict[str, str], overwrite: bool, products: tuple[str, ...]) -> Path | None:
    """Make a folder this run's. Gives the folder to work in, or `None` where the run has finished already.

    What is to be overwritten stays until `deliver` has something to put in its place.

    Args:
        identity: a hash for each thing that the result depends on.
        products: the files that a finished run has.
    """
    work = folder / _STAGE if overwrite and any((folder / name).exists() for name in _FILES) else folder
    present, record = [name for name in _FILES if (work / name).exists()], read_record(work)
    changed = [part for part, digest in identity.items() if record.get(part) != digest]
    if present and changed and not overwrite:
        what = f"a run whose {changed[0]} differs" if record else f"a {present[0]} from elsewhere"
        raise InputError(f"{folder} holds {what}. Choose another output_dir, or replace it with overwrite=true.")
    if work == folder and all((folder / name).exists() for name in products):
        return None
    for name in _FILES:
        remove_leftovers(work / name)
        if changed:
            (work / name).unlink(missing_ok=True)
    write_record(work, **identity)
    return work


def deliver(work: Path, folder: Path) -> None:
    (work / "checkpoint.ckpt").unlink(missing_ok=True)
    if work != folder:
        for name in _FILES[:2]:
            (folder / name).unlink(missing_ok=True)
        for name in reversed(_FILES):
            if (work / name).exists():
                (work / name).replace(folder / name)
        shutil.rmtree(work)


def print_table(columns: list[str], rows: list[list[str]]) -> None:
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    for number, column in enumerate(columns):
        table.add_column(column, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    plain_console().print(table)
