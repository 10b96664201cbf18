"""A marked range, and the times and labels that it is made of."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sact_mm.errors import UserError
from sact_mm.video.finding import canonical

IDLE_LABELS = frozenset({"", "(unknown)", "(background)"})
NUMBER = re.compile(r"(\d+(?:[.,]\d*)?(?:e[+-]?\d+)?|[.,]\d+) ?(?:s|secs?|seconds?)?")
CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)( ?am)?")
GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,. '])\d{3}(?!(?P=mark))[.,]\d+")


class Range(NamedTuple):
    """A stretch of a recording that someone marked.

    Attributes:
        video: The recording, as an absolute path.
        start: Seconds on a player's clock.
        end: The same. It equals ``start`` for a marked moment.
        label: The action, or None for time marked as idle.
        where: Its place, for messages, such as ``marks.csv, line 4``.
    """

    video: Path
    start: float
    end: float
    label: str | None
    where: str


def parse_time(text: str) -> float | None:
    """Read seconds, ``m:ss.s`` or ``h:mm:ss.s``, with a decimal point or comma; None if it is no time."""
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    if grouped := GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    if number := NUMBER.fullmatch(text):
        value = float(number[1].replace(",", "."))
        return value if math.isfinite(value) else None
    if clock := CLOCK.fullmatch(text):
        hours, minutes, rest, am = clock.groups()
        if am:  # A spreadsheet shows 0:00:05 as 12:00:05 AM.
            return None if hours is None else int(hours) % 12 * 3600 + int(minutes) * 60 + float(rest.replace(",", "."))
        return int(hours or 0) * 3600 + int(minutes) * 60 + float(rest.replace(",", "."))
    return None


def read_time(text: str, what: str, where: str) -> float:
    """Read a time, or say where it is wrong."""
    value = parse_time(text)
    if value is None:
        raise UserError(f"{where}: the {what} must be seconds from 0, or h:mm:ss.s; found {text!r}.")
    return value


def read_label(text: str) -> str | None:
    """Return a class's name, or None for idle time."""
    name = canonical(text.strip())
    return None if name.lower() in IDLE_LABELS else name


def usual_spellings(labels: Iterable[str | None]) -> dict[str | None, str | None]:
    """Map typed labels that differ only in letter case or spaces to the commonest of them; in a tie, to lower case."""
    counts = Counter(label for label in labels if label is not None)
    spellings: dict[str, list[str]] = {}
    for label in sorted(counts, key=lambda label: (counts[label], label.islower()), reverse=True):
        spellings.setdefault(" ".join(label.lower().split()), []).append(label)
    return {None: None, **{label: alike[0] for alike in spellings.values() for label in alike}}


def make_range(video: Path, start: float, end: float, label: str, where: str) -> Range:
    """Check a range's times."""
    if not 0 <= round(start, 3) < math.inf:
        raise UserError(f"{where}: the range starts at {start:.10g} s, outside the video.")
    if not start <= end < math.inf:
        raise UserError(f"{where}: the range ends at {end:.10g} s, before it starts at {start:.10g} s.")
    return Range(video, abs(round(float(start), 6)), abs(round(float(end), 6)), read_label(label), where)
