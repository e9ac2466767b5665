"""The index's SQLite file: its format, and how it is opened."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from visrec_torch._utils.files import replacing
from visrec_torch.errors import InputError

FORMAT_VERSION = 1
_APPLICATION = 0x56495352  # "VISR"
# Paths are bytes, since a file's name need not be valid text. Boxes are JSON rows of x1, y1, x2, y2 and a score.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE files (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB NOT NULL UNIQUE, stamp TEXT NOT NULL, disk TEXT NOT NULL,
    width INTEGER, height INTEGER, duration REAL
);
CREATE TABLE models (id INTEGER PRIMARY KEY, source BLOB NOT NULL, digest TEXT NOT NULL);
CREATE TABLE classes (
    model INTEGER NOT NULL REFERENCES models, name TEXT NOT NULL, threshold REAL NOT NULL, PRIMARY KEY (model, name)
);
-- `recipe` is what the result depends on. `reached` is a time in an unfinished video, and otherwise NULL.
CREATE TABLE work (
    file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE, model INTEGER NOT NULL REFERENCES models,
    recipe TEXT NOT NULL, reached REAL, PRIMARY KEY (file, model)
);
-- What has been found so far in an unfinished video.
CREATE TABLE moments (
    file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE, model INTEGER NOT NULL, class TEXT NOT NULL,
    time REAL NOT NULL, boxes TEXT NOT NULL, PRIMARY KEY (file, model, class, time)
);
-- A photo, or one appearance in a video, whose boxes are those at its start.
CREATE TABLE hits (
    id INTEGER PRIMARY KEY, file INTEGER NOT NULL REFERENCES files ON DELETE CASCADE, model INTEGER NOT NULL,
    class TEXT NOT NULL, score REAL NOT NULL, threshold REAL NOT NULL, start REAL, end REAL, boxes TEXT NOT NULL
);
CREATE INDEX hits_of_file ON hits (file, class);
CREATE INDEX hits_by_score ON hits (class, score DESC);
CREATE INDEX sure_hits_by_score ON hits (class, score DESC) WHERE score >= threshold;
PRAGMA journal_mode = WAL;
"""


def _create(path: Path) -> None:
    with replacing(path) as temporary, closing(sqlite3.connect(temporary)) as database:
        database.executescript(_SCHEMA)


@contextmanager
def open_index(folder: str | os.PathLike[str], create: bool = False) -> Iterator[sqlite3.Connection]:
    """Its write-ahead log lets any number of processes read while one writes."""
    path = Path(folder, "index.sqlite").absolute()
    try:
        if not path.exists():
            if not create:
                raise InputError(f"There is no index in {folder}. Make one with: visrec index PATH --index {folder}")
            _create(path)
        address = path.as_uri()
        if not os.access(path.parent, os.W_OK):
            # Even a reader makes the log's files, unless it is told that nothing changes. Without them, nobody writes.
            address += "?mode=ro" if path.with_name(f"{path.name}-wal").exists() else "?immutable=1"
        with closing(sqlite3.connect(address, timeout=60, isolation_level="IMMEDIATE", uri=True)) as database:
            application, version = (
                database.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version")
            )
            if application != _APPLICATION:
                raise InputError(f"{path} is not an index of visrec_torch's.")
            if version > FORMAT_VERSION:
                raise InputError(f"{path} has the newer format {version}. Upgrade visrec_torch.")
            database.executescript(
                "PRAGMA trusted_schema = OFF; PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL;"
            )
            database.row_factory = sqlite3.Row
            yield database
    except sqlite3.Error as error:
        raise InputError(f"Cannot use the index {path}: {error}.") from None
