"""Features on disk, under the image's content and the settings and code that made them."""

import hashlib
import inspect
import json
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from visrec_torch import features
from visrec_torch.files import cache_folder, replacing
from visrec_torch.storage.registry import describe

LIMIT = 10 * 2**30  # bytes, beyond which the settings that were used longest ago are dropped
Item = Tensor | dict[str, Tensor]


class FeatureCache:
    """What one chain of modules makes of each image. A damaged or missing entry is simply computed again.

    `more` is whatever else the features depend on.
    """

    def __init__(self, modules: Sequence[nn.Module], device: torch.device, more: bytes = b"") -> None:
        tensors: dict[str, Tensor] = {}
        key = hashlib.sha256(json.dumps([describe(modules, tensors), torch.__version__, device.type]).encode() + more)
        tensors |= {f"state.{name}": value for name, value in nn.ModuleList(modules).state_dict().items()}
        key.update(safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in tensors.items()}))
        package = Path(features.__file__).parent
        for source in [
            *sorted(package.glob("*.py")),
            package.parent / "data" / "depth.py",
            package.parent / "data" / "images.py",
            package.parent / "tensors.py",
        ]:
            key.update(source.read_bytes())
        for part in nn.ModuleList(modules).modules():
            if not type(part).__module__.startswith(("visrec_torch.", "torch.")):
                key.update(_code_of(type(part)))
        self.folder, self.device = cache_folder() / "features" / key.hexdigest()[:24], device
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)

    def get(self, digest: str) -> Item | None:
        try:
            tensors = safetensors.torch.load((self.folder / digest).read_bytes())
        except (OSError, safetensors.SafetensorError):
            return None
        return tensors[""].to(self.device) if "" in tensors else {k: v.to(self.device) for k, v in tensors.items()}

    def put(self, digest: str, item: Item) -> None:
        tensors = {"": item} if isinstance(item, Tensor) else item
        with suppress(OSError), replacing(self.folder / digest, durable=False) as temporary:  # a full disk costs time
            temporary.write_bytes(safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}))


def _code_of(kind: type) -> bytes:
    """Of a user's class. One that was typed at a prompt has no file, and so never matches again."""
    try:
        return Path(inspect.getfile(kind)).read_bytes()
    except (OSError, TypeError):
        return secrets.token_bytes()


def trim(in_use: Sequence[FeatureCache]) -> None:
    """Bring the cache under its limit, sparing these."""
    with suppress(OSError):  # another run may be trimming too
        spared = [cache.folder for cache in in_use if cache.folder.is_dir()]
        for folder in spared:
            folder.touch()
        total = 0
        for folder in sorted((cache_folder() / "features").iterdir(), key=lambda path: -path.stat().st_mtime):
            total += sum(file.stat().st_size for file in folder.iterdir())
            if total > LIMIT and folder not in spared:
                shutil.rmtree(folder)
