import importlib
import json
import sys

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import visrec_torch
from visrec_torch import classifiers, detection, features, kernels, subspace
from visrec_torch.classifiers import Examples, SVMLearner
from visrec_torch.storage import ids, migrations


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


PLUGIN = """
import torch, visrec_torch

@visrec_torch.register
class HOG(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size, self.layer = size, torch.nn.Linear(size, 1)

    def forward(self, x):
        return {sign}self.layer(x)
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Imports a file with a class that has a built-in one's name. `fresh` forgets the plugins before it."""
    monkeypatch.syspath_prepend(tmp_path)
    built_in = {key: value for key, value in ids._classes.items() if key.startswith(ids.BUILT_IN)}

    def load(name, sign="", fresh=False, source=PLUGIN):
        if fresh:
            monkeypatch.setattr(ids, "_classes", dict(built_in))
        (tmp_path / f"{name}.py").write_text(source.format(sign=sign))
        importlib.invalidate_caches()
        sys.modules.pop(name, None)
        return importlib.import_module(name)

    return load


def test_plugins_share_a_name_with_each_other_and_with_the_library(plugin, tmp_path):
    modules = [plugin("first", fresh=True).HOG(3), plugin("second", "-").HOG(3), features.HOG()]
    visrec_torch.save(nn.Sequential(*modules), tmp_path / "model.safetensors")
    loaded = visrec_torch.load(tmp_path)
    assert list(map(type, loaded)) == list(map(type, modules))
    assert torch.equal(loaded[1](torch.ones(3)), modules[1](torch.ones(3)))


def test_a_plugin_is_known_after_a_rename_and_a_namesake_is_not_taken_for_it(plugin, tmp_path):
    visrec_torch.save(plugin("first", fresh=True).HOG(3), tmp_path / "model.safetensors")
    renamed = plugin("renamed", fresh=True)
    assert type(visrec_torch.load(tmp_path)) is renamed.HOG
    stranger = plugin("stranger", "-", fresh=True)
    with pytest.raises(visrec_torch.InputError, match=r"stranger\.HOG is that one.*name='first\.HOG'"):
        visrec_torch.load(tmp_path)
    visrec_torch.register(name="first.HOG")(stranger.HOG)
    assert type(visrec_torch.load(tmp_path)) is stranger.HOG


def test_a_plugin_in_format_1_is_found_by_its_bare_name(plugin, tmp_path):
    source, tensors = (
        PLUGIN.replace("HOG", "Codebook"),
        {"0.layer.weight": torch.ones(1, 2), "0.layer.bias": torch.ones(1)},
    )
    model = {"module": "Sequential", "children": [{"module": "Codebook", "arguments": {"size": 2}}]}
    save_file(tensors, tmp_path / "model.safetensors", {"format_version": "1", "model": json.dumps(model)})
    plugin("first", fresh=True, source=source)
    assert visrec_torch.load(tmp_path)(torch.ones(2)).tolist() == [3]
    plugin("second", "-", source=source)
    with pytest.raises(visrec_torch.InputError, match=r"first\.Codebook or second\.Codebook"):
        visrec_torch.load(tmp_path)


def test_a_migration_renames_an_argument_above_tensors(plugin, tmp_path, monkeypatch):
    inner = plugin("first", fresh=True).HOG(2)
    visrec_torch.save(features.Chain(features.Vectors(), inner), tmp_path / "model.safetensors")

    class Renamed(nn.Module):
        def __init__(self, extract, head):
            super().__init__()
            self.extract, self.head = extract, head

    def rename(node, path):
        if node["id"] == "visrec/Chain":
            node["arguments"]["head"] = node["arguments"].pop("encode")
        return node

    ids._classes["visrec/Chain"] = Renamed
    monkeypatch.setitem(migrations.STEPS, migrations.FORMAT_VERSION + 1, rename)
    torch.testing.assert_close(visrec_torch.load(tmp_path).head.state_dict(), inner.state_dict())


def test_every_public_module_has_an_id():
    packages = classifiers, detection, features, kernels, subspace
    members = {getattr(package, name) for package in packages for name in package.__all__}
    modules = {member for member in members if isinstance(member, type) and issubclass(member, nn.Module)}
    assert modules - set(ids._classes.values()) == {detection.BaseDetector}
