"""`visrec index`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from visrec_torch._utils.files import locked
from visrec_torch._utils.model_names import PART_MODELS, find_model
from visrec_torch._utils.startup import importing
from visrec_torch.errors import check_positive
from visrec_torch.search.planning import OnError, plan, register_models
from visrec_torch.search.store import open_index


def update_index(
    roots: Sequence[Path],
    folder: Path,
    sources: Sequence[str],
    on_error: OnError,
    rate: float = 2.0,
    longest: int | None = None,
) -> str:
    """Detect in what is new or changed under `roots`, and return a line that sums it up.

    Args:
        sources: detectors, as `load` takes them. None stands for the pretrained part models.
        rate: frames a second, in videos.
        longest: as for `load`.
    """
    check_positive(rate=rate)
    for source in sources:
        find_model(source)
    waiting = partial(print, f"Waiting for another command to finish the index in {folder}.", file=sys.stderr)
    with locked(folder, waiting), open_index(folder, create=True) as database:
        with database:
            models = register_models(database, sources or PART_MODELS, longest)
        jobs, total, dropped = plan(database, roots, models, rate, on_error)
        failed, busy = 0, len({job.id for job in jobs})
        if jobs:
            with importing():
                from visrec_torch.search.detecting import Detectors, run_jobs

            detectors = Detectors([model for model in models if any(model in job.models for job in jobs)])
            with database:
                rows = [(*model_class, threshold) for model_class, threshold in detectors.thresholds.items()]
                database.executemany("DELETE FROM classes WHERE model = ?", [row[:1] for row in rows])
                database.executemany("INSERT INTO classes VALUES (?, ?, ?)", rows)
            failed = run_jobs(database, jobs, detectors, on_error)
    return f"Indexed {busy - failed} files: {total - busy} unchanged, {dropped} dropped, {failed} unreadable."
