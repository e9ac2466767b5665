"""Bringing an index's lists of files and models up to date, which leaves the work to be done."""

import hashlib
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from visrec_torch._utils.files import MEDIA_SUFFIXES, VIDEO_SUFFIXES, find_files
from visrec_torch._utils.model_names import find_model, is_pretrained
from visrec_torch.errors import InputError

OnError = Callable[[InputError], None]


@dataclass(frozen=True)
class Model:
    """`longest` is as for `load`."""

    id: int
    path: Path
    digest: str
    longest: int | None

    def recipe(self, rate: float | None) -> str:
        """What a result depends on. Indexes spell a default as 800 for a pretrained model, and as 0 for another."""
        if is_pretrained(self.path):
            return f"{self.digest} {800 if self.longest is None else self.longest} {rate}"
        return f"{self.digest} {0 if self.longest is None else f'={self.longest}'} {rate}"


@dataclass
class Job:
    """A file, and the models that have yet to finish it. `rate` and `reached` are those of a video."""

    id: int
    path: Path
    models: tuple[Model, ...]
    rate: float | None
    reached: float | None


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def register_models(database: sqlite3.Connection, sources: Sequence[str], longest: int | None) -> list[Model]:
    """A model is known by its content. New content under an old name takes the place of that name's results."""
    models = {}
    for source in sources:
        path = find_model(source)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        shipped = is_pretrained(path)
        name = os.fsencode(source if shipped else path.resolve())
        query = "SELECT id FROM models WHERE digest = ?1 OR source = ?2 ORDER BY digest = ?1 DESC"
        row = database.execute(query, (digest, name)).fetchone()
        query = "INSERT INTO models VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET source = ?2, digest = ?3 RETURNING id"
        number = database.execute(query, (row and row["id"], name, digest)).fetchone()["id"]
        models[number] = Model(number, path, digest, longest)
    return list(models.values())


def _media(root: Path, on_error: OnError, unread: list[bytes]) -> Iterator[tuple[Path, os.stat_result]]:
    def skip(error: OSError) -> None:
        unread.append(os.fsencode(error.filename))
        on_error(InputError(f"Cannot read {error.filename}: {error.strerror}."))

    for path in [root] if root.is_file() else find_files(root, skip):
        if path.suffix.lower() in MEDIA_SUFFIXES or path == root:
            try:
                yield path, path.stat()
            except OSError as error:
                skip(error)


def _is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.fsencode(os.sep)) + os.fsencode(os.sep))


def _sync(database: sqlite3.Connection, root: Path, on_error: OnError) -> tuple[dict[int, Path], int]:
    """The files under a root by their ids, and how many have dropped out."""
    key, unread = os.fsencode(root), list[bytes]()
    rows = database.execute("SELECT * FROM files WHERE path BETWEEN ? AND ?", (key, key + b"\xff"))
    known = {row["path"]: row for row in rows if _is_within(row["path"], key)}
    if not root.exists() and not (key in known and root.parent.exists()):
        kept = f" Its {len(known)} files stay in the index." if known else ""
        on_error(InputError(f"{root} is missing.{kept}"))
        return {}, 0
    media = list(_media(root, on_error, unread)) if root.exists() else []
    files, disks = {}, set()
    with database:
        for path, status in media:
            row = known.pop(os.fsencode(path), None)
            state = (stamp_of(status), str(status.st_dev))
            if row is not None:
                disks.add(row["disk"])
                if row["stamp"] == state[0]:
                    files[row["id"]] = path
                    if row["disk"] != state[1]:
                        database.execute("UPDATE files SET disk = ? WHERE id = ?", (state[1], row["id"]))
                    continue
            query = "INSERT OR REPLACE INTO files (path, stamp, disk) VALUES (?, ?, ?)"
            files[database.execute(query, (os.fsencode(path), *state)).lastrowid or 0] = path
        lost = [row for row in known.values() if not any(_is_within(row["path"], folder) for folder in unread)]
        lost = [row for row in lost if not Path(os.fsdecode(row["path"])).is_file()]
        # An unplugged disk may leave an empty folder behind, which then lies on another disk than its files did.
        gone = [row for row in lost if row["disk"] in disks or row["disk"] == _disk_of(Path(os.fsdecode(row["path"])))]
        database.executemany("DELETE FROM files WHERE id = ?", [(row["id"],) for row in gone])
    if away := len(lost) - len(gone):
        on_error(InputError(f"{away} files under {root} are on a disk that is missing. They stay in the index."))
    return files, len(gone)


def _disk_of(path: Path) -> str:
    return str(next(folder for folder in path.parents if folder.exists()).stat().st_dev)


def plan(
    database: sqlite3.Connection, roots: Sequence[Path], models: Sequence[Model], rate: float, on_error: OnError
) -> tuple[list[Job], int, int]:
    """The jobs, how many files there are, and how many have dropped out."""
    files, dropped = dict[int, Path](), 0
    for root in roots:
        under_root, gone = _sync(database, root.resolve(), on_error)
        files, dropped = files | under_root, dropped + gone
    work: dict[tuple[int, int, str], float | None] = {
        (file, model, recipe): reached for file, model, recipe, reached in database.execute("SELECT * FROM work")
    }
    jobs = []
    for number, path in files.items():
        own_rate = rate if path.suffix.lower() in VIDEO_SUFFIXES else None
        stages: dict[float, list[Model]] = defaultdict(list)
        for model in models:
            if (reached := work.get((number, model.id, model.recipe(own_rate)), -1)) is not None:
                stages[reached].append(model)
        jobs += [Job(number, path, tuple(pending), own_rate, None if at < 0 else at) for at, pending in stages.items()]
    return jobs, len(files), dropped
