"""Readers for public image sets. Without a root, each downloads its set."""

import re
from pathlib import Path, PureWindowsPath

import torch

from visrec_torch._utils.files import find_images, read_text
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.download import Download, locate
from visrec_torch.errors import InputError

_LABELS = "https://raw.githubusercontent.com/keyork/cpd-2020-summer/a9664cd61f616e65b1fae5c027c23097c598ef93/label"
_LFW = (
    Download(
        f"{_LABELS}/female_names.txt",
        "female_names.txt",
        "sha256:4e70a3d901e2ebe6a93b2e706376020c4d50e4ea972868061fd79fd1076b0465",
    ),
    Download(
        f"{_LABELS}/male_names.txt",
        "male_names.txt",
        "sha256:2abf7a487ff94869a125cb03c71431139fb64f5aac5cb33f061bb95516f92db3",
    ),
    Download(
        "https://ndownloader.figshare.com/files/5976015",
        "lfw-funneled.tgz",
        "sha256:b47c8422c8cded889dc5a13418c4bc2abbda121092b3533a83306f90d900100a",
    ),
)
_COIL = Download(
    "https://www.cs.columbia.edu/CAVE/databases/SLAM_coil-20_coil-100/coil-100/coil-100.zip",
    "coil-100.zip",
    "sha1:402d86b63cf3ace831f2af03bc9889e5e5c3dd1a",
)
_ETH = Download(
    "https://datasets.d2.mpi-inf.mpg.de/eth80/eth80-cropped256.tgz",
    "eth80-cropped256.tgz",
    "sha256:3552a8199bbf011bcc795364496430dbf936816f89b96ddb7a28af67cc6e6c95",
)
_ETH_VIEWS = ("000-000", "045-000", "066-117", "090-045", "090-090")


def _named(folder: Path, pattern: str, example: str) -> dict[Path, re.Match[str]]:
    """The images whose stem fits a set's naming, each stem once."""
    matches = {path.stem: (path, re.fullmatch(pattern, path.stem)) for path in reversed(find_images(folder))}
    named = {path: match for _, (path, match) in sorted(matches.items()) if match}
    if not named:
        raise InputError(f"{folder} holds no image with a name like {example}.")
    return named


def read_lfw(root: str | None = None) -> Dataset:
    """Funneled or deep-funneled faces, beside the lists `female_names.txt` and `male_names.txt`."""
    folder = locate(root, "lfw", *_LFW)
    faces = _named(folder, r"(.+)_\d{4}", "Aaron_Eckhart_0001.jpg")
    lists = {}
    for label in ("female", "male"):
        lines = read_text(folder / f"{label}_names.txt").splitlines()
        lists[label] = {PureWindowsPath(line.strip(' \t",;')).name.lower().removesuffix(".jpg") for line in lines}
    labels = {path: [label for label, stems in lists.items() if path.stem.lower() in stems] for path in faces}
    paths = [path for path in faces if len(labels[path]) == 1]
    notes = [
        f"Left out {len(names)} in {where}: {', '.join(names[:5])}{', …' if len(names) > 5 else ''}."
        for count, where in ((0, "neither list"), (2, "both lists"))
        if (names := [path.name for path in faces if len(labels[path]) == count])
    ]
    return Dataset(
        "LFW", paths, [labels[p][0] for p in paths], [faces[p][1] for p in paths], notes=notes, fixed_protocol=True
    )


def read_coil100(root: str | None = None) -> Dataset:
    """Views at multiples of 10° train, and the others test. A class is an object's number."""
    views = _named(locate(root, "coil100", _COIL), r"obj(\d+)__(\d+)", "obj1__0.png")
    paths = sorted(views, key=lambda path: (int(views[path][1]), int(views[path][2])))
    test = torch.tensor([int(views[path][2]) % 10 != 0 for path in paths])
    return Dataset("COIL-100", paths, [views[path][1] for path in paths], test=test, fixed_protocol=True)


def read_eth80(root: str | None = None, all_views: bool = False) -> Dataset:
    """Each object is left out in turn. Five spread views of the 41 are used, unless `all_views`."""
    views = _named(locate(root, "eth80", _ETH), r"(([a-z]+)\d+)-(\d{3}-\d{3})", "apple1-000-000.png")
    paths = [path for path in views if all_views or views[path][3] in _ETH_VIEWS]
    return Dataset(
        "ETH-80",
        paths,
        [views[p][2] for p in paths],
        [views[p][1] for p in paths],
        leave_one_out=True,
        fixed_protocol=True,
    )
