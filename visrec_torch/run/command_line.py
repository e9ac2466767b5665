"""`train` and `evaluate` as commands. Their help needs no large import, and so comes at once."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import pairwise
from pathlib import Path
from typing import Literal

from visrec_torch._utils.startup import importing
from visrec_torch.errors import exit_on_error
from visrec_torch.run import CONFIG_PACKAGE

_USAGE = {
    "train": "visrec train experiment=NAME [data=KIND data.root=PATH] [output_dir=DIR] [SETTING=VALUE]...",
    "evaluate": "visrec evaluate checkpoint=MODEL [data=KIND data.root=PATH] [output_dir=DIR] [SETTING=VALUE]...",
}
_OPTIONS = {
    "--cfg job": "Print the settings, and run nothing",
    "-m, --multirun": "Run a job for each value in a list, as in model.C=1,10",
    "--config-dir DIR": "Find experiments and data kinds in a folder of your own too",
    "--hydra-help": "List Hydra's other options",
}


def main(job: Literal["train", "evaluate"], arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        with exit_on_error():
            print(*_help_lines(job, arguments), sep="\n")
        return
    with exit_on_error(), importing():
        from visrec_torch.run import hydra_main

    hydra_main.main(job, arguments)


def _help_lines(job: str, arguments: Sequence[str]) -> Iterator[str]:
    words = [word for argument in arguments for word in argument.split("=", 1)]
    folders = [files(CONFIG_PACKAGE), *(Path(b) for a, b in pairwise(words) if a in ("--config-dir", "-cd"))]
    sections = {"Experiments": _choices(folders, "experiment")} if job == "train" else {}
    yield f"Usage: {_USAGE[job]}"
    for heading, rows in (sections | {"Data kinds": _choices(folders, "data"), "Options": _OPTIONS}).items():
        yield f"\n{heading}:"
        yield from (f"  {name:20} {line}".rstrip() for name, line in rows.items())


def _choices(folders: Sequence[Traversable], group: str) -> dict[str, str]:
    """Each config of a group, with its `title` or else the comment on its first line."""
    lines = {}
    for file in (file for folder in folders if (folder / group).is_dir() for file in (folder / group).iterdir()):
        if file.name.endswith(".yaml"):
            text = file.read_text("utf-8-sig")
            title = re.search(r"^title: *[\"']?(.*?)[\"']?$", text, re.MULTILINE) or re.match(r"# (?!@)(.*)", text)
            lines[file.name.removesuffix(".yaml")] = title[1] if title else ""
    return dict(sorted(lines.items()))
