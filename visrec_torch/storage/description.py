"""A module as JSON: its class's id, its constructor's arguments, and where its other tensors are.

A node is a plain value, a list of nodes, `{"tensor": KEY}`, `{"dict": [[KEY, NODE], ...]}` or a module. A module has
an `id`, `arguments` by name or `children` in order, and `state`: the prefix of the keys of the tensors in its
`state_dict` that no argument holds. A user's module also has a digest of its `source`.
"""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from visrec_torch._utils.source_code import parameters_of, plugin_digest
from visrec_torch.errors import InputError
from visrec_torch.storage.ids import PLUGIN, class_with_id, id_of, source_digest


def _other_state(module: nn.Module, arguments: Collection[str]) -> dict[str, Tensor]:
    """The tensors that the constructor makes for itself, such as a network's weights."""
    return {name: tensor for name, tensor in module.state_dict().items() if name.partition(".")[0] not in arguments}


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
    node: dict[str, Any] = {"id": id_of(type(value))}
    if node["id"].startswith(PLUGIN):
        node["source"] = source_digest(type(value))
    if isinstance(value, nn.Sequential):
        return node | {"children": describe(list(value), tensors, path)}
    arguments = {}
    for name, parameter in parameters_of(type(value)).items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            if not hasattr(value, name):
                raise InputError(f"Cannot save a {type(value).__name__}: it must keep its argument as self.{name}.")
            arguments[name] = describe(getattr(value, name), tensors, f"{path}{name}.")
    tensors.update({path + name: tensor for name, tensor in _other_state(value, arguments).items()})
    return node | {"arguments": arguments, "state": path}


def build(node: Any, tensors: dict[str, Tensor]) -> Any:
    """The value that `describe` gave this node for."""
    if isinstance(node, list):
        return [build(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    if "tensor" in node:
        return tensors[node["tensor"]]
    if "dict" in node:
        return {key: build(item, tensors) for key, item in node["dict"]}
    module_class = class_with_id(node["id"], node.get("source"))
    if "children" in node:
        return module_class(*build(node["children"], tensors))
    arguments = {name: build(item, tensors) for name, item in node["arguments"].items()}
    module = module_class(**arguments)
    # An argument that a later version added has its default, and no tensor in the file.
    state = {name: tensors[node["state"] + name] for name in _other_state(module, parameters_of(module_class))}
    given = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    module.load_state_dict(state | given, strict=False)  # a constructor may have rescaled what it was given
    return module


def fingerprint(modules: Sequence[nn.Module]) -> bytes:
    """A hash of these modules' settings and tensors, and of the code of those that are the user's."""
    tensors: dict[str, Tensor] = {}
    digest = hashlib.sha256(json.dumps(describe(modules, tensors)).encode())
    digest.update(safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in tensors.items()}))
    digest.update(plugin_digest(map(type, nn.ModuleList(modules).modules())).encode())
    return digest.digest()
