"""ELAN's own ``.eaf`` files, and its export with a column for each tier."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from sact_mm.datasets.annotations.locating import Videos, has_video_suffix
from sact_mm.datasets.annotations.ranges import Range, make_range
from sact_mm.datasets.annotations.table import Row, Table
from sact_mm.errors import UserError

MEDIA_LINE = re.compile(r"#(file:.+?) -- offset: (\d+)")
FORMS = {"hh mm ss ms": re.compile(r"\d+:\d\d:\d\d\.\d{3}"), "ss msec": re.compile(r"\d+\.\d+")}


def read_document(path: Path, videos: Videos) -> Iterator[Range]:
    """Read the tiers that have no parent. An empty annotation takes the text attached to it, or its tier's name."""
    try:
        root = ElementTree.parse(path).getroot()
        slots = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
        times = {name: int(value) for name, value in slots.items() if value}
        media = next((each.attrib for each in root.iter("MEDIA_DESCRIPTOR") if _is_video(each.attrib)), {})
        origin = int(media.get("TIME_ORIGIN", 0))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not an ELAN document: {error}.") from error
    header = root.find("HEADER")
    if header is None or header.get("TIME_UNITS", "milliseconds") != "milliseconds":
        raise UserError(f"{path} is not an ELAN document with times in milliseconds.")
    video = _linked(media, path, videos)
    attached = {each.get("ANNOTATION_REF"): _value(each) for each in reversed(list(root.iter("REF_ANNOTATION")))}
    for tier in (each for each in root.iter("TIER") if not each.get("PARENT_REF")):
        name, marks = tier.get("TIER_ID", ""), list(tier.iter("ALIGNABLE_ANNOTATION"))
        labels = [_value(mark) or attached.get(mark.get("ANNOTATION_ID")) for mark in marks]
        for mark, label in zip(marks, labels, strict=True):
            where = f"{path}, annotation {mark.get('ANNOTATION_ID')} of tier {name!r}"
            start, end = (times.get(mark.get(f"TIME_SLOT_REF{at}")) for at in (1, 2))
            if start is None or end is None:
                raise UserError(f"{where} has no time.")
            if not label and any(labels):
                raise UserError(f"{where}, at {start / 1000:g} s, has no text, though others of the tier have.")
            yield make_range(video, (start + origin) / 1000, (end + origin) / 1000, label or name, where)


def _value(annotation: ElementTree.Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()


def _is_video(media: dict[str, str]) -> bool:
    return media.get("MIME_TYPE", "").startswith("video") or has_video_suffix(media.get("MEDIA_URL", ""))


def _linked(media: dict[str, str], path: Path, videos: Videos) -> Path:
    relative = media.get("RELATIVE_MEDIA_URL", "").removeprefix("file:")
    for name in filter(None, (relative, unquote(relative))):
        if (videos.folder / name).is_file():
            return videos.find(name, str(path))
    return videos.find(media["MEDIA_URL"], str(path)) if media.get("MEDIA_URL") else videos.beside()


def exported_from(rows: list[Row], videos: Videos) -> Path:
    """Return the video that an export names in its first lines, or else the one beside it."""
    for cells, where in rows:
        if (media := MEDIA_LINE.match(cells[0])) and has_video_suffix(media[1]):
            if int(media[2]):
                raise UserError(f"{where}: the export does not say whether its times hold this offset. Use the .eaf.")
            return videos.find(media[1], where)
    return videos.beside()


def is_header(columns: list[str]) -> bool:
    return any({f"begin time {form}", f"end time {form}"} <= set(columns) for form in FORMS)


def read_columns(table: Table, videos: Videos) -> Iterator[Range]:
    """Read an export with a column for each tier."""
    if {"file", "file path"} & set(table.columns):
        raise UserError(f"{table.header.where}: this export joins several documents. Export each by itself.")
    video = exported_from(table.above, videos)
    begin, end = (table.column(*(f"{edge} time {form}" for form in FORMS)) for edge in ("begin", "end"))
    tiers = [at for at, name in enumerate(table.columns) if not re.match("(begin time|end time|duration) ", name)]
    for row in table.rows:
        for label in filter(None, (table.cell(row, at) for at in tiers)):
            yield make_range(
                video, table.time(row, begin, "start"), table.time(row, end, "end"), bare(label), row.where
            )


def bare(label: str) -> str:
    """Take off the annotation's number, which an export may add."""
    return re.sub(r" ?\[a\d+\]$", "", label)
