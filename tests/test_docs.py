import re
import shlex
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.data.video import write_video
from visrec_torch.exporting import has_torchscript
from visrec_torch.features import TexturedHOG

ROOT = Path(__file__).parent.parent
GUIDES = ROOT / "docs" / "guides"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language, text):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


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
    # In place of a network that is downloaded.
    monkeypatch.setattr("visrec_torch.detection.pretrained.config.pretrained_map", lambda _: TexturedHOG())
    expected, text, output = job(), (GUIDES / f"{job.__name__}.md").read_text(), ""
    for line in blocks("sh", text).splitlines():
        if line.endswith(".pt") and not has_torchscript():
            continue
        result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        output += result.output
    assert [part for part in expected if part not in output] == []
    if not has_torchscript():
        pytest.skip("the guide's export needs the extra torchscript")
    exec(blocks("python", text), {})
    assert len(list(tmp_path.glob("*.pt"))) == 1


def test_the_python_page_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classify()
    names, code = {}, blocks("python", (ROOT / "docs" / "api.md").read_text())
    exec(code if has_torchscript() else code.replace('.pt"', '.pt2"'), names)
    assert names["results"][0].label == "striped"
    assert visrec_torch.load("model.safetensors").classes == ["dotted", "striped"]


def test_every_training_command_names_real_settings():
    lines = "".join(blocks("sh", page.read_text()) for page in PAGES).splitlines()
    commands = [line for line in lines if re.match(r"(visrec train|python train.py) .*experiment=[a-z]", line)]
    assert len(commands) > 20
    for line in commands:
        given = OverridesParser.create().parse_overrides([word for word in shlex.split(line, True) if "=" in word])
        firsts = [one.input_line.partition(",")[0] if one.is_sweep_override() else one.input_line for one in given]
        with initialize_config_module("visrec_torch.conf", version_base="1.3"):
            assert compose("train", firsts).name == re.search(r"experiment=(\w+)", line)[1]


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
            content = (page.parent / target).read_bytes().lower().replace(b",", b"")
            assert not heading or f"# {heading.replace('-', ' ')}\n".encode() in content, (page, target, heading)
