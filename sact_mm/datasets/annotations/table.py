"""Tables as spreadsheets save them: any usual separator, a title above the header, empty rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sact_mm.datasets.annotations.locating import has_video_suffix
from sact_mm.datasets.annotations.ranges import parse_time, read_time
from sact_mm.errors import UserError

SEPARATORS = "\t,;|"
HEADER_ROWS = 200
# Label Studio puts all of a task's boxes into one cell. This is the most that the csv module takes on every system.
LONGEST_CELL = 2**31 - 1


class Row(NamedTuple):
    """A row that is not empty, and where it stands."""

    cells: list[str]
    where: str


def heading(cell: str) -> str:
    """Reduce a column's name to lower-case words, without the unit of seconds."""
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", cell).lower()).strip()
    return re.sub(r"( in)? (s|secs?|seconds)$", "", words)


def _text(cell: str) -> str:
    """Take off what keeps a spreadsheet from reading text as a formula or a number."""
    cell = cell.strip()
    return cell[2:-1] if re.fullmatch(r'="[^"]*"', cell) else re.sub(r"^'(?=\s*[=+\-@]|[\t\r])", "", cell).strip()


def read_rows(path: Path, text: str, separator: str, *, strict: bool = True) -> Iterator[Row]:
    """Yield the rows that hold something."""
    csv.field_size_limit(LONGEST_CELL)
    # Quotes are checked apart, because the strict reader also refuses a space after one.
    reader = csv.reader(io.StringIO(f"{text}\n\ufffd"), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            where, number = f"{path}, line {number}", reader.line_num + 1
            if cells and cells[-1].endswith("\ufffd"):
                if strict and cells != ["\ufffd"]:
                    raise UserError(f'{where}: a quote (") is never closed.')
            elif any(cells := list(map(_text, cells))):
                yield Row(cells, where)
    except csv.Error as error:
        if strict:
            raise UserError(f"{path}, line {number}: {error}.") from error


class Table:
    """The rows of a file under their header.

    Attributes:
        above: The rows before the header.
        columns: Each column's ``heading``.
    """

    def __init__(self, rows: list[Row], header: int, separator: str) -> None:
        self.above, self.header, self.separator = rows[:header], rows[header], separator
        self.columns = list(map(heading, self.header.cells))
        self.rows = [row for row in rows[header + 1 :] if row.cells != self.header.cells and not _is_comment(row)]
        for cells, where in self.rows:
            if any(cells[len(self.columns) :]):
                raise UserError(
                    f"{where} has more cells than the header's {len(self.columns)}. "
                    f"Put quotes around a cell that holds {separator!r}."
                )

    @classmethod
    def find(cls, path: Path, text: str, rate_header: Callable[[list[str]], int]) -> "Table | None":
        """Read the table under the row that is most like a header, whichever separator gives that.

        A title such as ``Video,a.mp4,Event,training`` may have a header's words too. So a row without values
        is preferred, then the one with the highest rating, and then the first.

        Args:
            rate_header: Rates a row's headings, with 0 for a row that is no header.
        """
        candidates = []
        for separator in SEPARATORS:
            for at, row in enumerate(islice(read_rows(path, text, separator, strict=False), HEADER_ROWS)):
                if rating := rate_header(list(map(heading, row.cells))):
                    candidates.append(((not any(map(_is_value, row.cells)), rating), at, separator))
        if not candidates:
            return None
        _, at, separator = max(candidates, key=lambda candidate: candidate[0])
        return cls(list(read_rows(path, text, separator)), at, separator)

    def column(self, *names: str) -> int | None:
        """Return the position of the first of these columns that the table has."""
        name = next((name for name in names if name in self.columns), None)
        if name is not None and self.columns.count(name) > 1:
            raise UserError(f"{self.header.where}: two columns are called {name!r}.")
        return None if name is None else self.columns.index(name)

    def cell(self, row: Row, column: int | None) -> str:
        """Return a cell's text; it is empty where the row or the table has no such column."""
        return "" if column is None or column >= len(row.cells) else row.cells[column]

    def time(self, row: Row, column: int | None, what: str) -> float:
        """Read a cell as a time."""
        text = self.cell(row, column)
        if self.separator == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
            raise UserError(f"{row.where}: the {what} {text!r} may be {readings} seconds. Write one of those.")
        return read_time(text, what, row.where)


def _is_value(cell: str) -> bool:
    return has_video_suffix(cell) or parse_time(cell) is not None


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("#") and not any(row.cells[1:])
