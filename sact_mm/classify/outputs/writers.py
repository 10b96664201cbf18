"""Predictions as text, CSV and WebVTT. Names from files stay text in each."""

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sact_mm.classify.answers import Prediction
from sact_mm.utils.files import value_digest
from sact_mm.utils.tables import csv_table, printable

UNKNOWN = "(unknown)"


def clock(seconds: float) -> str:
    """Write a time as ``hh:mm:ss.mmm``."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def describe_prediction(prediction: Prediction) -> str:
    """Put a video's class on a line, or its events and then their counts."""

    def answer(each: dict[str, Any]) -> str:
        return f"{each['pred_class'] or UNKNOWN}  {each['pred_score']:.2f}"

    if "events" in prediction:
        times = (f"  {clock(each['start'])} - {clock(each['end'])}  {answer(each)}" for each in prediction["events"])
        seconds = prediction["seconds"]
        counts = (f"{count} x {name} ({seconds[name]:.1f} s)" for name, count in prediction["counts"].items() if count)
        lines = [prediction["video"], *times, f"  {', '.join(counts) or 'no events'}"]
    else:
        lines = [f"{prediction['video']}  {answer(prediction)}"]
    if "note" in prediction:
        lines.append(f"  {prediction['note']}")
    return "\n".join(map(printable, lines))


def seen_from(file: str | Path, video: str) -> str:
    """Return the path by which a file finds a video. An absolute path, or a stream's name, stays as it is."""
    if os.path.isabs(video) or not os.path.exists(video):
        return video
    folder = Path(file).parent.resolve()
    return video if folder == Path.cwd() else os.path.relpath(Path(video).parent.resolve() / Path(video).name, folder)


def csv_text(path: str | Path, predictions: Sequence[Prediction]) -> str:
    """Return the table that is to lie at ``path``, with a row for each video or for each segment."""
    times = ["start", "end"] if any("segments" in prediction for prediction in predictions) else []
    columns = ["video", *times, "pred_class", "pred_score", "error"]
    rows = (
        map({**prediction, **segment, "video": seen_from(path, prediction["video"])}.get, columns)
        for prediction in predictions
        for segment in prediction.get("segments") or [{}]
    )
    return csv_table(columns, rows)


def _signed(body: str) -> str:
    return f"WEBVTT\n\nNOTE sact_mm {value_digest(body)[:16]}\n\n{body}"


def subtitles(events: Sequence[dict[str, Any]], notes: Sequence[str] = ()) -> str:
    """Return events as WebVTT, under a digest by which a later run knows that nobody has edited them."""
    blocks = [f"NOTE {printable(note).replace('-->', '-- >')}\n" for note in notes]
    for each in events:
        text = html.escape(printable(each["pred_class"]), quote=False)
        blocks.append(f"{clock(each['start'])} --> {clock(each['end'])}\n{text}\n")
    return _signed("\n".join(blocks))


def is_own_subtitles(path: Path) -> bool:
    """Whether a file is just as ``subtitles`` made it."""
    text = path.read_bytes().decode(errors="replace")
    return text == _signed(text.split("\n\n", 2)[-1])


def timeline_subtitles(path: Path, prediction: Prediction) -> str:
    """Return the subtitles that are to lie at ``path``: a timeline's events, and which video they belong to."""
    shown = [each for each in prediction["segments"] if each["pred_class"]]
    notes = [f"video: {seen_from(path, prediction['video'])}"]
    if "error" in prediction:
        notes.append(prediction["error"])
    return subtitles(sorted(shown, key=lambda each: each["start"]), notes)
