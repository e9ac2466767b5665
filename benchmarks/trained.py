"""The models that benchmarks time. Their runs are kept under outputs/, so that only the first benchmark trains them."""

import io
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from itertools import islice

import numpy as np
import torch
from timing import existing

import visrec_torch
from visrec_torch.data.formats.voc import read_voc
from visrec_torch.data.video import read_frames


def run_of(*arguments, **options):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        return visrec_torch.train(*arguments, **options)


def pedestrians(data):
    return run_of("hog_detector", "inria", existing(data / "INRIAPerson"))


def self_trained(data):
    root = existing(data / "pets2009-s2l1")
    return run_of(
        "self_training", "video", root / "vtest.avi", **{"data.train_frames": [1, 399], "data.labels": root / "gt.txt"}
    )


@cache
def voc(data, name):
    return read_voc(existing(data / "VOC2007")).select([name])


def pets(data):
    """Every 20th frame, with its boxes."""
    truth = np.loadtxt(existing(data / "pets2009-s2l1") / "gt.txt", delimiter=",")
    for frame, image in islice(read_frames(data / "pets2009-s2l1" / "vtest.avi"), 0, None, 20):
        rows = torch.tensor(truth[truth[:, 0] == frame.number + 1]).float()
        boxes = torch.cat([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]], 1) - 1
        yield image, {"boxes": boxes, "difficult": rows[:, 6] == 0}
