"""The module classes that a file may name, and a module's description in terms of them."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from visrec_torch import classifiers, detection, features, kernels, subspace
from visrec_torch.errors import InputError

# An annotation may name what was imported only for type checking, so none is evaluated. Python 3.12, on which
# `make gpu` runs, evaluates none here.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.FORWARDREF

_BUILT_IN = {
    name: member
    for package in (classifiers, detection, features, kernels, subspace)
    for name in package.__all__
    if isinstance(member := getattr(package, name), type) and issubclass(member, nn.Module)
} | {"Sequential": nn.Sequential}
_classes = dict(_BUILT_IN)


def parameters_of(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(target, **_UNEVALUATED).parameters


def register[ModuleClass: type[nn.Module]](module_class: ModuleClass) -> ModuleClass:
    """Let a module of your own be saved and loaded, under its class's name.

    It must keep each argument of its constructor as an attribute of the same name. Arguments may be
    numbers, strings, tensors, registered modules, and lists or dicts of those.
    """
    if module_class.__name__ in _BUILT_IN:
        raise InputError(f"visrec_torch has a module named {module_class.__name__} already. Choose another name.")
    _classes[module_class.__name__] = module_class
    return module_class


def describe(value: Any, tensors: dict[str, Tensor], path: str = "") -> Any:
    """JSON that `build` turns into a copy of the value. Tensors go into `tensors`, under their paths."""
    if isinstance(value, Tensor):
        tensors[path[:-1]] = value
        return {"tensor": path[:-1]}
    if isinstance(value, list | tuple | nn.ModuleList):
        return [describe(item, tensors, f"{path}{number}.") for number, item in enumerate(value)]
    if isinstance(value, dict):
        return {"dict": [[key, describe(item, tensors, f"{path}{key}.")] for key, item in value.items()]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    name = type(value).__name__
    if _classes.get(name) is not type(value):
        raise InputError(f"Cannot save a {name}. Decorate a module of your own with @visrec_torch.register.")
    if isinstance(value, nn.Sequential):
        return {"module": name, "children": describe(list(value), tensors, path)}
    arguments = {}
    for parameter in parameters_of(type(value)).values():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            if not hasattr(value, parameter.name):
                raise InputError(f"Cannot save a {name}: it must keep its argument as self.{parameter.name}.")
            arguments[parameter.name] = describe(getattr(value, parameter.name), tensors, f"{path}{parameter.name}.")
    return {"module": name, "arguments": arguments}


def build(description: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(description, list):
        return [build(item, tensors) for item in description]
    if not isinstance(description, dict):
        return description
    if "tensor" in description:
        return tensors[description["tensor"]]
    if "dict" in description:
        return {key: build(item, tensors) for key, item in description["dict"]}
    if description["module"] not in _classes:
        raise InputError(f"it needs a module named {description['module']!r}. Import its code first, or use --plugin.")
    arguments = {name: build(item, tensors) for name, item in description.get("arguments", {}).items()}
    return _classes[description["module"]](*build(description.get("children", []), tensors), **arguments)
