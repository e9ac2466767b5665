"""Readers for two public sets of cut-out objects."""

import re
from pathlib import Path

from visrec_torch._utils.files import find_images, read_text
from visrec_torch.data.images import image_size
from visrec_torch.data.scenes import Scene, SceneSet
from visrec_torch.data.skipped import Skipped
from visrec_torch.data.survey import survey_images
from visrec_torch.errors import InputError


def _root(root: str | None, kind: str, name: str) -> Path:
    if root is None:
        raise InputError(
            f"data={kind} needs data.root=PATH, your copy of {name}. It has no stable address to download."
        )
    return Path(root)


def _readable(folder: Path, skipped: list[Skipped]) -> list[Path]:
    surveys, unreadable = survey_images(find_images(folder))
    skipped += unreadable
    return list(surveys)


def read_inria(root: str | None = None) -> SceneSet:
    """The normalised crops, whose person is the central 96 × 40 pixels, and the scenes with nobody in them."""
    folder, skipped = _root(root, "inria", "INRIAPerson"), list[Skipped]()

    def person(path: Path) -> Scene:
        x, y = (side / 2 for side in image_size(path))
        return Scene.of(path, [("person", (x - 20, y - 48, x + 20, y + 48), False)], True, path.stem[:-1])

    train, test = (
        [
            *map(person, _readable(folder / crops / part / "pos", skipped)),
            *map(Scene.of, _readable(folder / part / "neg", skipped)),
        ]
        for crops, part in (("96X160H96", "Train"), ("70X134H96", "Test"))
    )
    return SceneSet("INRIAPerson", train, test, mirrored=True, skipped=skipped)


def read_uiuc(root: str | None = None) -> SceneSet:
    """The training crops and the single-scale test, in which every car is 100 × 40 pixels."""
    folder, skipped = _root(root, "uiuc", "the UIUC cars"), list[Skipped]()
    train = [
        Scene.of(path, [("car", (0, 0, *image_size(path)), False)], True)
        if path.name.startswith("pos")
        else Scene.of(path)
        for path in _readable(folder / "TrainImages", skipped)
    ]
    images = {path.stem: path for path in find_images(folder / "TestImages")}
    test = []
    for line in filter(str.strip, read_text(folder / "trueLocations.txt").splitlines()):
        number, _, rest = line.partition(":")
        corner = r"\(\s*(-?\d+)\s*,\s*(-?\d+)\s*\)"
        if f"test-{number.strip()}" not in images or re.sub(corner, "", rest).strip():
            raise InputError(f"trueLocations.txt has the line {line!r}. Expected a test image's number: (row,column) …")
        boxes = [(int(x), int(y), int(x) + 100, int(y) + 40) for y, x in re.findall(corner, rest)]
        test.append(Scene.of(images[f"test-{number.strip()}"], [("car", box, False) for box in boxes]))
    return SceneSet("UIUC cars", train, test, rule="uiuc", heights=(36, 44), skipped=skipped)
