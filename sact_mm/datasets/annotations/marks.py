"""The plain tables: ``video,start,end,label``, ``video,label``, and what ``classify --csv`` writes."""

import re
from collections.abc import Iterator
from pathlib import Path

from sact_mm.datasets.annotations.locating import Videos, has_video_suffix
from sact_mm.datasets.annotations.ranges import Range, make_range, read_label, usual_spellings
from sact_mm.datasets.annotations.table import Row, Table
from sact_mm.errors import UserError

VIDEO = ("video", "video file", "video path", "video name", "file", "filename", "file name", "path", "clip")
START = ("start", "start time", "begin", "begin time", "onset", "from")
END = ("end", "end time", "stop", "stop time", "offset", "to")
LABEL = ("label", "class", "action", "behavior", "behaviour", "event", "pred class")
# The name of a column that is not one of VIDEO, but may be meant so.
LIKE_VIDEO = re.compile(r"(source |input )?(video|file|recording|movie|film|media) ?(id|name|file|path|no|number)?")
DAY = 24 * 3600
# One frame at 250 frames a second. Nobody marks less, but as a fraction of a day this is almost six minutes.
SHORTEST_RANGE = 0.004


def rate_header(columns: list[str]) -> int:
    """Count which of video, start, end and label a row names. One alone makes no header."""
    count = sum(any(name in columns for name in names) for names in (VIDEO, START, END, LABEL))
    return count if count >= 2 else 0


def has_times(table: Table) -> bool:
    """Whether any column looks like a time, so that one with a wrong name is refused rather than passed over."""
    return any(name in START + END or re.search(r"\b(start|begin|end|stop)\b", name) for name in table.columns)


def _need(table: Table, names: tuple[str, ...]) -> int:
    column = table.column(*names)
    if column is None:
        found = ", ".join(filter(None, table.header.cells))
        raise UserError(
            f"{table.header.where}: no column is called {names[0]}. "
            f"Expected video, start, end and label, with times in seconds; found {found}."
        )
    return column


def _video_column(table: Table, videos: Videos) -> int | None:
    """Find the column of videos by its name, or else by its cells.

    Without one, every range is cut from the video beside the table, so a column that may be one is never ignored.
    """
    if (known := table.column(*VIDEO)) is not None:
        return known
    certain, possible = [], []
    for at, name in enumerate(table.columns):
        cells = [table.cell(row, at) for row in table.rows]
        if name in START + END + LABEL or not any(cells):
            continue
        mostly_videos = 2 * sum(map(videos.is_named_by, cells)) > len(cells)
        if mostly_videos and (LIKE_VIDEO.fullmatch(name) or all(map(has_video_suffix, filter(None, cells)))):
            certain.append(at)
        elif (mostly_videos or LIKE_VIDEO.fullmatch(name)) and len(set(cells)) > 1:
            possible.append(at)
    if len(certain) == 1:
        return certain[0]
    if doubtful := certain or possible:
        raise UserError(
            f"{table.header.where}: the column {table.header.cells[doubtful[0]]!r} may name the videos. "
            "If it does, call it video. If not, add a column called video."
        )
    return None


def _entries(table: Table, videos: Videos) -> Iterator[tuple[Row, Path, str]]:
    """Yield each row with its video and label, except those of videos that ``classify`` could not read."""
    video, label, answer = _video_column(table, videos), _need(table, LABEL), table.column("pred class")
    for row in table.rows:
        if answer is not None and table.cell(row, table.column("error")) and not table.cell(row, label):
            continue
        if label >= len(row.cells):
            raise UserError(f"{row.where} has no label: it ends after {len(row.cells)} of {len(table.columns)} cells.")
        if not row.cells[label] and table.cell(row, answer):
            raise UserError(f"{row.where} has a pred_class but no label. Fill it in; (background) marks idle time.")
        name = table.cell(row, video)
        as_typed = [] if answer is None else [Path(name)]
        yield row, videos.beside() if video is None else videos.find(name, row.where, as_typed), row.cells[label]


def _in_days(start: float, end: float) -> bool:
    """Whether times look as a spreadsheet stores them: tiny, with many digits, as 4.62963E-05 for 0:00:04."""
    length = end - start if end > start else end
    return end < 1 and length < SHORTEST_RANGE and end != round(end, 4)


def _times(table: Table, rows: list[Row]) -> list[tuple[float, float]]:
    """Read each row's start and end, in seconds."""
    first, last = _need(table, START), _need(table, END)
    times = [(table.time(row, first, "start"), table.time(row, last, "end")) for row in rows]
    in_days = next((at for at, pair in enumerate(times) if _in_days(*pair)), None)
    if in_days is None:
        return times
    converted = [(round(start * DAY, 3), round(end * DAY, 3)) for start, end in times]
    if any(end >= 1 for _, end in times):
        start, end = converted[in_days]
        raise UserError(
            f"{rows[in_days].where}: these times look like a spreadsheet's fractions of a day "
            f"({start:g} to {end:g} s), but others are seconds. Write all of them as seconds, or as h:mm:ss.s."
        )
    return converted


def read_ranges(table: Table, videos: Videos) -> Iterator[Range]:
    entries = list(_entries(table, videos))
    times = _times(table, [row for row, _, _ in entries])
    for (row, video, label), (start, end) in zip(entries, times, strict=True):
        yield make_range(video, start, end, label, row.where)


def read_labels(table: Table, videos: Videos) -> dict[Path, str | None]:
    _need(table, VIDEO)
    entries = [(row, video, read_label(text)) for row, video, text in _entries(table, videos)]
    usual = usual_spellings(label for _, _, label in entries)
    labels: dict[Path, str | None] = {}
    for row, video, label in entries:
        if labels.setdefault(video, usual[label]) != usual[label]:
            raise UserError(f"{row.where}: an earlier line gives {video.name} another label, {labels[video]!r}.")
    return labels
