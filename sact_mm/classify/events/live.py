"""Following a pipe, a camera or an address."""

import time
from collections import deque
from collections.abc import Callable, Iterator

from sact_mm.classify.answers import PICTURE_SIDE, Answer, event_strips
from sact_mm.classify.events.finder import follow
from sact_mm.classify.events.timeline import Event, Timeline
from sact_mm.video import Frame
from sact_mm.video.live import LiveSource

SECONDS_BETWEEN_WARNINGS = 30
# For the pictures of an event, a small frame is kept at this interval in seconds, for five minutes.
THUMBNAIL_INTERVAL, THUMBNAILS = 0.25, 1200


def follow_live(
    source: LiveSource, timeline: Timeline, tell: Callable[[Event], None], warn: Callable[[str], None], keep: bool
) -> Iterator[Answer]:
    """Tell each event as it is found, and yield one result once the source ends, breaks or is interrupted.

    Args:
        warn: Hears when frames are dropped.
        keep: Whether the result holds the events and their pictures. If not, nothing grows with time.
    """
    warned, pictures, thumbnails = 0, {}, deque[Frame](maxlen=THUMBNAILS)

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
                if keep and (not thumbnails or frame.start - thumbnails[-1].start >= THUMBNAIL_INTERVAL):
                    thumbnails.append(Frame.of(frame.pixels(PICTURE_SIDE), frame.start, THUMBNAIL_INTERVAL))
                yield frame

    def told(event: Event) -> bool:
        tell(event)
        if keep:
            (pictures[event["start"], event["pred_class"]],) = event_strips(thumbnails, [event])
        return keep

    for answer in follow(iter([(source.name, timeline.scorer.compute(frames(), live=True))]), timeline, told):
        report_drops()
        answer.prediction["dropped_frames"] = source.dropped
        if answer.trace:
            answer.trace.pictures.extend(
                pictures[each["start"], each["pred_class"]] for each in answer.prediction["events"]
            )
        yield answer
