"""Following a recording, which may come as several files or as a stream, to its answers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sact_mm.classify.answers import Answer, Prediction
from sact_mm.classify.events.timeline import Event, Timeline
from sact_mm.video import Frame, VideoError
from sact_mm.video.frame import check_size

Given = np.ndarray | tuple[float, np.ndarray] | Frame


def as_frames(items: Iterable[Given], fps: float) -> Iterator[Frame]:
    """Check and time what a program streams."""
    before = -math.inf
    for at, item in enumerate(items):
        if not isinstance(item, Frame):
            time, pixels = item if isinstance(item, tuple | list) and len(item) == 2 else (at / fps, item)
            if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
                got = f"{pixels.dtype} {pixels.shape}" if isinstance(pixels, np.ndarray) else type(pixels).__name__
                raise VideoError(f"Frame {at} must be uint8 (height, width, RGB), or a time and that; got {got}.")
            check_size(f"The stream, at frame {at},", pixels.shape[1], pixels.shape[0])
            item = Frame.of(pixels, float(time), float(time) - before if at and time > before else 1 / fps)
        if not before <= item.start < math.inf:
            raise VideoError(f"Frame {at} has the time {item.start} s, after one at {before} s.")
        before = item.start
        yield item


def _shifted(events: Iterable[Event], offset: float) -> list[Event]:
    return [{**each, **{key: round(each[key] - offset, 3) for key in ("start", "end")}} for each in events]


def summary(actions: Sequence[str], events: Sequence[Event], end: float, first: float = 0.0) -> Prediction:
    """Describe a file that ends at ``end``, from the events of its recording on its own clock, in order.

    An event is listed and counted in the file where it starts. ``segments`` has its part in each file, and idle time.
    """
    segments, time = list[Event](), 0.0
    for event in [*(each for each in events if each["end"] > first and each["start"] < end), None]:
        if (until := end if event is None else event["start"]) > time:
            segments.append({"start": time, "end": until, "pred_class": None, "pred_score": 0.0})
        if event is not None:
            segments.append({**event, "start": max(event["start"], 0.0), "end": min(event["end"], end)})
            time = max(time, segments[-1]["end"])
    own = [each for each in events if first <= each["start"] < end]
    counts, seconds = dict.fromkeys(actions, 0), dict.fromkeys(actions, 0.0)
    for event in own:
        counts[event["pred_class"]] += 1
        seconds[event["pred_class"]] = round(seconds[event["pred_class"]] + event["end"] - event["start"], 3)
    return {
        "segments": sorted(segments, key=lambda each: each["end"]),
        "events": own,
        "counts": counts,
        "seconds": seconds,
    }


def follow(
    parts: Iterator[tuple[str, Iterable[np.ndarray]]], timeline: Timeline, tell: Callable[[Event], bool] | None = None
) -> Iterator[Answer]:
    """Search one recording, and yield an answer for each of its parts, which are names with their blocks of steps.

    It ends with the first part that cannot be read. If it is interrupted, the answers so far are still yielded.

    Args:
        tell: Gets each event as it is found, and returns whether the answer is to hold it.
    """
    begun: list[dict[str, Any]] = []
    stopped: BaseException | None = None

    def blocks() -> Iterator[np.ndarray]:
        nonlocal stopped
        for name, steps in parts:
            begun.append(part := {"name": name, "start": begun[-1]["end"] if begun else 0.0})
            try:
                for block in steps:
                    offset = part.setdefault("offset", part["start"] and part["start"] - block["start"][0])
                    block = block.copy()
                    block["start"], block["end"] = block["start"] + offset, block["end"] + offset
                    part["end"] = float(block["end"][-1])
                    yield block
                if "end" not in part:
                    raise VideoError(f"{name} holds no frames.")
            except VideoError as error:
                stopped = error
                return

    events: list[Event] = []
    try:
        events.extend(filter(tell, timeline.search(blocks())))
    except KeyboardInterrupt as error:
        stopped = error
    events = sorted([*events, *filter(tell, timeline.finish())], key=lambda each: each["start"])
    for part in begun:
        offset, end = float(part.get("offset", 0)), min(part.get("end", 0), timeline.end)
        first, length = round(part["start"] - offset, 3), round(end - offset, 3) if end > part["start"] else 0.0
        prediction = {
            "video": part["name"],
            **summary(timeline.scorer.actions, _shifted(events, offset), length, first),
        }
        if timeline.swept:
            swept = {at: _shifted(found, offset) for at, found in timeline.swept.items()}
            prediction["swept"] = {
                at: [e for e in found if first <= e["start"] < length] for at, found in swept.items()
            }
        if stopped is not None and (part is begun[-1] or end < part["end"]):
            cause = str(stopped) if isinstance(stopped, VideoError) else "The run was interrupted."
            if length:
                prediction.update(
                    partial=True, error=f"{cause} The timeline of {part['name']} stops at {length:.1f} s."
                )
            elif isinstance(stopped, VideoError):
                prediction["error"] = cause
            else:
                break
        if length and (notes := timeline.notes()):
            prediction["note"] = " ".join(notes)
        yield Answer(prediction, trace=timeline.trace(part["start"], end, offset) if length else None)
    if isinstance(stopped, KeyboardInterrupt):
        raise stopped
