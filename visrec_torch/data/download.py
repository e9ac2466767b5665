"""Public data sets, fetched once into the user's cache."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

from visrec_torch._utils.files import cache_folder
from visrec_torch._utils.progress import track
from visrec_torch.errors import InputError

_CHUNK = 2**20


@dataclass(frozen=True)
class Download:
    """A file or, by the suffix of its name, an archive. The checksum is "algorithm:hex digits"."""

    url: str
    name: str
    checksum: str

    def fetch(self, folder: Path) -> None:
        algorithm, expected = self.checksum.split(":")
        digest, path = hashlib.new(algorithm), folder / self.name
        try:
            with urlopen(self.url, timeout=30) as response, path.open("wb") as file:
                chunks = int(response.headers.get("Content-Length", 0)) // _CHUNK + 1
                for chunk in track(iter(lambda: response.read(_CHUNK), b""), f"Downloading {self.name}", chunks):
                    digest.update(chunk)
                    file.write(chunk)
        except OSError as error:
            raise InputError(f"Cannot download {self.url}: {error}. Give your own copy as data.root.") from None
        if digest.hexdigest() != expected:
            raise InputError(f"{self.url} has the wrong checksum. Try again, or give your own copy as data.root.")
        if path.suffix in (".zip", ".tgz", ".tar"):
            shutil.unpack_archive(path, folder, filter=None if path.suffix == ".zip" else "data")
            path.unlink()


def locate(root: str | Path | None, name: str, *downloads: Download) -> Path:
    """The user's folder or, if they gave none, the downloaded one."""
    if root is not None:
        return Path(root)
    folder = cache_folder() / "data" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (partial := Path(scratch) / name).mkdir()
            for download in downloads:
                download.fetch(partial)
            if not folder.exists():  # another run may have been quicker
                partial.rename(folder)
    return folder
