"""Reading hits from an index. A page of them takes as long in a large index as in a small one."""

import json
import os
import sqlite3
from typing import Any

from visrec_torch.errors import InputError

# Where two models know one class, a photo or a moment is listed once, by its better hit.
_HITS = """
SELECT hit.*, path, width, height, duration FROM hits AS hit JOIN files ON files.id = hit.file
WHERE hit.class = :name AND hit.score >= {least} {file} AND NOT EXISTS (
    SELECT 1 FROM hits AS other INDEXED BY hits_of_file
    WHERE other.file = hit.file AND other.class = hit.class AND other.model != hit.model
    AND (other.score, hit.id) > (hit.score, other.id) AND other.score >= coalesce(:least, other.threshold)
    AND coalesce(other.start <= hit.end AND hit.start <= other.end, 1)
)
ORDER BY {order} LIMIT :limit OFFSET :offset
"""


def list_classes(database: sqlite3.Connection) -> list[dict[str, Any]]:
    """Each class's name and threshold, and the lowest and highest score of its hits."""
    rows = database.execute("""
        SELECT name, min(threshold) AS threshold,
            (SELECT min(score) FROM hits WHERE class = name) AS lowest,
            (SELECT max(score) FROM hits WHERE class = name) AS highest
        FROM classes GROUP BY name ORDER BY name
    """)
    return [dict(row) for row in rows]


def find_hits(
    database: sqlite3.Connection,
    name: str,
    least: float | None = None,
    limit: int | None = None,
    offset: int = 0,
    file: int | None = None,
) -> list[dict[str, Any]]:
    """Best first or, for one `file`, in order of time. Without `least`, each must reach its detector's threshold."""
    names = [entry["name"] for entry in list_classes(database)]
    if name not in names:
        raise InputError(f"The index has no class {name!r}. It has {', '.join(names) or 'none yet'}.")
    query = _HITS.format(
        least="hit.threshold" if least is None else ":least",
        file="" if file is None else "AND hit.id IN (SELECT id FROM hits WHERE file = :file)",
        order="hit.score DESC, hit.id" if file is None else "hit.start",
    )
    values = {"name": name, "least": least, "limit": -1 if limit is None else limit, "offset": offset, "file": file}
    return [_hit(row, least) for row in database.execute(query, values)]


def _hit(row: sqlite3.Row, least: float | None) -> dict[str, Any]:
    boxes = json.loads(row["boxes"])
    least = row["threshold"] if least is None else least
    shown = [box[:4] for box in boxes if box[4] >= least] or [boxes[0][:4]]  # an object may enter below its best
    times = {} if row["start"] is None else {key: row[key] for key in ("start", "end", "duration")}
    hit = {"path": os.fsdecode(row["path"]), "score": row["score"], "boxes": shown}
    return hit | times | {key: row[key] for key in ("file", "width", "height")}
