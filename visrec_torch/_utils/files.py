"""Finding files, reading text, and writing files so that a crash or a full disk never leaves half of one."""

import io
import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from visrec_torch.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm"}
    | {".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".f4v", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mxf", ".ogv", ".webm", ".wmv"}
    | {".dav", ".dv", ".m2t", ".m2ts", ".m2v", ".mod", ".mpeg", ".mpg", ".mts", ".tod", ".ts", ".vob"}  # of cameras
    | {".264", ".265", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}  # bare streams
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@contextmanager
def replacing(path: str | os.PathLike[str], durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds.

    A `durable` file is on the disk before then, and so outlasts a power cut too.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # a failed write names no file
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Be the one process that writes in a folder. If another does, call `waiting`, and wait for it to end or die."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".visrec.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        waiting()
        lock.acquire()
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # filelock sees that the file it waited on is gone, and takes a new one
            Path(lock.lock_file).unlink()
        lock.release()


def remove_leftovers(path: Path) -> None:
    """Of a process that was killed while `replacing` this file."""
    for temporary in path.parent.glob(f".{'[0-9a-f]' * 8}.{path.name}"):
        temporary.unlink(missing_ok=True)


def read_bytes(path: Path, megabytes: int = 16) -> bytes:
    """A file of labels or settings, which may be no larger than this."""
    try:
        if path.stat().st_size > megabytes * 2**20:
            raise InputError(f"Cannot read {path}: it is above the limit of {megabytes} MiB for its kind.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path, megabytes: int = 16) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, megabytes)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None


def read_json(path: Path, megabytes: int) -> Any:
    text = read_text(path, megabytes)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def free_path(folder: Path, stem: str, suffix: str) -> Path:
    """A name in this folder that no file has yet."""
    copy = 1
    while (path := folder / f"{stem}{f'-{copy}' if copy > 1 else ''}{suffix}").exists():
        copy += 1
    return path


def cache_folder() -> Path:
    """Where downloads and features are kept: `VISREC_CACHE`, or the user's cache."""
    return Path(os.environ.get("VISREC_CACHE") or user_cache_path("visrec_torch"))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's and not the user's."""
    return name.startswith(".") or name.lower() in ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


def find_files(folder: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """The user's files at any depth, in order. With `on_error`, a folder that cannot be read is passed over."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    files: list[Path] = []
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        if on_error is None:
            raise
        on_error(error)
        return files
    for entry in entries:
        path = Path(entry.path)
        if is_hidden(entry.name):
            continue
        if not entry.is_dir():
            files.append(path)
        elif not (entry.is_symlink() and any(path.samefile(parent) for parent in path.absolute().parents)):
            files += find_files(path, on_error)
    return files


def find_images(folder: Path) -> list[Path]:
    return [path for path in find_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
