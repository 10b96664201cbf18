"""Following a pipe, a camera or an address."""

import time
from collections.abc import Callable, Iterator

from sact_mm.classify.answers import Answer
from sact_mm.classify.events.finder import follow
from sact_mm.classify.events.joining import Event
from sact_mm.classify.events.timeline import Timeline
from sact_mm.video import Frame
from sact_mm.video.live import LiveSource

SECONDS_BETWEEN_WARNINGS = 30


def follow_live(
    source: LiveSource, timeline: Timeline, tell: Callable[[Event], None], warn: Callable[[str], None], keep: bool
) -> Iterator[Answer]:
    """Tell each event as it is found, and yield one result once the source ends, breaks or is interrupted.

    Args:
        warn: Hears when frames are dropped.
        keep: Whether the result holds the events and their pictures. If not, nothing grows with time.
    """
    warned = 0

    def report_drops() -> None:
        nonlocal warned
        if source.dropped > warned:
            warned = source.dropped
            warn(f"The model is behind {source.name}: {warned} of {source.received} frames were dropped.")

    def frames() -> Iterator[Frame]:
        due = 0.0
        with source:
            for frame in source:
                if source.dropped > warned and time.monotonic() >= due:
                    due = time.monotonic() + SECONDS_BETWEEN_WARNINGS
                    report_drops()
                yield frame

    def told(event: Event) -> bool:
        tell(event)
        return keep

    for answer in follow(source.name, timeline, frames(), keep, told):
        report_drops()
        answer.prediction["dropped_frames"] = source.dropped
        yield answer
