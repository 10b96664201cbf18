"""What the report shows of one timeline: a row for each class, and a card for each event, found or missed."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from sact_mm.classify.answers import Prediction, Trace, event_strips
from sact_mm.classify.outputs.writers import seen_from
from sact_mm.video import VideoError, iter_frames

# A class that was never found gets a row only if it came near.
NOTABLE_SCORE = 0.2
# The round numbers of seconds between the labels of the axis, and the most labels that fit on a wide page.
AXIS_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)
MOST_LABELS = 10
# A mistake's card names this many of the events at its time, since more would push its frames out of sight.
MOST_BESIDE = 2
Event = dict[str, Any]


def short_clock(seconds: float) -> str:
    """Write a time as a player does, with tenths where it has them."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}".removesuffix(".0")


def _outline(trace: Trace, scores: np.ndarray) -> str:
    """Return an SVG path around a class's scores, in seconds and percent."""
    heights = np.append(np.round(100 * scores).astype(int), 0)
    changes = np.flatnonzero(np.diff(heights, prepend=0))
    return "M0 100" + "".join(f"H{trace.origin + at * trace.step:.3f}V{100 - heights[at]}" for at in changes) + "Z"


def _highest_score(trace: Trace, true: Event) -> float:
    first, last = (max(int((true[key] - trace.origin) // trace.step), 0) for key in ("start", "end"))
    return float(trace.scores[true["label"]][first : last + 1].max(initial=0))


def _add_beside(mistakes: Sequence[Event], others: Sequence[Event]) -> None:
    """Give each mistake, as ``beside``, those of the others that share the most time with it."""
    starts, ends = (np.array([each[key] for each in others]) for key in ("start", "end"))
    for mistake in mistakes:
        shared = np.minimum(ends, mistake["end"]) - np.maximum(starts, mistake["start"])
        is_moment = (starts == ends) | (mistake["start"] == mistake["end"])
        touching = np.flatnonzero((shared > 0) | (is_moment & (shared == 0)))
        longest = touching[np.argsort(-shared[touching], kind="stable")[:MOST_BESIDE]]
        mistake["beside"] = [others[at] for at in sorted(longest)]


def _cards(prediction: Prediction, trace: Trace, read_frames: bool) -> list[Event]:
    """List the events and the missed ones in order. A card's ``verdict`` is right, false, missed or empty."""
    events = [{**each, "label": each["pred_class"]} for each in prediction["events"]]
    truth, verdicts = prediction.get("truth", []), {True: "right", False: "false", None: ""}
    found = [{**each, "score": each["pred_score"], "verdict": verdicts[each.get("right")]} for each in events]
    missed = [
        {**each, "score": _highest_score(trace, each), "verdict": "missed"} for each in truth if not each["found"]
    ]
    _add_beside([each for each in found if each["verdict"] == "false"], truth)
    _add_beside(missed, events)
    pictures: list[str | None] = []
    if missed and read_frames:
        with suppress(VideoError):  # It may have gone since it was searched.
            pictures = event_strips(iter_frames(prediction["video"]), missed)
    for card, picture in [*zip(found, trace.pictures, strict=False), *zip(missed, pictures, strict=False)]:
        card["picture"] = picture
    return sorted(found + missed, key=lambda each: each["start"])


def timeline_view(prediction: Prediction, trace: Trace, page: str | Path, read_frames: bool) -> dict[str, Any]:
    """Lay out a timeline for the page at ``page``. With ``read_frames``, its file is read for missed events' frames."""
    end, video = prediction["segments"][-1]["end"], prediction["video"]
    is_file = os.path.isfile(video)
    cards = _cards(prediction, trace, read_frames and is_file)
    # In joined files, a segment can be the rest of an event that an earlier file lists.
    listed = {(each["pred_class"], max(each["start"], 0)) for each in prediction["events"]}
    segments = [each for each in prediction["segments"] if each["pred_class"]]
    continued = [each for each in segments if (each["pred_class"], each["start"]) not in listed]
    rows = []
    for name, scores in trace.scores.items():
        verdicts = Counter(each["verdict"] for each in cards if each["label"] == name)
        own = [each for each in segments if each["pred_class"] == name]
        if verdicts or own or scores.max(initial=0) >= NOTABLE_SCORE:
            rows.append({"name": name, "outline": _outline(trace, scores), "segments": own, "verdicts": verdicts})
    step = next((each for each in AXIS_STEPS if end / each <= MOST_LABELS), end / MOST_LABELS)
    # A relative address still plays after the page and the video have moved together.
    path = seen_from(page, os.path.relpath(video)) if is_file else None
    return {
        "end": end,
        "axis": np.arange(0, 0.97 * end, step).tolist(),
        "rows": rows,
        "cards": cards,
        "continued": continued,
        "address": path and quote(os.fsencode(Path(path).as_posix())),
    }
