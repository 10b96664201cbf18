"""From scored ticks to events."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sact_mm.classify.events.habits import Habit, Habits, Returns
from sact_mm.classify.events.motion import Tick
from sact_mm.classify.events.scoring import Scored
from sact_mm.video.scaling import resize_short_side

# A window is seldom as well trimmed as an example, so it may be this much less familiar.
LEAST_FAMILIARITY = 0.7
# An action goes on until another scores this many times as much.
PERSISTENCE = 1.5
PICTURES, PICTURE_SIDE = 4, 96
Event = dict[str, Any]


class Found(NamedTuple):
    """An event, and a few small frames of it."""

    event: Event
    frames: list[np.ndarray]


class _Run:
    """Ticks of one action. It keeps a bounded sample of them, however long it lasts."""

    def __init__(self, name: str, first: Tick, habit: Habit) -> None:
        self.name, self.habit, self.start, self.end = name, habit, first.start, first.start
        self.total, self.count = 0.0, 0
        self.pictures: list[tuple[float, np.ndarray]] = []
        self._every, self._least, self._returns = 1, habit.shortest, Returns(first, habit.round)
        self._again: float | None = None  # When a repeat seems to have begun.

    @property
    def plausible(self) -> bool:
        return self.end - self.start >= self._least

    def add(self, tick: Tick, score: float) -> Iterator[Found]:
        """Yield the repeat that this tick shows to be over."""
        if not self.count % self._every:
            self.pictures.append((tick.start, resize_short_side(tick.pixels, PICTURE_SIDE)))
            if len(self.pictures) > 4 * PICTURES:
                self.pictures, self._every = self.pictures[::2], 2 * self._every
        self.end, self.total, self.count = tick.end, self.total + score, self.count + 1
        if tick.cut:
            self._returns = Returns(tick, self.habit.round)
            if self._again is None and tick.start - self.start >= self.habit.round:
                self._again = tick.start
        elif self.habit.returns and (again := self._returns.add(tick)) is not None:
            self._again = None
            yield self.take(again)
        if self._again is not None and self.end - self._again >= self.habit.round:
            yield self.take(self._again)
            self._again = None

    def take(self, end: float) -> Found:
        """Give up the part before ``end`` as an event. What follows counts only if it becomes a whole repeat."""
        event = {"start": round(self.start, 3), "end": round(end, 3), "pred_class": self.name}
        frames = [frame for time, frame in self.pictures if time < end]
        self.start, self.pictures = end, self.pictures[len(frames) :]
        score = self.total / self.count
        self.total, self.count, self._every, self._least = score, 1, 1, self.habit.round
        spread = [frames[(2 * at + 1) * len(frames) // (2 * PICTURES)] for at in range(PICTURES)] if frames else []
        return Found({**event, "pred_score": score}, spread)


class Joiner:
    """Labels ticks and joins them. It drops blips, bridges short gaps, and parts repeats.

    Args:
        min_score: The least score of an action; with None the familiarity decides, and 0 labels every moment.
    """

    def __init__(self, classes: Sequence[str], habits: Habits, min_score: float | None) -> None:
        self.classes, self.habits, self.min_score = list(classes), habits, min_score
        self.forced = min_score == 0
        self._is_action = np.array([name in habits.actions for name in classes])
        self._event: _Run | None = None  # Long enough to be reported.
        self._next: _Run | None = None  # Not yet.

    def _label(self, scored: Scored) -> tuple[str | None, float]:
        if scored.scores is None:
            return None, 0.0
        scores, familiarity = scored.scores[:-1], scored.scores[-1]
        ranked = np.where(self._is_action, scores, -1.0 if self.forced else scores)
        if self._event is not None and self._event.end == scored.tick.start and not scored.tick.cut:
            ranked[self.classes.index(self._event.name)] *= PERSISTENCE
        best = int(ranked.argmax())
        name, score = self.classes[best], float(scores[best])
        known = familiarity >= LEAST_FAMILIARITY if self.min_score is None else score >= self.min_score
        possible = name in self.habits.actions and (scored.moving or self.forced or self.habits.actions[name].still)
        return (name, score) if known and possible else (None, 0.0)

    def add(self, scored: Scored) -> Iterator[Found]:
        """Yield the events that this tick shows to be over."""
        tick, (name, score) = scored.tick, self._label(scored)
        if name is None:
            self._next = None
            if self._event is not None and tick.end - self._event.end >= self.habits.pause - 1e-6:
                yield from self.finish()
        elif self._event is not None and name == self._event.name:
            self._next = None
            yield from self._event.add(tick, score)
        else:
            if self._next is None or self._next.name != name:
                self._next = _Run(name, tick, self.habits.actions[name])
            run = self._next
            yield from run.add(tick, score)
            if self.forced or run.plausible:
                yield from self.finish()
                self._event = run

    def finish(self) -> Iterator[Found]:
        """Yield the event that is under way."""
        run, self._event, self._next = self._event, None, None
        if run is not None and (self.forced or run.plausible):
            yield run.take(run.end)
