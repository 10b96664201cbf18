"""Label Studio's JSON, JSON-MIN and CSV: spans of frames on a video's timeline, or of seconds on its sound."""

import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sact_mm.datasets.annotations.locating import Videos, has_video_suffix
from sact_mm.datasets.annotations.ranges import Range, make_range
from sact_mm.datasets.annotations.table import Table
from sact_mm.errors import UserError
from sact_mm.video.finding import canonical

Json = dict[str, Any]
RATE_KEYS = ("fps", "framerate", "frame_rate")


def is_header(columns: list[str]) -> bool:
    return {"annotation id", "annotator", "id"} <= set(columns)


def read_json(path: Path, text: str, videos: Videos, fps: float | None) -> list[Range]:
    return _read(path, lambda: json.loads(text), videos, fps)


def read_table(path: Path, table: Table, videos: Videos, fps: float | None) -> list[Range]:
    def tasks() -> list[Json]:
        rows = ((json.loads(cell) if cell.startswith("[{") else cell for cell in row.cells) for row in table.rows)
        return [dict(zip(table.header.cells, cells, strict=False)) for cells in rows]

    return _read(path, tasks, videos, fps)


def _read(path: Path, load: Callable[[], Any], videos: Videos, fps: float | None) -> list[Range]:
    try:
        loaded = load()
        # The flat forms repeat a task for each of its annotations.
        tasks: dict[object, list[Json]] = {}
        for at, entry in enumerate(loaded if isinstance(loaded, list) else [loaded], 1):
            tasks.setdefault(entry.get("id", f"number {at}"), []).append(entry)
        ranges = []
        for name, entries in tasks.items():
            ranges += _agreed(entries, f"{path}, task {name}", videos, fps)
    except UserError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is not an export of Label Studio: {error!r}.") from error
    if not ranges:
        raise UserError(f"{path} holds no time ranges. Expected an export of Label Studio, with TimelineLabels.")
    return ranges


def _agreed(entries: list[Json], where: str, videos: Videos, fps: float | None) -> list[Range]:
    """Return a task's ranges. JSON-MIN and CSV do not mark the ground truth, so there its annotations must agree."""
    entries = [entry for entry in entries if entry.get("ground_truth") is True] or entries
    first, *others = (list(_ranges(entry, where, videos, fps)) for entry in entries)
    if any(set(other) != set(first) for other in others):
        raise UserError(
            f"{where} has {len(entries)} annotations that disagree, and this export cannot say which is the ground "
            "truth. Export as JSON (not JSON-MIN or CSV), or delete all but one."
        )
    return first


def _age(annotation: Json) -> tuple[bool, str]:
    """Order annotations so that the ground truth, or else the newest, is last."""
    return annotation.get("ground_truth") is True, str(annotation.get("updated_at") or "")


def _ranges(task: Json, where: str, videos: Videos, fps: float | None) -> Iterator[Range]:
    if "annotations" in task:
        done = sorted((each for each in task["annotations"] if not each.get("was_cancelled")), key=_age)
        data, values = task["data"], [each.get("value", {}) for each in done[-1]["result"]] if done else []
    else:
        data = task
        values = [each for cell in task.values() if isinstance(cell, list) for each in cell if isinstance(each, dict)]
    for value in values:
        if "ranges" in value:
            rate = _rate(data, values, where, fps)
            # Frames count from 1, and a span includes its last.
            spans = [(max(0, each["start"] - 1) / rate, each["end"] / rate) for each in value["ranges"]]
            labels = value.get("timelinelabels")
        elif "labels" in value and "start" in value and "text" not in value:
            spans, labels = [(value["start"], value["end"])], value["labels"]
        else:
            continue
        if not isinstance(labels, list) or not labels:
            raise UserError(f"{where}: the range at {spans[0][0]:.2f} s has no label.")
        yield from (make_range(_video(data, where, videos), *span, name, where) for span in spans for name in labels)


def _rate(data: Json, values: list[Json], where: str, fps: float | None) -> float:
    """Return the rate at which the project counted frames. It need not be the video's."""
    boxes = [each["framesCount"] / each["duration"] for each in values if each.get("framesCount") and each["duration"]]
    stated = [float(value) for key, value in data.items() if key.lower() in RATE_KEYS and value]
    rate = next(iter(boxes or ([fps] if fps else stated)), None)
    if rate is None or not 0 < rate < math.inf:
        raise UserError(
            f"{where} counts frames, but Label Studio does not export their rate. Pass it as --fps (in Python, fps=): "
            "the frameRate of the project's <Video> tag, which is 24 if the tag has none."
        )
    return rate


def _video(data: Json, where: str, videos: Videos) -> Path:
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    named = (text for text in texts.values() if has_video_suffix(text))
    name = texts.get("video") or texts.get("video_url") or next(named, "")
    if local := re.search(r"/data/local-files/?\?d=/?(.+)", name):
        name = "/" + unquote(local[1])
    elif upload := re.search(r"(?:^|/)upload/\d+/[0-9a-f]{8}-([^/]+)$", name):
        # An upload gets a prefix, and loses the spaces and signs of its name.
        return videos.find(name, where, _uploaded_as(unquote(upload[1]), videos))
    return videos.find(name, where)


def _uploaded_as(name: str, videos: Videos) -> Iterator[Path]:
    fits = [
        path
        for path in videos.neighbours
        if re.sub(r"[^-\w.]", "", canonical(path.name).strip().replace(" ", "_")) == canonical(name)
    ]
    if len(fits) == 1:
        yield fits[0]
