"""Files that released versions wrote, with the answers that those gave. They are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import visrec_torch
from visrec_torch.cli import app

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_released_model_gives_the_same_answers(path):
    inputs = torch.arange(12.0).view(2, 6) if path.stem == "svm" else [visrec_torch.read_image(RELEASED / "image.png")]
    found = visrec_torch.load(path)(inputs)
    if isinstance(found, list):
        found = {key: value[:1] for key, value in found[0].items()}
    expected = load_file(path.with_suffix(".answers"))
    assert expected["scores"].numel()
    if path.stem == "dpm":  # a box is the mean of its near copies, and the default mode may choose other ones
        torch.testing.assert_close(found.pop("boxes"), expected.pop("boxes"), atol=1, rtol=0)
    torch.testing.assert_close(found if isinstance(found, dict) else {"scores": found}, expected, atol=2e-3, rtol=2e-3)


def test_a_released_part_model_gives_the_same_exact_list():
    found = visrec_torch.load(RELEASED / "dpm.safetensors", exact=True)(
        [visrec_torch.read_image(RELEASED / "image.png")]
    )
    torch.testing.assert_close(found[0], load_file(RELEASED / "dpm.exact"), atol=2e-3, rtol=2e-3)


def test_a_released_index_gives_the_same_hits(tmp_path):
    shutil.copy(RELEASED / "index.sqlite", tmp_path)
    hits = json.loads(CliRunner().invoke(app, ["search", "person", "--index", str(tmp_path), "--json"]).stdout)
    assert hits == json.loads((RELEASED / "hits.json").read_text()) != []
