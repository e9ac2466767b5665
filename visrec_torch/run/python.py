"""Training from Python."""

import os
from typing import Any

from visrec_torch.run import jobs
from visrec_torch.run.composing import as_overrides, compose_settings
from visrec_torch.run.folder import Run


def train(
    experiment: str,
    data: str = "sample",
    root: str | os.PathLike[str] | None = None,
    config_dir: str | os.PathLike[str] | None = None,
    **overrides: Any,
) -> Run:
    """Run an experiment, as `visrec train` does. A finished run is not repeated, and a stopped one resumes.

    Args:
        experiment: the name of a file in `conf/experiment`, such as "classify" or "hog_detector".
        data: the kind of data, such as "folder" or "yolo". The default is a small generated sample.
        root: the data's folder or file.
        config_dir: a folder of your own configs, laid out as `conf` is.
        overrides: the command line's settings, as in `seed=1`, `model={"C": 10}` or `**{"data.classes": ["cat"]}`.

    Returns:
        A `Run`, with the trained `model`, its `metrics`, and the paths `output_dir` and `report`.

    Example:
        >>> import visrec_torch
        >>> run = visrec_torch.train("svm", model={"C": 1, "gamma": 1}, output_dir="run")  # doctest: +ELLIPSIS
        <BLANKLINE>
        ...Report: ...report.html
        >>> run.metrics["accuracy"] > 0.6
        True
    """
    given = {"experiment": experiment, "data": data, "config_dir": config_dir} | overrides
    return jobs.train(compose_settings("train", as_overrides(given | ({"data.root": root} if root else {}))))
