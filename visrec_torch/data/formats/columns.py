"""Reading a table of labels as spreadsheets save it, and telling from its header what each column holds."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from visrec_torch._utils.files import IMAGE_SUFFIXES, read_text
from visrec_torch.data.parts import part_named
from visrec_torch.errors import InputError

# Headers are compared in lower case and without punctuation. For the file, an earlier pattern goes before a later.
_FILE = (
    r"(file|image|img|photo|picture)?paths?|(file|image|img|photo|picture)s?(file)?(names?)?",
    r"(file|image|img|photo|picture)id",
    r"name|id",
)
_LABEL = r"(label|class|cls|category|target|species|breed)(es|s|name|id|index|label)?"
_PART = r"split|set|subset|part|partition|dataset|usage|phase"
_BOXES = {
    "corners": (
        r"xmin|minx|x1|left|xtl",
        r"ymin|miny|y1|top|ytl",
        r"xmax|maxx|x2|right|xbr",
        r"ymax|maxy|y2|bottom|ybr",
    ),
    "centre": (r"xcent(er|re)|cent(er|re)x|cx|xc", r"ycent(er|re)|cent(er|re)y|cy|yc", r"w|width", r"h|height"),
    "corner and size": (r"x|xmin|left", r"y|ymin|top", r"w|width", r"h|height"),
}
_SPREADSHEET_ERROR = r"#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!)"
_TITLE_ROWS = 10  # that may stand above the header


@dataclass
class Table:
    """Attributes:
    rows: the line number and the cells of each row that is not blank.
    decimal_comma: whether a comma in a number can be its decimal point.
    """

    path: Path
    header: list[str]
    rows: list[tuple[int, list[str]]]
    decimal_comma: bool

    def columns(self, pattern: str) -> list[int]:
        return _matching(self.header, pattern)

    def column_named(self, name: str) -> int | None:
        return next(iter(self.columns(re.escape(_plain(name)))), None)

    def cells(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows]

    def file_column(self) -> int:
        """One that holds names of images, whatever its header, and then the one with the fuller paths."""
        columns = [*(column for pattern in _FILE for column in self.columns(pattern)), *range(len(self.header))]
        first = self.rows[0][1] if self.rows else self.header
        images = [column for column in columns if _names_an_image(first[column])]
        return max(images, key=lambda column: len(re.findall(r"[/\\]", first[column])), default=columns[0])

    def part_column(self) -> int | None:
        return next((column for column in self.columns(_PART) if any(map(part_named, set(self.cells(column))))), None)

    def box_columns(self) -> tuple[str, list[int]] | None:
        """The form of the boxes, and their four columns."""
        if all(from_zero := [self.columns(name) for name in ("x0", "y0", "x1", "y1")]):
            return "corners", [columns[0] for columns in from_zero]
        for form, patterns in _BOXES.items():
            matches = [self.columns(f"(bbox|box|bb)({one})") or self.columns(one) for one in patterns]
            if all(matches):
                # Of `w` and `width`, the shorter is the box's, and the other the image's.
                return form, [min(columns, key=lambda column: len(self.header[column])) for columns in matches]
        if partial := self.columns(r"[xy](min|max|0|1|2)|bbox(es)?|box(es)?"):
            raise InputError(
                f"{self.path} has the column {self.header[partial[0]]}, but no whole box. Give boxes four columns: "
                "xmin, ymin, xmax and ymax, or x, y, width and height."
            )
        return None

    def labels(self, column: int) -> list[str]:
        """A cell that a formula failed to fill is empty, and 1.0 is 1."""
        cells = (" ".join(unicodedata.normalize("NFC", cell).split()) for cell in self.cells(column))
        labels = [re.sub(rf"^{_SPREADSHEET_ERROR}$|^(-?\d+)\.0+$", r"\1", cell) for cell in cells]
        if any(label.startswith("[{") for label in labels):
            raise InputError(
                f"{self.path} has JSON in its column {self.header[column]}. Export as COCO or YOLO instead."
            )
        return labels

    def has_labels(self, given: str | None) -> bool:
        """Whether its header says which column has them."""
        return bool(self.columns(_LABEL)) if given is None else self.column_named(str(given)) is not None

    def only_candidate(self, others: list[int], has_boxes: bool) -> int | None:
        """The one of these columns that can hold the labels, where no header tells."""
        columns = [
            column for column in others if not re.fullmatch(r"|id|index|unnamed\d*", _plain(self.header[column]))
        ]
        if has_boxes:  # a number beside a box is its area or its score
            columns = [column for column in columns if not _all_numbers(self.cells(column))]
        if len(columns) > 1:
            names = ", ".join(self.header[column] for column in columns)
            raise InputError(
                f"{self.path} has no column named label or class. Name one of {names} with data.label=NAME."
            )
        return columns[0] if columns else None

    def label_column(self, given: str | None) -> int | None:
        if given is not None:
            return self.column_named(str(given))
        columns = self.columns(_LABEL)
        for other in columns[1:]:
            first, second = self.cells(columns[0]), self.cells(other)
            if not len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True))):
                raise InputError(
                    f"The labels of {self.path} may be in {self.header[columns[0]]} or in {self.header[other]}. "
                    "Name the column with data.label=NAME."
                )
        return min(columns, key=lambda column: _all_numbers(self.cells(column)), default=None)  # names before numbers

    def number(self, line: int, cells: list[str], column: int) -> float:
        text = cells[column]
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise InputError(
                f"{self.path}, line {line}: the comma in {text} may mark thousands or decimals. Use neither."
            )
        try:
            return float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            raise InputError(
                f"{self.path}, line {line}: {self.header[column]} is {text!r}, and not a number."
            ) from None


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _matching(header: list[str], pattern: str) -> list[int]:
    return [column for column, name in enumerate(header) if re.fullmatch(pattern, _plain(name))]


def _names_an_image(cell: str) -> bool:
    return f".{cell.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES


def _all_numbers(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[-+\d.,eE]*", cell) for cell in cells)


def _header_in(rows: list[list[str]]) -> tuple[int, list[str]] | None:
    """How many rows come before the labels, and the header. Two columns of file and label need none."""
    for count, cells in enumerate(rows):
        filled = [cell for cell in cells if cell]
        if any(map(_names_an_image, filled)):
            return (
                (count, ["file", "label"])
                if filled == cells[:2] and _names_an_image(cells[0]) and len(filled) == 2
                else None
            )
        below = rows[count + 1] if count + 1 < len(rows) else []
        above_images = len(filled) == len(below) and any(map(_names_an_image, below))
        if len(filled) > 1 and (above_images or _matching(cells, "|".join(_FILE))):
            return count + 1, cells
    return None


def read_table(path: Path) -> Table | None:
    """`None` where it has no column of files. Its separator is the one under which it has such a header."""
    text = read_text(path, 512)
    try:
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            stripped = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            filled = (row for row in stripped if any(row[1]) and not row[1][0].startswith("# "))
            first = list(islice(filled, _TITLE_ROWS + 1))
            if header_row := _header_in([cells for _, cells in first]):
                break
        else:
            return None
        (start, header), rows = header_row, []
        for line, cells in [*first[start:], *filled]:
            if any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line} has more cells than its header. Quote those with a {separator!r}."
                )
            if cells != header:  # as where two tables were joined
                rows.append((line, cells + [""] * (len(header) - len(cells))))
    except csv.Error as error:
        raise InputError(f"Cannot read the table {path}: {error}.") from None
    return Table(path, header, rows, separator != ",")
