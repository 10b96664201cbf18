"""BORIS's two exports: aggregated events, a row for each, and tabular events, a row for each start and stop."""

import math
import re
from collections.abc import Iterator

from sact_mm.datasets.annotations.locating import Videos
from sact_mm.datasets.annotations.ranges import Range, make_range, parse_time, read_time
from sact_mm.datasets.annotations.table import Row, Table, heading
from sact_mm.errors import UserError

MEDIA = ("media file name", "media file path", "media file")
# BORIS looks an event's file up by its time with the offset still in it, and writes one of these if that fails.
NO_FILE = ("Not found", "NA", "")
# Three years. No recording is that long, but a date, counted in seconds from 1970, is longer.
DATE_SECONDS = 1e8
HIDDEN_OFFSET = "BORIS up to 8.22.14 adds the observation's time offset to these times, and does not export it"
Event = tuple[Row, float, float]


def is_header(columns: list[str]) -> bool:
    return {"subject", "behavior"} <= set(columns) and any(name in columns for name in MEDIA)


def _signed(text: str, what: str, where: str) -> float:
    return read_time(text.removeprefix("-"), what, where) * (-1 if text.startswith("-") else 1)


def _events(table: Table) -> Iterator[Event]:
    """Yield each event's first row and its times on the observation's clock."""

    def time(row: Row, name: str) -> float:
        return _signed(table.cell(row, table.column(name)), name, row.where)

    if "start" in table.columns:
        yield from ((row, time(row, "start"), time(row, "stop")) for row in table.rows)
        return
    naming = [at for at, name in enumerate(table.columns) if re.match("observation id|subject$|behavior$|modif", name)]
    running: dict[tuple[str, ...], Row] = {}
    for row in table.rows:
        key = tuple(table.cell(row, at) for at in naming)
        status = table.cell(row, table.column("behavior type", "status")).upper()
        if status == "POINT":
            yield row, time(row, "time"), time(row, "time")
        elif status == "START" and key not in running:
            running[key] = row
        elif status == "STOP" and key in running:
            first = running.pop(key)
            yield first, time(first, "time"), time(row, "time")
        else:
            raise UserError(f"{row.where}: this {status or 'event'} has no partner. Run Fix unpaired events in BORIS.")
    if running:
        raise UserError(f"{next(iter(running.values())).where}: this START has no STOP.")


def _playlist(table: Table, row: Row) -> list[tuple[str, float]]:
    """Return the first player's files, which BORIS plays on one clock, each with its length, or else infinity."""
    source, durations = (table.cell(row, table.column(name)).split("|")[0] for name in ("source", "media duration"))
    source, media = source.removeprefix("player #1:").strip(), table.cell(row, table.column(*MEDIA))
    names, lengths = [name.strip() for name in source.split(";")], durations.split(";")
    if len(names) > 1 and len(names) == len(lengths):
        return [
            (name, read_time(length, "media duration", row.where)) for name, length in zip(names, lengths, strict=True)
        ]
    if len(names) > 1 and media in names:
        raise UserError(f"{row.where}: the observation has several videos, but not a Media duration for each.")
    return [(source if media in NO_FILE else media, parse_time(durations) or math.inf)]


def _check_one_video_each(table: Table, above: list[list[str]]) -> None:
    """BORIS 7 does not export the lengths that would place a time in one of several files."""
    pairs = {(table.cell(row, table.column("observation id")), _playlist(table, row)[0][0]) for row in table.rows}
    if len(pairs) > len(dict(pairs)) or sum(cells[0] == "Player #1" for cells in above) > 1:
        raise UserError(f"{table.header.where}: an observation has several videos. Export it with BORIS 8 or later.")


def _pieces(files: list[tuple[str, float]], start: float, end: float) -> Iterator[tuple[str, float, float]]:
    """Cut an event where one file ends and the next begins. A moment just there belongs to the next."""
    for name, length in files[:-1]:
        # Times are exported in milliseconds. Rounding keeps a subtraction's error from crossing the end of a file.
        start, end = round(start, 6), round(end, 6)
        if start < length:
            yield name, start, min(end, length)
            if end <= length:
                return
        start, end = max(0, start - length), end - length
    yield files[-1][0], round(start, 6), round(end, 6)


def read_ranges(table: Table, videos: Videos) -> Iterator[Range]:
    above = [row.cells for row in table.above if len(row.cells) > 1]
    stated = next((cells[1] for cells in above if heading(cells[0]) == "time offset"), "")
    _check_one_video_each(table, above)
    for row, first, last in _events(table):
        exported_offset = table.cell(row, table.column("time offset")) or stated
        offset = _signed(exported_offset or "0", "time offset", row.where)
        if first - offset > DATE_SECONDS:
            raise UserError(
                f"{row.where}: the time {first:.0f} is a date, as BORIS writes with 'Media creation date as offset'. "
                "The export does not say when the video began, so enter that as the Time offset, in seconds from 1970."
            )
        label, files = table.cell(row, table.column("behavior")), _playlist(table, row)
        where, total = row.where, sum(length for _, length in files)
        # An offset that was not exported shows only in a range past the end, and messages about that quote `where`.
        if not exported_offset and (last > total or total == math.inf):
            where = f"{where} ({HIDDEN_OFFSET})"
        for name, start, end in _pieces(files, first - offset, last - offset):
            yield make_range(videos.find(name, row.where), start, end, label, where)
