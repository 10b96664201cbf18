"""What the examples show of each action's timing: its length, how much it moves, and whether it is done once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median
from typing import Any, NamedTuple, Protocol

from sact_mm.classify.events.motion import LEAST_ACTIVITY, Tick, distance
from sact_mm.errors import UserError

BACKGROUND = "(background)"
# Shorter windows hold too few frames, and would keep a CPU from real time.
SHORTEST_WINDOW = 0.8
# The picture has come back once it is within this share of its greatest distance from the start.
RETURN = 0.6


class Returns:
    """Finds the moments at which a picture has come back to how it began, and leaves again.

    Args:
        shortest: The least seconds between such moments.
    """

    def __init__(self, first: Tick, shortest: float = 0.0) -> None:
        self.shortest = shortest
        self._near = 0.0  # The last moment of the rest between two rounds.
        self._begin(first)

    def _begin(self, first: Tick) -> None:
        self.first, self.peak = first, 0.0
        self.closest: tuple[float, Tick] | None = None

    def add(self, tick: Tick) -> float | None:
        """Return the time at which a new round began, once that is clear."""
        away = distance(tick.sketch, self.first.sketch)
        if self.closest is None:
            self.peak = max(self.peak, away)
            if away < RETURN * self.peak and tick.start - self.first.start >= self.shortest:
                self.closest = away, tick
        elif away <= self.closest[0]:
            self.closest = away, tick
        elif away > (self.closest[0] + self.peak) / 2:
            self._begin(self.closest[1])
            return (self.first.start + self._near) / 2
        if self.closest is not None and away <= 0.75 * self.closest[0] + 0.25 * self.peak:
            self._near = tick.start
        return None


class Motion:
    """Sums up an example's ticks as they come."""

    def __init__(self) -> None:
        self._ticks: list[tuple[float, float]] = []
        self._returns: Returns | None = None
        self._rounds = 1

    def add(self, tick: Tick) -> None:
        self._ticks.append((tick.end - tick.start, tick.activity))
        if self._returns is not None:
            self._rounds += self._returns.add(tick) is not None
        elif len(self._ticks) > 1 and tick.activity > LEAST_ACTIVITY:  # The first may be from before a cut.
            self._returns = Returns(tick)

    def summary(self) -> dict[str, Any]:
        """Return what is stored with the example.

        Returns:
            ``seconds`` and ``active``, its length with and without still ends; ``pause``, its longest rest between
            those; ``activity``, the share of the picture that moves at a busy moment; ``once``, whether it is one
            round and not several; and ``returns``, whether that round ends as it began.
        """
        activity = sorted(each for _, each in self._ticks)[9 * len(self._ticks) // 10]
        runs = groupby(self._ticks, lambda tick: tick[1] > max(LEAST_ACTIVITY, activity / 10))
        spans = [(moving, sum(seconds for seconds, _ in ticks)) for moving, ticks in runs]
        inner = [span for at, span in enumerate(spans) if span[0] or 0 < at < len(spans) - 1]
        total = sum(seconds for _, seconds in spans)
        return {
            "seconds": round(total, 3),
            "active": round(sum(seconds for _, seconds in inner) if activity > LEAST_ACTIVITY else total, 3),
            "pause": round(max((seconds for moving, seconds in inner if not moving), default=0.0), 3),
            "activity": round(activity, 6),
            "once": self._rounds == 1,
            "returns": self._rounds == 1 and self._returns is not None and self._returns.closest is not None,
        }


def still_classes(motions: dict[str, list[dict[str, Any]]]) -> set[str]:
    """Name the classes whose examples hardly move, in themselves or beside the others'."""
    activity = {name: median(each["activity"] for each in found) for name, found in motions.items() if found}
    bar = max(2 * LEAST_ACTIVITY, min(max(activity.values(), default=0.0) / 20, 10 * LEAST_ACTIVITY))
    return {name for name, value in activity.items() if value < bar}


class Timed(Protocol):
    """What is needed of an example."""

    label: str
    seconds: float
    motion: dict[str, Any] | None


class Habit(NamedTuple):
    """How an action goes.

    Attributes:
        shortest: Fewer seconds than this are a blip.
        still: Whether it can show without motion: its examples hardly move, or rest for long.
        round: The least seconds of one repeat; infinite for an action that goes on, such as waving.
        returns: Whether a repeat ends as it began. If not, only a cut or a rest parts repeats.
    """

    shortest: float
    still: bool
    round: float
    returns: bool


@dataclass
class Habits:
    """The settings of a search for events, all from the examples.

    Attributes:
        window: The seconds that the model sees at once.
        level: The share of the picture that counts as motion.
        pause: A rest this long ends an action.
        actions: By class, without those that mean background.
    """

    window: float
    level: float
    pause: float
    actions: dict[str, Habit]

    @property
    def hop(self) -> float:
        """The seconds from one window to the next."""
        return max(self.window / 2, min(self.window, SHORTEST_WINDOW))

    @classmethod
    def of(cls, examples: Sequence[Timed], background: Sequence[str], window: float | None = None) -> "Habits":
        shown = [each for each in examples if each.label not in background]
        if not shown:
            raise UserError("Every class is background, so there is no event to find.")
        if window is None:
            window = max(SHORTEST_WINDOW, median(each.seconds for each in shown))
        elif not 0.01 <= window < math.inf:
            raise UserError(f"The window must be 0.01 seconds or more; got {window}.")
        lengths: dict[str, list[float]] = {}
        motions: dict[str, list[dict[str, Any]]] = {}
        for each in shown:
            lengths.setdefault(each.label, []).append(each.motion["active"] if each.motion else each.seconds)
            motions.setdefault(each.label, []).extend([each.motion] if each.motion else [])
        rests = {name: median(each["pause"] for each in found) for name, found in motions.items() if found}
        still = still_classes(motions) | {name for name, rest in rests.items() if rest > max(1.0, window / 2)}
        still |= set(motions) - set(rests)  # Where nothing is known of an action's motion, it may have none.
        moving = [found for name, found in motions.items() if found and name not in still]

        def habit(name: str) -> Habit:
            usual, found = median(lengths[name]), motions[name]
            once, returns = (2 * sum(each[key] for each in found) > len(found) for key in ("once", "returns"))
            shortest = min(0.4 * usual, 0.8 * min(lengths[name]), window / 2, window / 4 + 0.8)
            return Habit(shortest, name in still, 0.6 * usual if once and name not in still else math.inf, returns)

        # Motion is a tenth of the calmest action's, or more where the scene is never quite at rest.
        calmest = min((median(each["activity"] for each in found) for found in moving), default=0.0)
        idle = [each.motion["activity"] for each in examples if each.label == BACKGROUND and each.motion]
        level = max(LEAST_ACTIVITY, min(calmest, 0.02) / 10, min(2 * min(idle, default=0.0), calmest / 3))
        rest = max((rests[name] for name in rests if name not in still), default=0.0)
        pause = min(max(0.6, 1.5 * rest), max(0.3, window / 2))
        return cls(window, level, pause, {name: habit(name) for name in lengths})
