"""Features on disk, under the image's content and the settings and code that made them."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from visrec_torch._utils.files import cache_folder, replacing

LIMIT = 10 * 2**30  # bytes, beyond which the settings that were used longest ago are dropped
_ENTRY = re.compile(r"(\.[0-9a-f]{8}\.)?[0-9a-f]{64}(-\d+-\d+)?")  # an image's hash, and any pixel range
Item = Tensor | dict[str, Tensor]


class FeatureCache:
    """Features by the hash of their image. A damaged or missing entry is simply computed again.

    `key` stands for all that they depend on, beside this package's own code: see `storage.description.fingerprint`.
    """

    def __init__(self, key: bytes, device: torch.device) -> None:
        digest = hashlib.sha256(key + f"{torch.__version__} {device.type}".encode())
        package = Path(__file__).parents[1]
        for pattern in ("features/*.py", "data/depth.py", "data/images.py", "_utils/tensors.py"):
            for source in sorted(package.glob(pattern)):
                digest.update(source.read_bytes())
        self.folder = cache_folder() / "features" / digest.hexdigest()[:24]
        self.device = device
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)

    def __contains__(self, digest: str) -> bool:
        return (self.folder / digest).is_file()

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


def _entries(folder: Path) -> list[Path]:
    """The files that a cache wrote in a folder. It may hold others, since `VISREC_CACHE` can be any folder."""
    if not (re.fullmatch("[0-9a-f]{24}", folder.name) and folder.is_dir() and not folder.is_symlink()):
        return []
    return [file for file in folder.iterdir() if _ENTRY.fullmatch(file.name) and file.is_file()]


def trim(in_use: Sequence[FeatureCache]) -> None:
    """Bring the cache under its limit, sparing these."""
    with suppress(OSError):  # another run may be trimming too
        spared = [cache.folder for cache in in_use if cache.folder.is_dir()]
        for folder in spared:
            folder.touch()
        total = 0
        for folder in sorted((cache_folder() / "features").iterdir(), key=lambda path: -path.lstat().st_mtime):
            entries = _entries(folder)
            total += sum(file.stat().st_size for file in entries)
            if entries and total > LIMIT and folder not in spared:
                for file in entries:
                    file.unlink()
                if not any(folder.iterdir()):
                    folder.rmdir()
