"""The `visrec` command. Each sub-command imports only what it needs, so that it starts quickly."""

import json
import os
import sys
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from visrec_torch._utils.startup import importing
from visrec_torch.errors import InputError, exit_on_error

if TYPE_CHECKING:
    from visrec_torch.predictions import Result

app = typer.Typer(
    help="Classical visual recognition.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_FOR_HYDRA = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
Model = Annotated[Path, typer.Argument(help="A model file, the folder of its run, or person, car, bicycle or voc.")]
Longest = Annotated[
    int | None, typer.Option(min=0, help="Pixels to which a detector shrinks a larger image; 0 keeps it whole.")
]
Index = Annotated[Path, typer.Option("--index", help="The index's folder.")]


class _Failures:
    """Inputs that cannot be read are named at once, and the command goes on."""

    count = 0

    def add(self, failure: InputError) -> None:
        self.count += 1
        typer.echo(f"Error: {failure}", err=True)


@app.callback()
def plugins(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--plugin", exists=True, dir_okay=False, help="A Python file with registered modules of your own."
        ),
    ] = None,
) -> None:
    for file in files or ():
        folder = str(file.absolute().parent)
        sys.path.insert(0, folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))  # for sweeps
        import_module(file.stem)


@app.command(context_settings=_FOR_HYDRA)
def train(context: typer.Context) -> None:
    """Run an experiment: experiment=NAME data=KIND data.root=PATH output_dir=DIR."""
    from visrec_torch.run.command_line import main

    main("train", context.args)


@app.command(context_settings=_FOR_HYDRA)
def evaluate(context: typer.Context) -> None:
    """Test a saved model: checkpoint=FILE data=KIND data.root=PATH."""
    from visrec_torch.run.command_line import main

    main("evaluate", context.args)


@app.command()
def check(
    settings: Annotated[list[str], typer.Argument(help="data=KIND data.root=PATH, and other settings as for train.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the classes, each item and each skipped file.")
    ] = False,
    draw: Annotated[Path | None, typer.Option(help="A folder for copies with the labels drawn in.")] = None,
    config_dir: Annotated[
        Path | None, typer.Option(help="A folder with data kinds or experiments of your own.")
    ] = None,
) -> None:
    """Show a set as training would see it: classes, parts, groups, box sizes and skipped files."""
    with importing():
        from visrec_torch.run.checking import Checked
        from visrec_torch.run.composing import as_overrides, quote_path

    with exit_on_error():
        checked = Checked([*map(quote_path, settings), *as_overrides({"config_dir": config_dir})])
        if as_json:
            print(json.dumps(checked.as_json()))
        else:
            checked.show()
        if draw is not None:
            checked.draw(draw)


@app.command()
def predict(
    model: Model,
    paths: Annotated[
        list[Path], typer.Argument(help="Images, videos and folders, or LIBSVM text for a model of vectors.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with an entry for each image.")] = False,
    threshold: Annotated[float | None, typer.Option(help="Give no label or box under this score.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for copies with the results drawn in.")] = None,
    min_height: Annotated[float | None, typer.Option(help="Of the objects to detect, in pixels.")] = None,
    max_height: Annotated[float | None, typer.Option(help="Of the objects to detect, in pixels.")] = None,
    longest: Longest = None,
    parts: Annotated[bool, typer.Option("--parts", help="Give and draw a part model's parts too.")] = False,
    viewpoints: Annotated[bool | None, typer.Option(help="Let a part model search simulated views too.")] = None,
) -> None:
    """Print each input's class, or its boxes. An unreadable file is named, and the others go on."""
    with importing():
        from visrec_torch import inference, storage
        from visrec_torch._utils import tensors

    failures = _Failures()
    with exit_on_error():
        loaded = storage.load(model, min_height, max_height, viewpoints=viewpoints, parts=parts, longest=longest)
        results = inference.predict(loaded.to(tensors.choose_device()), paths, threshold, failures.add, stream=True)
        with closing(_as_json_list(results) if as_json else _as_lines(results)) as printed:
            if draw is not None:
                inference.draw_files(printed, draw)
            deque(printed, maxlen=0)
    raise typer.Exit(1 if failures.count else 0)


def _as_lines(results: Iterable["Result"]) -> Generator["Result"]:
    """Print each result, and hand it on."""
    for result in results:
        place = typer.format_filename(result.path or "") + ("" if result.frame is None else f"\t{result.time:.2f} s")
        print("\n".join(f"{place}\t{line}" for line in result.lines()), flush=True)
        yield result


def _as_json_list(results: Iterable["Result"]) -> Generator["Result"]:
    """As `_as_lines`. The list is closed however it ends, so that a stopped command leaves valid JSON."""
    separator = ""
    print("[", end="")
    try:
        for result in results:
            entry, separator = separator + json.dumps(result.as_json()), ",\n"
            print(entry, end="", flush=True)
            yield result
    finally:
        print("]", flush=True)


@app.command()
def export(model: Model, file: Annotated[Path, typer.Argument(help=".pt or .pt2")]) -> None:
    """Write a model as TorchScript (.pt) or as a torch.export program (.pt2)."""
    with importing():
        from visrec_torch import exporting, storage

    with exit_on_error():
        exporting.export(storage.load(model), file)


@app.command()
def index(
    paths: Annotated[list[Path], typer.Argument(help="Folders of images and videos, or single files.")],
    folder: Index,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", help="A detector, such as voc, in place of person, car and bicycle. Repeat it for more."
        ),
    ] = None,
    rate: Annotated[float, typer.Option(help="Frames a second to search in videos.")] = 2.0,
    longest: Longest = None,
) -> None:
    """Detect objects in what is new or changed. An unreadable file is named, and the others go on."""
    from visrec_torch.search.indexing import update_index

    failures = _Failures()
    with exit_on_error():
        print(update_index(paths, folder, models or (), failures.add, rate, longest))
    raise typer.Exit(1 if failures.count else 0)


@app.command()
def search(
    name: Annotated[str, typer.Argument(metavar="CLASS")],
    folder: Index,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, with an entry for each hit.")] = False,
    threshold: Annotated[float | None, typer.Option(help="The least score, in place of the detector's.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, max=2**62, help="The most hits to list.")] = None,
) -> None:
    """List the photos, and the stretches of video, that show a class. The best come first."""
    from visrec_torch.search.queries import find_hits
    from visrec_torch.search.store import open_index

    with exit_on_error(), open_index(folder) as database:
        hits = find_hits(database, name, threshold, limit)
    if as_json:
        print(
            json.dumps(
                [{key: hit[key] for key in ("path", "score", "boxes", "start", "end") if key in hit} for hit in hits]
            )
        )
    for hit in () if as_json else hits:
        times = [f"{hit['start']:.1f} to {hit['end']:.1f} s"] if "start" in hit else []
        print(f"{hit['score']:.3f}", typer.format_filename(hit["path"]), *times, sep="\t")


@app.command()
def serve(
    folder: Index, port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000
) -> None:
    """Search an index from a page in the browser, on this machine alone."""
    with exit_on_error():
        if not (find_spec("fastapi") and find_spec("uvicorn")):
            raise InputError("The page needs FastAPI and uvicorn: install visrec_torch with its extra, as '.[serve]'.")
        with importing():
            from visrec_torch.search import server

        server.serve(folder, port)
