import json

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import visrec_torch
from visrec_torch.classifiers import Examples, SVMLearner


@visrec_torch.register
class Cauchy(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width

    def forward(self, x, z):
        return 1 / (1 + torch.cdist(x, z) ** 2 / self.width)


def test_a_registered_kernel_trains_saves_and_loads(tmp_path):
    x = torch.randn(200, 2)
    labels = (x.norm(dim=1) > 1.1).long()
    model = SVMLearner(Cauchy(2.0)).fit(Examples.of(x, labels)).module
    visrec_torch.save(model, tmp_path / "model.safetensors")
    scores = visrec_torch.load(tmp_path)(x)
    assert torch.equal(scores, model(x))
    assert (scores.argmax(1) == labels).float().mean() > 0.95


@pytest.mark.parametrize("first_line", ["", "from __future__ import annotations"])
def test_a_module_saves_whatever_its_annotations_name(first_line, tmp_path):
    source = f"""{first_line}
class Scaled(nn.Module):
    def __init__(self, factor: OnlyForTypeChecking):
        super().__init__()
        self.factor = factor
"""
    names = {"nn": nn}
    exec(source, names)
    visrec_torch.save(visrec_torch.register(names["Scaled"])(3), tmp_path / "model.safetensors")
    assert visrec_torch.load(tmp_path).factor == 3


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"format_version": "1", "model": json.dumps({"module": "os.system"})}, "needs a module named"),
        ({"format_version": "99", "model": "{}"}, "newer format"),
        ({"format_version": "1", "model": "{"}, "damaged"),
        ({"other": "1"}, "not a visrec_torch model"),
    ],
)
def test_foreign_files_are_refused(metadata, cause, tmp_path):
    save_file({"a": torch.zeros(1)}, tmp_path / "model.safetensors", metadata)
    with pytest.raises(visrec_torch.InputError, match=cause):
        visrec_torch.load(tmp_path)
