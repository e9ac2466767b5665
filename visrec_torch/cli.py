"""The `visrec` command. Each sub-command imports only what it needs, so that it starts quickly."""

import json
from pathlib import Path
from typing import Annotated

import typer

from visrec_torch.errors import InputError, exit_on_error
from visrec_torch.startup import importing

app = typer.Typer(
    help="Classical visual recognition.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_FOR_HYDRA = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
Model = Annotated[Path, typer.Argument(help="A model.safetensors file, or the folder of its run.")]


@app.command(context_settings=_FOR_HYDRA)
def train(context: typer.Context) -> None:
    """Run an experiment: experiment=NAME data=KIND data.root=PATH output_dir=DIR."""
    with importing():
        from visrec_torch.run.command_line import main

    main("train", context.args)


@app.command(context_settings=_FOR_HYDRA)
def evaluate(context: typer.Context) -> None:
    """Test a saved model: checkpoint=FILE data=KIND data.root=PATH."""
    with importing():
        from visrec_torch.run.command_line import main

    main("evaluate", context.args)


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
) -> None:
    """Print each input's class, or its boxes. An unreadable file is named, and the others go on."""
    with importing():
        from visrec_torch import inference, storage, tensors

    failures: list[InputError] = []
    with exit_on_error():
        loaded = storage.load(model, min_height, max_height).to(tensors.choose_device())
        results = inference.predict(loaded, paths, threshold, on_error=failures.append)
        if as_json:
            print(json.dumps([result.as_json() for result in results]))
        for result in () if as_json else results:
            place = typer.format_filename(result.path or "") + (
                "" if result.frame is None else f"\t{result.time:.2f} s"
            )
            for line in result.lines():
                print(place, line, sep="\t")
        if draw is not None:
            inference.draw_files(results, draw)
    for failure in failures:
        typer.echo(f"Error: {failure}", err=True)
    raise typer.Exit(1 if failures else 0)


@app.command()
def export(model: Model, file: Annotated[Path, typer.Argument(help=".pt or .pt2")]) -> None:
    """Write a model as TorchScript (.pt) or as a torch.export program (.pt2)."""
    with importing():
        from visrec_torch import exporting, storage

    with exit_on_error():
        exporting.export(storage.load(model), file)
