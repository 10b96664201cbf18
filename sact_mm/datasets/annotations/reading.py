"""Telling the kinds of annotation file apart."""

import os
from collections.abc import Iterable
from pathlib import Path

from sact_mm.datasets.annotations import boris, elan, elan_lines, label_studio, marks, subtitles
from sact_mm.datasets.annotations.locating import Videos
from sact_mm.datasets.annotations.ranges import Range, usual_spellings
from sact_mm.datasets.annotations.table import Table
from sact_mm.datasets.annotations.text import read_text
from sact_mm.errors import UserError

TABLES = (".csv", ".tsv", ".tab", ".txt")
READ = (*TABLES, ".vtt", ".srt", ".json", ".eaf")
NOT_READ = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Save it as CSV (UTF-8)."),
    ".boris": "Export its aggregated events as CSV or TSV.",
}
TOOLS = (boris, elan, label_studio)
# A tool's header is surer than a plain table's, which names at most four known columns.
TOOL_RATING = 5


def is_annotation_file(path: object) -> bool:
    """Whether something is a path meant as an annotation file, by its suffix."""
    if not isinstance(path, str | os.PathLike) or os.path.isdir(path):
        return False
    return Path(path).suffix.lower() in (*READ, *NOT_READ)


def _check(path: str | Path) -> Path:
    path = Path(path)
    if not path.is_file():
        raise UserError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if path.suffix.lower() not in READ:
        advice = NOT_READ.get(path.suffix.lower(), f"Its name must end in one of {', '.join(READ)}.")
        raise UserError(f"{path} cannot be read as annotations. {advice}")
    return path


def _table(path: Path) -> Table | None:
    if path.suffix.lower() not in TABLES:
        return None
    return Table.find(path, read_text(path), _rate_header)


def _rate_header(columns: list[str]) -> int:
    return TOOL_RATING if any(tool.is_header(columns) for tool in TOOLS) else marks.rate_header(columns)


def _holds_labels(table: Table) -> bool:
    return not marks.has_times(table) and not any(tool.is_header(table.columns) for tool in TOOLS)


def has_times(path: str | Path) -> bool:
    """Whether a file marks ranges, for ``read_annotations``, rather than whole clips, for ``read_labels``."""
    table = _table(_check(path))
    return table is None or not _holds_labels(table)


def read_labels(path: str | Path) -> dict[Path, str | None]:
    """Read a table of ``video,label``. A clip whose label is empty shows no action, and gets None."""
    table = _table(path := _check(path))
    if table is None or not _holds_labels(table) or not table.rows:
        raise UserError(f"{path} must be a table with the columns video and label, a line for each clip, and no times.")
    return marks.read_labels(table, Videos(path))


def read_annotations(path: str | Path, fps: float | None = None) -> list[Range]:
    """Read the marked ranges of a table, subtitles, or a file of Label Studio, ELAN or BORIS.

    Each video must exist, but is not opened.

    Args:
        fps: The rate at which a Label Studio project counts frames, which its exports leave out.
    """
    ranges = list(_ranges(path := _check(path), Videos(path), fps))
    if not ranges:
        raise UserError(f"{path} marks no time ranges.")
    return ranges


def _ranges(path: Path, videos: Videos, fps: float | None) -> Iterable[Range]:
    suffix = path.suffix.lower()
    if suffix == ".eaf":
        return _typed(elan.read_document(path, videos))
    if suffix == ".json":
        return label_studio.read_json(path, read_text(path), videos, fps)
    if suffix not in TABLES:
        return _typed(subtitles.read_ranges(path, read_text(path), videos))
    table = _table(path)
    if table is None:
        ranges = elan_lines.read_ranges(path, read_text(path), videos)
        if ranges is None:
            raise UserError(f"{path} has no header. Its first line must name the columns: video,start,end,label.")
        return _typed(ranges)
    if label_studio.is_header(table.columns):
        return label_studio.read_table(path, table, videos, fps)
    if elan.is_header(table.columns):
        return _typed(elan.read_columns(table, videos))
    if boris.is_header(table.columns):
        return boris.read_ranges(table, videos)
    return _typed(marks.read_ranges(table, videos))


def _typed(ranges: Iterable[Range]) -> list[Range]:
    """Give each class one spelling. BORIS and Label Studio need none of this: their labels are chosen from a list."""
    ranges = list(ranges)
    usual = usual_spellings(each.label for each in ranges)
    return [each._replace(label=usual[each.label]) for each in ranges]
