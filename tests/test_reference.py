"""Every public name explains its arguments, and has an example that runs."""

import doctest
import inspect
import re
from importlib import import_module

import pytest

PACKAGES = ["", ".classifiers", ".detection", ".features", ".kernels", ".metrics", ".sklearn", ".subspace"]
PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (import_module(f"visrec_torch{suffix}") for suffix in PACKAGES)
    for name in package.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_its_arguments_are_explained_and_its_example_runs(name, tmp_path, monkeypatch):
    member, text = PUBLIC[name], inspect.cleandoc(PUBLIC[name].__doc__)
    section = text.partition("\nArgs:\n")[2].partition("\n\n")[0]
    explained = {
        word for names in re.findall(r"^    (\w[\w, ]*):", section, re.MULTILINE) for word in names.split(", ")
    }
    function = member.__init__ if isinstance(member, type) else member
    is_ours = getattr(function, "__module__", "").startswith("visrec_torch")
    assert explained == (set(inspect.signature(function).parameters) - {"self"} if is_ours else set())
    assert "\nShape:\n" in text or not hasattr(member, "forward")

    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, name, None, 0)
    assert any(step.want and not step.options.get(doctest.SKIP) for step in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0
