"""A run's output folder: what it holds, and when it may be reused or replaced."""

import hashlib
import html
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import rich.box
import rich.table
from torch import nn

from visrec_torch._utils.files import read_text, remove_leftovers, replacing, write_text
from visrec_torch._utils.progress import plain_console
from visrec_torch.errors import InputError
from visrec_torch.storage import load
from visrec_torch.tasks.base import inspect_checkpoint

# In the order of removal: without metrics.json, which is written last, a run is unfinished.
_FILES = ("metrics.json", "checkpoint.ckpt", "model.safetensors", "report.html", "config.yaml", "run.json")
_WORK = _FILES[:4]  # a folder with none of these has nothing to lose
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


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_record(folder: Path) -> dict[str, Any]:
    """What `run.json` says of the run in a folder, if there is one."""
    try:
        record = dict(json.loads((folder / "run.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return record if all(len(str(record.get(part))) == 64 for part in ("config", "data")) else {}


def write_record(folder: Path, **entries: Any) -> None:
    write_text(folder / "run.json", json.dumps(read_record(folder) | entries))


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """As `replacing`, and the record notes the content, by which a later run knows the file for ours."""
    with replacing(path) as temporary:
        yield temporary
        write_record(path.parent, written=[*read_record(path.parent).get("written", ()), file_digest(temporary)])


def write_result(path: Path, text: str) -> None:
    with writing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def _differences(folder: Path, identity: dict[str, str]) -> list[str]:
    """Version 0.3 recorded neither the code nor the files that settings name."""
    record = read_record(folder)
    return [part for part, digest in identity.items() if not record or record.get(part, digest) != digest]


def is_finished(folder: Path, identity: dict[str, str], products: tuple[str, ...]) -> bool:
    """Whether the run is there with its `products`, and its model and figures are still the ones that it wrote."""
    if _differences(folder, identity) or not all((folder / name).is_file() for name in products):
        return False
    digests = [file_digest(folder / name) for name in products if name != "report.html"]
    return set(digests) <= set(read_record(folder).get("written", digests))


def _our_digests(folder: Path) -> list[str]:
    """Of the files in a folder that a run would replace. One that no run wrote is an error."""
    record, digests = read_record(folder), []
    for name in _FILES:
        path = folder / name
        if not (path.exists() or path.is_symlink()):
            continue
        ours = bool(record) and path.is_file()
        if ours and name == "checkpoint.ckpt":
            ours = not (folder / "metrics.json").exists() and inspect_checkpoint(path) != "foreign"
        elif ours and name != "run.json":
            digests.append(file_digest(path))
            ours = digests[-1] in record.get("written", digests)
        if not ours:
            raise InputError(
                f"{folder} holds a {name} from elsewhere, or one that was changed after its run. "
                "Move it away, or choose another output_dir."
            )
    return digests


def claim(folder: Path, identity: dict[str, str], overwrite: bool) -> Path:
    """Make a folder this run's, and give the folder to work in. The caller holds its lock.

    What is to be overwritten stays until `deliver` has something to put in its place.

    Args:
        identity: a hash for each thing that the result depends on.
    """
    written = _our_digests(folder)
    has_work = any((folder / name).exists() for name in _WORK)
    work = folder / _STAGE if overwrite and has_work else folder
    changed = _differences(work, identity)
    if has_work and changed and not overwrite:
        raise InputError(
            f"{folder} holds a run whose {changed[0]} differs. Choose another output_dir, or replace it with "
            "overwrite=true."
        )
    for name in _FILES:
        remove_leftovers(work / name)
        if changed and name != "run.json":
            (work / name).unlink(missing_ok=True)
    kept = {} if changed else read_record(work)
    write_text(work / "run.json", json.dumps(kept | identity | {"written": [*kept.get("written", ()), *written]}))
    return work


def deliver(work: Path, folder: Path) -> None:
    if work != folder:
        for name in _FILES[:2]:
            (folder / name).unlink(missing_ok=True)
        for name in reversed(_FILES):
            if (work / name).exists():
                (work / name).replace(folder / name)
        with suppress(OSError):  # someone has put a file of their own there
            work.rmdir()


def print_table(columns: list[str], rows: list[list[str]]) -> None:
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    for number, column in enumerate(columns):
        table.add_column(column, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    plain_console().print(table)
