import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from visrec_torch.cli import app
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.video import write_video

GUIDES = Path(__file__).parent.parent / "docs" / "guides"


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    to_pil(image).save(path)


def classify():
    sample = make_sample("objects").select(["dotted", "striped"])
    for number, (image, name) in enumerate(zip(sample.items, sample.targets, strict=True)):
        save(image, f"photos/{name}/{number}.jpg" if number < 47 else "new_photos/a.jpg")
    return "2 classes (dotted: 24, striped: 23)", "a.jpg\tstriped"


def detect():
    sample = make_sample("scenes")
    for number, scene in enumerate(sample.train):
        save(scene.source, f"labelled/{number}.jpg")
        lines = [f"0 {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}" for a, b, c, d in (scene.boxes / 176).tolist()]
        Path(f"labelled/{number}.txt").write_text("\n".join(lines))
    Path("labelled/classes.txt").write_text("walker")
    save(sample.test[1].source, "new_photos/a.jpg")
    return "30 boxes (walker: 30)", "a.jpg\twalker"


def camera():
    write_video(
        Path("camera.mp4"), [(n / 5, to_pil(frame)) for n, frame in enumerate(make_sample("footage").source[:25])]
    )
    return "frames 1 to 25 train", "4.80 s\tperson"


@pytest.mark.parametrize("job", [classify, detect, camera])
def test_a_guides_commands_run_as_written(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, text, output = job(), (GUIDES / f"{job.__name__}.md").read_text(), ""
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        output += result.output
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, {})
    assert [part for part in expected if part not in output] == []
    assert len(list(tmp_path.glob("*.pt"))) == 1
