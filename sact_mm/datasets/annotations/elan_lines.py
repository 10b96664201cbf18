"""ELAN's export with a line for each annotation. It has no header, and the user chooses its columns."""

import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

from sact_mm.datasets.annotations.elan import FORMS, MEDIA_LINE, bare, exported_from
from sact_mm.datasets.annotations.locating import Videos, has_video_suffix
from sact_mm.datasets.annotations.ranges import Range, make_range, parse_time
from sact_mm.datasets.annotations.table import Row, read_rows
from sact_mm.errors import UserError

ANY_TIME = re.compile(r"\d[\d:.]*")
# Each of the three times is rounded to a millisecond.
ROUNDING = 0.002


class Layout(NamedTuple):
    """The columns of a line: names, the begin time, the end time, perhaps the duration, the text, and any others.

    Attributes:
        names: How many columns come before the times: none, the tier, or the tier and its participant.
        forms: In how many forms each time is written, of the four that ELAN offers.
        times: 3 with the duration, and 2 without.
    """

    names: int
    forms: int
    times: int

    @property
    def text_column(self) -> int:
        return self.names + self.forms * self.times

    def read_times(self, cells: list[str]) -> list[float] | None:
        """Return a line's begin, end and perhaps duration, or None if it has another layout."""
        written = cells[self.names : self.text_column]
        if len(cells) <= self.text_column or not all(map(ANY_TIME.fullmatch, written)):
            return None
        by_form = [written[at :: self.forms] for at in range(self.forms)]
        # A form is known by its punctuation. All times are written in each form, and no form comes twice.
        punctuation = [{re.sub(r"\d", "", cell) for cell in form} for form in by_form]
        if any(len(marks) > 1 for marks in punctuation) or len(set().union(*punctuation)) < self.forms:
            return None
        for pattern, form in product(FORMS.values(), by_form):
            if all(map(pattern.fullmatch, form)):
                return [parse_time(cell) or 0.0 for cell in form]
        return None


# The widest come first, so that no duration is taken for the text, and no tier called "1" for a time.
LAYOUTS = [Layout(names, forms, times) for forms in (4, 3, 2, 1) for times in (3, 2) for names in (2, 1, 0)]


def read_ranges(path: Path, text: str, videos: Videos) -> list[Range] | None:
    """Read the export, with tabs or as CSV. Return None if the text is not one."""
    # As CSV, ELAN puts every text in quotes. A plain table that lacks its header seldom does.
    for separator in "\t," if '"' in text else "\t":
        everything = list(read_rows(path, text, separator, strict=False))
        rows = [row for row in everything if not MEDIA_LINE.match(row.cells[0])]
        layout = next((layout for layout in LAYOUTS if rows and layout.read_times(rows[0].cells)), None)
        names_its_media = rows != everything
        if layout and (names_its_media or not _name_videos(rows, videos)):
            return _ranges(rows, layout, exported_from(everything, videos))
    return None


def _name_videos(rows: list[Row], videos: Videos) -> bool:
    """Whether the lines name their videos, as those of a plain table without its header do."""
    if any(map(has_video_suffix, rows[0].cells)):
        return True
    firsts = {row.cells[0] for row in rows}
    return firsts != {videos.file.stem} and all(map(videos.is_named_by, firsts))


def _ranges(rows: list[Row], layout: Layout, video: Path) -> list[Range]:
    ranges, at = [], layout.text_column
    tiers_with_text = {cells[0] for cells, _ in rows if any(cells[at : at + 1])}
    for cells, where in rows:
        if any(cell.lower().endswith(".eaf") for cell in cells[at:]):
            raise UserError(f"{where}: this export joins several documents. Export each by itself.")
        times = layout.read_times(cells)
        if times is None or (not cells[at] and (layout.names == 0 or cells[0] in tiers_with_text)):
            raise UserError(f"{where}: expected a begin time, an end time and the annotation's text.")
        begin, end, *duration = times
        if duration and abs(end - begin - duration[0]) >= ROUNDING:
            raise UserError(f"{where}: the duration, {duration[0]:g} s, is not that of {begin:g} to {end:g} s.")
        ranges.append(make_range(video, begin, end, bare(cells[at]) or cells[0], where))
    return ranges
