import json
from types import SimpleNamespace

import av
import pytest
import torch
from typer.testing import CliRunner

from visrec_torch.cli import app
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample


@pytest.fixture
def library(tmp_path, sample_run):
    """A folder of two photos of a walker and one of nothing, with the commands that work on it."""
    model, media = sample_run("dpm"), tmp_path / "my media"
    scenes = [scene for scene in make_sample("scenes", draw=1).test if scene.names]
    scenes = sorted(scenes, key=lambda scene: -model.model([scene.source])[0]["scores"][0])[:2]
    walker, blank = scenes[0].source, torch.full_like(scenes[0].source, 120)
    (media / "sub").mkdir(parents=True)
    for name, image in (("a.png", walker), ("sub/<b>é.png", scenes[1].source), ("blank.png", blank)):
        to_pil(image).save(media / name)

    def run(*words):
        return CliRunner().invoke(app, [*map(str, words), "--index", str(tmp_path / "index")], catch_exceptions=False)

    def film(name, spans, times=tuple(n / 10 for n in range(120)), codec="mpeg4", turned=False):
        """The walker is there within `spans`. The file's own clock does not start at zero."""
        with av.open(str(media / name), "w") as container:
            stream = container.add_stream(codec, rate=50, width=176, height=176, bit_rate=2_000_000)
            if turned:
                stream.set_display_rotation(90)
            for time in times:
                image = walker if any(start <= time < end for start, end in spans) else blank
                frame = av.VideoFrame.from_image(to_pil(image.rot90(-turned, (1, 2))))
                frame.pts = round(50 * time) + 100 * name.endswith(".mkv")
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    return SimpleNamespace(
        media=media,
        folder=tmp_path / "index",
        model=model,
        box=scenes[0].boxes,
        run=run,
        film=film,
        index=lambda *more: run("index", media, "--model", model.output_dir, *more),
        search=lambda *more: json.loads(run("search", "person", "--json", *more).stdout),
    )
