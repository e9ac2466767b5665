"""`check`: a set as training would see it."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from visrec_torch._utils.drawing import draw_boxes
from visrec_torch._utils.files import free_path
from visrec_torch._utils.progress import plain_console, track
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.images import in_threads, to_pil
from visrec_torch.data.kinds import Data
from visrec_torch.data.scenes import SceneSet
from visrec_torch.data.skipped import counted
from visrec_torch.data.video_dataset import VideoDataset
from visrec_torch.errors import InputError
from visrec_torch.run.composing import as_overrides, compose_settings
from visrec_torch.run.config import read_dataset
from visrec_torch.run.folder import print_table


@dataclass
class _Item:
    """`entry` is what `check` lists, and `tested` whether training would test on it."""

    entry: dict[str, Any]
    tested: bool
    load: Callable[[], Tensor] | None = None


def check(data: str, root: str | os.PathLike[str] | None = None, **overrides: Any) -> dict[str, Any]:
    """What training would see of a set, which may be too small to train. Ambiguous labels raise `InputError`.

    Args:
        data: the kind of data, such as "folder" or "yolo".
        root: the data's folder or file.
        overrides: further settings, as for `train`.

    Returns:
        A dict of `classes`; `skipped`, with the `path` and the `reason` of each file that is left out; and `items`. An
        item has its `path`, its `part` as the set names it or `None`, a `group` that it shares with the items that stay
        on its side of every split, and a `label`, or `boxes` (x1, y1, x2, y2 in pixels) and `labels`. Boxes that
        neither train nor count are not listed. A frame also has its `frame`, and a vector its `row`, both from 1.

    Example:
        >>> import visrec_torch
        >>> from pathlib import Path
        >>> _ = Path("rows.txt").write_text("1 1:0.5\\n2 1:2")
        >>> visrec_torch.check("libsvm", "rows.txt")["classes"]
        ['1', '2']
    """
    given = as_overrides({"data": data} | overrides | ({"data.root": root} if root else {}))
    return Checked(given).as_json()


class Checked:
    """The set that these overrides of the command line name."""

    def __init__(self, overrides: Sequence[str]) -> None:
        settings = compose_settings("check", overrides)
        self.data: Data = read_dataset(settings["data"])
        if "task" in settings:
            from visrec_torch.tasks.registry import task_named  # which imports Lightning, and so takes seconds

            self.data = task_named(settings["task"]).training_data(self.data)
        if isinstance(self.data, Dataset):
            self.items = list(_examples(self.data, settings["data"].get("root")))
        else:
            self.items = list(_scenes(self.data) if isinstance(self.data, SceneSet) else _frames(self.data))
        self.classes = [] if isinstance(self.data, VideoDataset) else self.data.classes

    def as_json(self) -> dict[str, Any]:
        skipped = [{"path": str(path), "reason": reason} for path, reason in self.data.skipped]
        return {"classes": self.classes, "skipped": skipped, "items": [item.entry for item in self.items]}

    def show(self) -> None:
        def write(line: str) -> None:
            plain_console().print(line.encode(errors="backslashreplace").decode(), soft_wrap=True)

        for line in (self.data.summary()[0], *self.data.notes, *self._lines_on_groups()):
            write(line)
        if self.classes:
            print_table(*self._table_of_classes())
        for path, reason in self.data.skipped:
            write(f"Skipped {path}: {reason}")

    def _lines_on_groups(self) -> Iterator[str]:
        sizes = Counter(item.entry["group"] for item in self.items)
        if shared := [size for size in sizes.values() if size > 1]:
            yield (
                f"{sum(shared)} of them are relatives or of one subject, in {counted(len(shared), 'group')} of up to "
                f"{max(shared)}. A group stays on one side of every split."
            )
        tested = {item.entry["group"] for item in self.items if item.tested}
        if leaked := sum(item.entry["group"] in tested and not item.tested for item in self.items):
            yield f"Training leaves out {counted(leaked, 'image')} with a relative in the test part."

    def _table_of_classes(self) -> tuple[list[str], list[list[str]]]:
        """Counts by part and, for boxes, the least, the median and the greatest width and height."""
        counts, sizes = Counter[tuple[str, str | None]](), defaultdict(list)
        for entry in (item.entry for item in self.items):
            counts.update((label, entry["part"]) for label in entry.get("labels", [entry.get("label")]))
            for label, (x1, y1, x2, y2) in zip(entry.get("labels", ()), entry.get("boxes", ()), strict=True):
                sizes[label].append((x2 - x1, y2 - y1))
        present = {item.entry["part"] for item in self.items}
        parts = [part for part in ("train", "val", "test", None) if part in present]
        columns = ["Class", *(part or ("No part" if len(parts) > 1 else "Count") for part in parts)]
        rows = [[name, *(str(counts[name, part]) for part in parts)] for name in self.classes]
        if isinstance(self.data, SceneSet):
            columns += ["Width: least, median, most", "Height"]
            for row in rows:
                sides = np.quantile(sizes[row[0]], [0, 0.5, 1], axis=0).T if sizes[row[0]] else [[], []]
                row += [", ".join(f"{pixels:.0f}" for pixels in side) for side in sides]
        return columns, rows

    def draw(self, folder: Path) -> None:
        """Each image with its boxes or its label, as a JPEG under a name that is still free."""
        if not (drawable := [item for item in self.items if item.load]):
            raise InputError("--draw needs a set of images.")
        folder.mkdir(parents=True, exist_ok=True)
        images = in_threads(lambda item: to_pil(item.load()), drawable, 2)  # type: ignore[misc]
        for item, picture in zip(drawable, track(images, "Drawing", len(drawable)), strict=True):
            entry, whole = item.entry, [0, 0, picture.width - 1, picture.height - 1]
            draw_boxes(picture, entry.get("boxes", [whole]), entry.get("labels", [entry.get("label")]))
            picture.save(free_path(folder, Path(entry["path"] or "image").stem, ".jpg"), quality=92)


def _path(source: object) -> str | None:
    return str(source) if isinstance(source, Path) else None


def _examples(dataset: Dataset, root: str | None) -> Iterator[_Item]:
    tested = [False] * len(dataset) if dataset.test is None else dataset.test.tolist()
    parts = dataset.parts or [None if dataset.test is None else "test" if test else "train" for test in tested]
    for row, (label, group) in enumerate(zip(dataset.targets, dataset.groups.tolist(), strict=True)):
        entry = {"part": parts[row], "group": group, "label": label}
        if dataset.holds_vectors:
            yield _Item({"path": root, "row": row + 1} | entry, tested[row])
        else:
            yield _Item({"path": _path(dataset.items[row])} | entry, tested[row], partial(dataset.load, row))


def _scenes(scenes: SceneSet) -> Iterator[_Item]:
    groups: dict[str, int] = {}
    named = any(scene.part for scene in scenes.train + scenes.test)
    for part, part_scenes in (("train", scenes.train), ("test", scenes.test)):
        for scene in part_scenes:
            used = [row for row, difficult in enumerate(scene.difficult.tolist()) if not difficult]
            boxes = scene.boxes.tolist()
            entry = {
                "path": _path(scene.source),
                "part": scene.part if named or not scenes.test else part,
                "group": groups.setdefault(scene.group or scene.digest, len(groups)),
                "boxes": [[round(edge, 3) for edge in boxes[row]] for row in used],
                "labels": [scene.names[row] for row in used],
            }
            yield _Item(entry, part == "test", scene.load)


def _frames(footage: VideoDataset) -> Iterator[_Item]:
    tested = set(footage.test if footage.labels else ())
    damaged = {one.path for one in footage.skipped}
    for number in sorted({*footage.train, *tested}):
        source = footage.source[number - 1] if isinstance(footage.source, list) else footage.source
        boxes = [list(box) for _, box, ignored in (footage.labels or {}).get(number, ()) if not ignored]
        entry = {"path": _path(source), "frame": number, "part": "train" if number in footage.train else "test"}
        entry |= {"group": number, "boxes": boxes, "labels": ["object"] * len(boxes)}
        if not (isinstance(source, Path) and source in damaged):
            yield _Item(entry, False)
