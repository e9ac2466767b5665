"""`save` and `load`. A file is tensors plus JSON, so opening one runs no code of its author's."""

import json
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor, nn

from visrec_torch._utils.files import replacing
from visrec_torch._utils.model_names import find_model, is_pretrained
from visrec_torch.data.depth import FULL_RANGE, WHITE, range_of
from visrec_torch.data.fingerprints import Training
from visrec_torch.detection import BaseDetector, PartDetector, PretrainedDetector
from visrec_torch.detection.base import USUAL_SIDE
from visrec_torch.detection.dpm.release5 import read_release5
from visrec_torch.errors import InputError
from visrec_torch.features import Codebook, NetworkMap, pretrained_map
from visrec_torch.storage.description import build, describe
from visrec_torch.storage.migrations import FORMAT_VERSION, migrate

_DIGESTS, _LOOKS = "training/digests", "training/looks"  # no module's tensor has a slash in its name
_NETWORK = "features."  # how the names of a `PretrainedDetector`'s frozen tensors begin


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a module as one safetensors file, which later versions open too.

    Args:
        model: made of the library's modules, `nn.Sequential` and modules that were given to `register`.
        path: the file, which is replaced only once the new one is complete.

    Example:
        >>> import visrec_torch
        >>> from visrec_torch import features
        >>> visrec_torch.save(features.HOG(cell=4), "hog.safetensors")
        >>> visrec_torch.load("hog.safetensors").cell
        4
    """
    _write(path, *_content(model))


def save_head(detector: PretrainedDetector, path: str | os.PathLike[str]) -> None:
    """As `save`, without the network's weights. Only a file in the package's own `weights` opens so.

    The checksum covers the network too, so the hub cannot give other weights than those that the head was trained on.
    """
    tensors, metadata = _content(detector)
    head = {name: tensor for name, tensor in tensors.items() if not name.startswith(_NETWORK)}
    _write(path, head, metadata | {"network": cast(NetworkMap, detector.features).name})


def _write(path: str | os.PathLike[str], tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(serialise(tensors, metadata))


def _content(model: nn.Module) -> tuple[dict[str, Tensor], dict[str, str]]:
    tensors: dict[str, Tensor] = {}
    metadata = {"format_version": str(FORMAT_VERSION), "model": json.dumps(describe(model, tensors))}
    metadata["pixel_range"] = json.dumps(range_of(model))
    if isinstance(training := getattr(model, "trained_on", None), Training):
        tensors |= {_DIGESTS: training.digests, _LOOKS: training.looks}
        metadata["training"] = json.dumps(training.protocol)
    # Copies, because the format refuses views and tensors that share memory.
    copies = {
        name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    return copies, metadata | {"checksum": _checksum(metadata["model"], copies)}


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    """A CRC-32 of the description and of the tensors' bytes, in the order of their names."""
    total = zlib.crc32(description.encode())
    for _, tensor in sorted(tensors.items()):
        total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total) if tensor.numel() else total
    return f"{total:08x}"


def _check_content(path: Path, metadata: dict[str, str], tensors: dict[str, Tensor]) -> None:
    """Formats 1 and 2 have no checksum. An unfinished download or copy still shows in it, as a long tail of zeros."""
    if "checksum" in metadata:
        if metadata["checksum"] != _checksum(metadata["model"], tensors):
            raise ValueError("its checksum is wrong")
        return
    content = path.read_bytes()
    if len(content) - len(content.rstrip(b"\0")) > max(1024, len(content) // 3):
        raise ValueError("it ends in nothing but zeros")


def load(
    path: str | os.PathLike[str],
    min_height: float | None = None,
    max_height: float | None = None,
    *,
    exact: bool = False,
    viewpoints: bool | None = None,
    parts: bool = False,
    longest: int | None = None,
) -> nn.Module:
    """Open a saved module, on the CPU and in eval mode. No code in the file is run.

    Args:
        path: a model file, the folder of its run, a release-5 `.mat` file, or "person", "car", "bicycle" or "voc".
        min_height, max_height: in input pixels, of the objects that a detector looks for, in place of its own.
        exact, viewpoints, parts: as for `PartDetector`. Without `viewpoints`, the model keeps its own setting.
        longest: the side to which a detector shrinks a larger image, in place of its own. 0 keeps images whole.

    Example:
        >>> import visrec_torch
        >>> visrec_torch.load("car", min_height=60).classes
        ['car']
    """
    file = find_model(path)
    model = _read(file)
    if isinstance(model, PartDetector) and (is_pretrained(file) or file.suffix.lower() == ".mat"):
        model.set_frame(USUAL_SIDE)  # both kinds were trained on VOC's small photos
    if (min_height, max_height, longest) != (None, None, None):
        if not isinstance(model, BaseDetector):
            raise InputError(f"min_height, max_height and longest are for detectors, and {path} is not one.")
        model.override(min_height, max_height, longest)
    if isinstance(model, PartDetector):
        model.exact, model.parts = bool(exact), bool(parts)
        model.viewpoints = model.viewpoints if viewpoints is None else bool(viewpoints)
    elif exact or viewpoints or parts:
        raise InputError(f"exact, viewpoints and parts are for part models, and {path} is not one.")
    return model.eval()


def _read(path: Path) -> nn.Module:
    try:
        if path.suffix.lower() == ".mat":
            return _with_range(read_release5(path), FULL_RANGE)
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if not {"format_version", "model"} <= metadata.keys():
                raise InputError("it is not a visrec_torch model.")
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise InputError(f"it has the newer format {metadata['format_version']}. Upgrade visrec_torch.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if "network" in metadata and is_pretrained(path):
            tensors |= {
                _NETWORK + name: tensor for name, tensor in pretrained_map(metadata["network"]).state_dict().items()
            }
        _check_content(path, metadata, tensors)
        model = build(migrate(json.loads(metadata["model"]), int(metadata["format_version"])), tensors)
        _with_range(model, json.loads(metadata["pixel_range"]) if "pixel_range" in metadata else FULL_RANGE)
        if "training" in metadata:
            training = Training(tensors[_DIGESTS], tensors[_LOOKS], dict(json.loads(metadata["training"])))
            model.trained_on = training  # type: ignore[assignment]
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None
    except (
        SafetensorError,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise InputError(f"Cannot load {path}: it is damaged, cut off or not a model ({error}).") from None
    return model


def _with_range(model: nn.Module, pixel_range: Sequence[int]) -> nn.Module:
    black, white = map(int, pixel_range)
    if not 0 <= black < white <= WHITE:
        raise ValueError(f"its pixel range is {pixel_range}")
    model.pixel_range = black, white  # type: ignore[assignment]
    return model


def load_vocabulary(path: str | None) -> Codebook | None:
    """The visual words of a saved model, if one is named."""
    if path is None:
        return None
    for module in load(path).modules():
        if isinstance(module, Codebook):
            return module
    raise InputError(f"The model {path} has no vocabulary.")
