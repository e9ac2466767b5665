"""Tables with a row for each image and its label, or for each box."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from visrec_torch.data.dataset import Dataset
from visrec_torch.data.formats.boxes import Box, Labels, assemble
from visrec_torch.data.formats.columns import Table, read_table
from visrec_torch.data.formats.listed import ImageFinder, find_lists, parts_by_folder, unlisted
from visrec_torch.data.formats.tree import Tree, as_written, given_root
from visrec_torch.data.parts import held_out_part, later_part, part_named
from visrec_torch.data.relatives import name_subjects
from visrec_torch.data.scenes import SceneSet
from visrec_torch.data.skipped import MISSING, Skipped, describe_skipped
from visrec_torch.errors import InputError


@dataclass(slots=True)
class _Row:
    image: Path
    table: Path
    line: int
    label: str
    part: str | None
    subject: str | None
    box: Box | None
    size: tuple[object, object]


@dataclass
class _Reading:
    """What all the tables of a set share. `has_label_column` is whether the header of any of them names one."""

    finder: ImageFinder
    label: str | None
    subject: str | None
    has_label_column: bool = False
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _box(table: Table, line: int, cells: list[str], form: str, columns: list[int]) -> Box | None:
    if not any(cells[column] for column in columns):
        return None  # the way to list an image with no object
    a, b, c, d = values = [table.number(line, cells, column) for column in columns]
    if not all(map(math.isfinite, values)):
        raise InputError(f"{table.path}, line {line}: the box is NaN or infinite.")
    if form == "centre":
        return a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return (a, b, c, d) if form == "corners" else (a, b, a + c, b + d)


def _labels(table: Table, others: list[int], has_boxes: bool, reading: _Reading) -> list[str]:
    """`others` are the columns that hold nothing else which is known."""
    if (column := table.label_column(reading.label)) is not None:
        return table.labels(column)
    if reading.has_label_column:  # this is a table of test images, whose other columns are not labels either
        return [""] * len(table.rows)
    if not has_boxes and len(others) > 1 and all({*table.labels(column)} <= {"0", "1"} for column in others):
        rows = zip(*map(table.labels, others), strict=True)
        marked = [[table.header[others[place]] for place, cell in enumerate(row) if cell == "1"] for row in rows]
        if max(map(len, marked), default=0) == 1:  # a column for each class, as Roboflow writes them
            return [names[0] if names else "" for names in marked]
    if (column := table.only_candidate(others, has_boxes)) is None:
        return ["object" if has_boxes else ""] * len(table.rows)
    reading.notes.append(f"The labels of {table.path.name} are its column {table.header[column]}.")
    return table.labels(column)


def _parts(table: Table, column: int | None, default: str | None) -> list[str | None]:
    if column is None:
        return [default] * len(table.rows)
    named = {cell: part_named(cell) for cell in set(table.cells(column))}
    for line, cells in table.rows:
        if cells[column] and not named[cells[column]]:
            raise InputError(f"{table.path}, line {line}: {cells[column]!r} is not train, val or test.")
    return [named[cell] or default for cell in table.cells(column)]


def _rows(table: Table, part: str | None, reading: _Reading) -> Iterator[_Row]:
    subject, finder, skipped = reading.subject, reading.finder, reading.skipped
    file = table.file_column()
    boxes = table.box_columns()
    part_column = table.part_column()
    subject_column = None if subject is None else table.column_named(str(subject))
    known = {file, part_column, subject_column, *(boxes[1] if boxes else ())}
    sides = [[c for c in table.columns(f"(image|img)?{side}") if c not in known] for side in ("width", "height")]
    others = [column for column in range(len(table.header)) if column not in {*known, *sides[0], *sides[1]}]
    labels = _labels(table, others, bool(boxes), reading)
    parts = _parts(table, part_column, part)
    names = defaultdict(list)
    for name, row_part in zip(table.cells(file), parts, strict=True):
        names[row_part].append(name)
    images = {row_part: finder.find(table.path, filter(None, listed), row_part) for row_part, listed in names.items()}
    for (line, cells), name, row_part in zip(table.rows, labels, parts, strict=True):
        if not cells[file]:
            skipped.append(Skipped(table.path, f"a row without a file: line {line}"))
        elif (image := images[row_part].get(cells[file])) is None:
            skipped.append(
                Skipped(table.path.parent / as_written(cells[file]), f"{MISSING}: {table.path.name} lists it")
            )
        else:
            box = boxes and _box(table, line, cells, *boxes)
            size = (cells[sides[0][0]], cells[sides[1][0]]) if all(sides) else (None, None)
            yield _Row(
                image,
                table.path,
                line,
                name,
                row_part,
                None if subject_column is None else cells[subject_column],
                box,
                size,
            )


def _scenes(tree: Tree, rows: list[_Row], reading: _Reading) -> SceneSet:
    # No box in pixels is that small, so such a table is in fractions, as Open Images' are.
    in_pixels = {row.table for row in rows if row.box and max(row.box) > 1.5}
    labelled: dict[tuple[Path, Path], Labels] = {}
    boxed = {row.table for row in rows if row.box}
    reading.skipped += dict.fromkeys(Skipped(row.image, "no label") for row in rows if row.table not in boxed)
    for row in (row for row in rows if row.table in boxed):
        blank = Labels(row.image, row.table, [], row.part, row.size, row.table not in in_pixels)
        labels = labelled.setdefault((row.table, row.image), blank)
        labels.part = later_part(labels.part, row.part)
        if row.box:
            if not row.label:
                raise InputError(f"{row.table}, line {row.line} has a box without a label.")
            labels.objects.append((row.label, row.box, False))
    by_column = {row.image: row.subject for row in rows if row.subject}
    return assemble(tree, labelled.values(), reading.skipped, by_column or reading.subject, reading.notes)


def _dataset(tree: Tree, rows: list[_Row], reading: _Reading) -> Dataset:
    skipped, subject, notes = reading.skipped, reading.subject, reading.notes
    kept: dict[Path, _Row] = {}
    for row in filter(lambda row: row.label, rows):
        first = kept.setdefault(row.image, row)
        first.part = later_part(first.part, row.part)
        if first.label != row.label:
            raise InputError(
                f"{row.image.name} is {first.label!r} in {first.table}, line {first.line}, and {row.label!r} in "
                f"{row.table.name}, line {row.line}. An image has one class."
            )
    skipped += dict.fromkeys(Skipped(row.image, "no label") for row in rows if row.image not in kept)
    if not kept:
        raise InputError(f"{tree.root} has no image with a label. {' '.join(describe_skipped(skipped))}".strip())
    targets = [row.label for row in kept.values()]
    parts = [row.part for row in kept.values()]
    subjects = None
    if any(row.subject for row in kept.values()):
        subjects = [row.subject or tree.name_of(row.image) for row in kept.values()]
    elif subject == "faces":  # a sub-folder may well be a class here, so the names alone count
        subjects = name_subjects([path.name for path in kept], targets, subject, notes)
    elif subject is not None:
        subjects = name_subjects(list(map(tree.name_of, kept)), targets, subject, notes)
    held = held_out_part(parts)
    test = None if held is None else torch.tensor([part == held for part in parts])
    return Dataset(
        tree.root.resolve().name, list(kept), targets, subjects, test, notes=notes, parts=parts, skipped=skipped
    )


def _refuse_two_spellings(rows: list[_Row]) -> None:
    """People type `Cat` for `cat`. Single letters may well differ in case."""
    firsts: dict[str, _Row] = {}
    for row in rows:
        first = firsts.setdefault(row.label.casefold() if len(row.label) > 1 else row.label, row)
        if first.label != row.label:
            raise InputError(
                f"{first.label!r} in {first.table}, line {first.line}, and {row.label!r} in {row.table.name}, line "
                f"{row.line}, may be one class or two. Spell them alike, or clearly apart."
            )


def read_csv(
    root: str | Path | None = None, label: str | None = None, subject: str | None = None
) -> Dataset | SceneSet:
    """`root` is a table, or a folder of them. With columns for boxes, it gives a detector's set.

    Args:
        label: the column of labels, where its header does not tell.
        subject: the column that says who or what each image shows, or a regular expression for the image's path.
    """
    top = given_root(root, "csv")
    reading, tables = _Reading(ImageFinder(top), label, subject), []
    for path, part in find_lists(top, ".csv", ".tsv").items():
        if top.is_dir() and "submission" in path.stem.lower():
            reading.skipped.append(Skipped(path, "a competition's sample of answers, which are not labels"))
        elif table := read_table(path):
            tables.append((table, part))
        elif top.is_file():
            raise InputError(f"{path} needs a header, such as filename,label or filename,xmin,ymin,xmax,ymax,label.")
        else:
            reading.skipped.append(Skipped(path, "a table without a header that names a column of files"))
    reading.has_label_column = any(table.has_labels(label) for table, _ in tables)
    if label is not None and tables and not reading.has_label_column:
        raise InputError(f"{tables[0][0].path} has no column {label}. It has {', '.join(tables[0][0].header)}.")
    rows, with_boxes = list[_Row](), {}
    for table, part in tables:
        rows += (table_rows := list(_rows(table, part, reading)))
        if any(row.label for row in table_rows):
            with_boxes[table.box_columns() is not None] = table.path
    _refuse_two_spellings(rows)
    if len(with_boxes) > 1:
        raise InputError(f"{with_boxes[True]} has boxes, and {with_boxes[False]} has none. Name one as data.root.")
    tree = Tree(top if top.is_dir() else reading.finder.home(top).root)
    images = [row.image for row in rows]
    if not any(row.part for row in rows):
        folder_parts = parts_by_folder(tree, images)
        # A folder named train, beside one named car, is a class.
        for row, part in zip(rows, folder_parts, strict=True) if all(folder_parts) else ():
            row.part = part
    reading.skipped = [*dict.fromkeys(reading.skipped), *unlisted(top, images)]
    return (_scenes if True in with_boxes else _dataset)(tree, rows, reading)
