import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample
from visrec_torch.exporting import has_torchscript

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_everything_and_takes_a_users_own_parts(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("conf", "visrec_torch"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name if name.startswith("visrec") else f"visrec_torch/{name}" for name in wanted} <= set(
            wheel.namelist()
        )
        wheel.extractall(site)

    work = shutil.copytree(ROOT / "examples" / "own_parts", tmp_path / "work")
    start = f"import visrec_torch.cli as cli; assert cli.__file__.startswith({str(site)!r}); cli.app()"

    def visrec(words):
        options = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, "-c", start, *words.split()], **options)
        assert done.returncode == 0, done.stderr[-1500:]
        return done.stdout

    sample = make_sample("objects", draw=1)
    to_pil(sample.items[0]).save(work / "a.png")
    assert json.loads(visrec("predict car a.png --json"))[0]["boxes"] == []
    visrec("--plugin own_parts.py train --config-dir . experiment=profiles output_dir=run")
    assert json.loads((work / "run" / "metrics.json").read_text())["accuracy"] > 0.4
    scores = list(json.loads(visrec("--plugin own_parts.py predict run a.png --json"))[0]["scores"].values())
    if not has_torchscript():
        pytest.skip("the rest needs the extra torchscript")
    visrec("--plugin own_parts.py export run model.pt")
    assert torch.jit.load(work / "model.pt")(sample.items[:1])[0].tolist() == pytest.approx(scores, abs=1e-4)
