"""A run's output folder: what it holds, and when it may be reused or replaced."""

import html
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from visrec_torch.errors import InputError
from visrec_torch.files import read_text, write_text
from visrec_torch.storage import load

# In the order of removal: without metrics.json, which is written last, a run is unfinished.
_FILES = ("metrics.json", "checkpoint.ckpt", "model.safetensors", "report.html", "config.yaml", "run.json")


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
        page = html.escape(read_text(self.report))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40rem;border:0"></iframe>'


def read_record(folder: Path) -> dict[str, Any]:
    """What `run.json` says of the run in a folder, if there is one."""
    try:
        return dict(json.loads((folder / "run.json").read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def write_record(folder: Path, **entries: Any) -> None:
    write_text(folder / "run.json", json.dumps(read_record(folder) | entries))


def claim(folder: Path, identity: dict[str, str], overwrite: bool, products: tuple[str, ...]) -> bool:
    """Make a folder this run's, and tell whether the run has finished there already.

    Args:
        identity: a hash for each thing that the result depends on.
        products: the files that a finished run has.
    """
    present, record = [name for name in _FILES if (folder / name).exists()], read_record(folder)
    changed = [part for part, digest in identity.items() if record.get(part) != digest]
    if present and changed and not overwrite:
        what = f"a run whose {changed[0]} differs" if record else f"a {present[0]} from elsewhere"
        raise InputError(f"{folder} holds {what}. Choose another output_dir, or replace it with overwrite=true.")
    if overwrite:
        for name in present:
            (folder / name).unlink()
    write_record(folder, **identity)
    return all((folder / name).exists() for name in products)
