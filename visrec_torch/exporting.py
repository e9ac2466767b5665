"""Models as files that need only torch."""

import copy
import io
import json
import os
import warnings
from pathlib import Path

import torch
from torch import nn

from visrec_torch._utils.files import replacing
from visrec_torch.data.depth import range_of
from visrec_torch.errors import InputError
from visrec_torch.predictor import Predictor


def has_torchscript() -> bool:
    """torch 2.16 removed it."""
    return hasattr(torch.jit, "script")


def export(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model as a file that needs only torch.

    The file carries the class names and the range for 16-bit images, as the extra files `classes.json` and
    `pixel_range.json`. TorchScript has `.classes` too.

    Args:
        model: a whole model or a feature. It takes the same inputs afterwards, though a `.pt2` only as one tensor.
        path: ends in `.pt` for TorchScript, which needs torch below 2.16, or in `.pt2` for a torch.export program.
            Detectors and models of keypoints export only to TorchScript.

    Example:
        >>> import torch, visrec_torch
        >>> from visrec_torch import features
        >>> visrec_torch.export(features.Thumbnail(4, 4), "thumbnail.pt2")
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> torch.export.load("thumbnail.pt2").module()(images).shape
        torch.Size([2, 16])
    """
    path = Path(path)
    if path.suffix not in (".pt", ".pt2"):
        raise InputError(f"Cannot export to {path}: the name must end in .pt (TorchScript) or .pt2 (torch.export).")
    if path.suffix == ".pt" and not has_torchscript():
        raise InputError(
            f"torch {torch.__version__} has no TorchScript: install visrec_torch with its extra, "
            "as '.[torchscript]', or export to a .pt2 file."
        )
    model = copy.deepcopy(model).cpu().eval()
    vars(model).pop("trained_on", None)
    extra = {"classes.json": json.dumps(getattr(model, "classes", [])), "pixel_range.json": json.dumps(range_of(model))}
    buffer = io.BytesIO()  # torch's own writer turns a full disk into a crash
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit")  # deprecated upstream
        if path.suffix == ".pt":
            torch.jit.save(torch.jit.script(model), buffer, _extra_files=extra)
        else:
            torch.export.save(_trace(model), buffer, extra_files=extra)
    with replacing(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def _trace(model: nn.Module) -> torch.export.ExportedProgram:
    refusal = InputError(
        "torch.export cannot express this model, whose shapes depend on its input. Use TorchScript (.pt)"
        + ("." if has_torchscript() else ", which needs visrec_torch's extra '.[torchscript]'.")
    )
    if any(getattr(part, "shapes_follow_content", False) for part in model.modules()):
        raise refusal
    varies = torch.export.Dim.DYNAMIC
    # Tracing takes a size of 0 or 1, and two sizes that are equal, for fixed ones. So the example has neither.
    if width := model.vector_width() if isinstance(model, Predictor) else None:
        example, sizes = torch.zeros(4, width), {0: varies}
    else:
        example = torch.zeros(4, 3, 97, 113, dtype=torch.uint8)
        sizes = {0: varies, 2: varies, 3: varies}
    try:
        return _unpinned(torch.export.export(model, (example,), dynamic_shapes=(sizes,)), example.dtype)
    except RuntimeError as error:
        raise refusal from error


def _unpinned(program: torch.export.ExportedProgram, dtype: torch.dtype) -> torch.export.ExportedProgram:
    """Tracing writes the CPU into every step that makes a tensor. Each now follows the input's device.

    It also drops the model's check that images are bytes, without which floats from 0 to 1 would pass for black ones.
    """
    graph, aten = program.graph, torch.ops.aten
    source = next(node for node in graph.nodes if node.name == program.graph_signature.user_inputs[0])
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target is aten.to.device:
            node.target, node.args = aten.to.dtype, (node.args[0], *node.args[2:])
        elif "device" in node.kwargs or node.target is aten.lift_fresh_copy.default:
            node.kwargs = {key: value for key, value in node.kwargs.items() if key != "device"}
            with graph.inserting_after(node):
                like = graph.call_function(aten.new_empty.default, (source, [0]), {"dtype": node.meta["val"].dtype})
            with graph.inserting_after(like):
                moved = graph.call_function(aten.type_as.default, (node, like))
            like.meta = node.meta | {"val": node.meta["val"].new_empty(0)}
            moved.meta = dict(node.meta)
            node.replace_all_uses_with(moved, lambda user, moved=moved: user is not moved)
    if dtype == torch.uint8:
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            graph.call_function(aten._assert_tensor_metadata.default, (source,), {"dtype": dtype}).meta["val"] = None
    program.graph_module.recompile()
    return program
