"""The search for events in one video or stream, and its result so far."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sact_mm.classify.events.habits import Habits
from sact_mm.classify.events.joining import Event, Found, Joiner
from sact_mm.classify.events.motion import STEP, watch
from sact_mm.classify.events.scoring import Judge, Scored, Scorer
from sact_mm.video import Frame, VideoError

# A window holds no more ticks than this, so that a long one takes no more memory.
MOST_TICKS = 128
MOST_POINTS = 2000


class Curves:
    """Each class's score over time, in a bounded number of points: neighbours merge, and keep their highest."""

    def __init__(self, count: int) -> None:
        self.step, self.origin, self._count = 0.125, 0.0, count
        self.points: list[np.ndarray] = []

    def add(self, scored: Scored) -> None:
        self.origin = self.origin if self.points else scored.tick.start
        while scored.tick.end - self.origin > MOST_POINTS * self.step:
            self.points = [np.max(self.points[at : at + 2], axis=0) for at in range(0, len(self.points), 2)]
            self.step *= 2
        first, last = (int((time - self.origin) / self.step) for time in (scored.tick.start, scored.tick.end))
        self.points += [np.zeros(self._count) for _ in range(last + 1 - len(self.points))]
        if scored.scores is not None:
            for point in self.points[first : max(last, first + 1)]:
                np.maximum(point, scored.scores[:-1], out=point)


class Timeline:
    """Finds events as frames come. Its memory does not grow with them.

    Attributes:
        end: The time up to which the video has been labelled.
        curves: The scores up to then.
    """

    def __init__(self, judge: Judge, classes: Sequence[str], habits: Habits, min_score: float | None) -> None:
        self.classes, self.habits = list(classes), habits
        self.end, self.curves = 0.0, Curves(len(classes))
        self._joiner = Joiner(classes, habits, min_score)
        self._scorer = Scorer(judge, habits, self._joiner.forced)

    def search(self, frames: Iterable[Frame]) -> Iterator[Found]:
        """Yield each event soon after it ends. If the frames break off, those found come before the error."""
        failure = None

        def until_broken() -> Iterator[Frame]:
            nonlocal failure
            try:
                yield from frames
            except VideoError as error:
                failure = error

        for scored in self._scorer(watch(until_broken(), max(STEP, self.habits.window / MOST_TICKS))):
            self.curves.add(scored)
            self.end = scored.tick.end
            yield from self._joiner.add(scored)
        yield from self.finish()
        if failure is not None:
            raise failure

    def finish(self) -> Iterator[Found]:
        """Yield the event that is under way, as after an interruption."""
        return self._joiner.finish()

    def summary(self, events: Sequence[Event]) -> dict[str, Any]:
        """Return the ``segments``, which are the events and the idle time between, and each class's totals."""
        segments: list[Event] = []
        time = 0.0
        for event in [*events, None]:
            until = round(self.end, 3) if event is None else event["start"]
            if until > time:
                segments.append({"start": time, "end": until, "pred_class": None, "pred_score": 0.0})
            if event is not None:
                segments.append(event)
                time = event["end"]
        counts, seconds = dict.fromkeys(self.habits.actions, 0), dict.fromkeys(self.habits.actions, 0.0)
        for event in events:
            counts[event["pred_class"]] += 1
            seconds[event["pred_class"]] = round(seconds[event["pred_class"]] + event["end"] - event["start"], 3)
        return {"segments": segments, "events": list(events), "counts": counts, "seconds": seconds}
