"""Keeping ``prepare_data`` from replacing what it did not write, or wrote for other data."""

import os
from pathlib import Path
from typing import Any

from sact_mm.datasets.lists import SPLITS, Places
from sact_mm.datasets.prepare.found import Found
from sact_mm.datasets.prepared import PreparedData, clip_stamp, read_index
from sact_mm.errors import UserError
from sact_mm.utils.files import value_digest

LIST_FILES = ("classes.txt", *(f"{split}.txt" for split in SPLITS))
WAYS_OUT = "Pass --keep-lists to keep the lists, delete them to have them written anew, or choose another --out."


def mark(name: str, text: str) -> str:
    """Return what the index records of a list that ``prepare_data`` wrote."""
    return value_digest([name, text])[:16]


def present_marks(out: Path) -> dict[Path, str]:
    """Return the mark of each list in a folder."""
    paths = filter(Path.exists, (out / name for name in LIST_FILES))
    return {path: mark(path.name, path.read_text(encoding="utf-8-sig", errors="replace")) for path in paths}


def check_folder(out: Path, dataset: str, *, keep_lists: bool) -> dict[str, Any]:
    """Refuse a folder that holds another data set or the user's own files, and return its index."""
    lists = present_marks(out)
    index = read_index(out)
    if index and index["dataset"] != dataset:
        raise UserError(f"{out} holds the data set {index['dataset']}, which would be lost. Choose another --out.")
    if lists and not index and not keep_lists:
        raise UserError(f"{next(iter(lists))} was not written by prepare_data, and would be lost. {WAYS_OUT}")
    return index


def check_lists(out: Path, source: Path, found: Found) -> None:
    """Refuse to replace lists that were edited, or that name other videos."""
    marks = present_marks(out)
    if not marks:
        return
    data = PreparedData(out)
    if not _same_videos(data, source, found):
        raise UserError(
            f"{out} was prepared from other videos than those in {source}, and would be lost. "
            "Choose another --out, or delete its lists."
        )
    if "lists" in data.index:
        edited = [str(path) for path, mark in marks.items() if mark not in data.index["lists"]]
    else:
        edited = [] if _would_be_written_again(data, found) else [f"A list in {out}"]
    if edited:
        raise UserError(f"{edited[0]} is not as prepare_data writes it, and your edits would be lost. {WAYS_OUT}")


def _same_videos(data: PreparedData, source: Path, found: Found) -> bool:
    """Whether most of the index's videos are from this folder or, by name and size, are among those found.

    For a clip that was cut from a recording, the recording counts.
    """
    sizes = {
        Path(data.locate(record.get("recording", name))): record.get("recording_bytes", record["stamp"][0])
        for name, record in data.index["clips"].items()
    }
    elsewhere = [(path.name, size) for path, size in sizes.items() if not path.is_relative_to(source)]
    if elsewhere:
        videos = {found.recordings.get(clip, clip) for _, _, clip in found.entries()}
        here = {(video.name, clip_stamp(video)[0]) for video in videos if video.exists()}
        elsewhere = [each for each in elsewhere if each not in here]
    return 2 * len(elsewhere) <= len(sizes)


def _would_be_written_again(data: PreparedData, found: Found) -> bool:
    """For an index without marks: whether the lists hold its clips, each in the split and class found now."""
    place = Places()
    planned = {place(clip): (split, name) for split, name, clip in found.entries()}
    listed = {
        where: (split, data.class_name(row.label))
        for split in SPLITS
        if (data.root / f"{split}.txt").exists()
        for where, row in data.rows(data.root / f"{split}.txt").items()
    }
    kept = (planned.get(where) == entry or not os.path.exists(where) for where, entry in listed.items())
    return listed.keys() == data.records.keys() and all(kept)
