"""Choosing the windows that the model sees, and giving each tick the scores of those that cover it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sact_mm.classify.events.habits import Habits
from sact_mm.classify.events.motion import Tick, as_clip, changed

# A stretch of motion is seen whole if it is longer than a window by at most this share, and these seconds.
LEEWAY, MOST_LEEWAY = 0.5, 0.8
# From frames and their rate to class scores and familiarity, which is 1 or more for a clip like the examples.
Judge = Callable[[np.ndarray, float], tuple[np.ndarray, float]]


class Scored(NamedTuple):
    """A tick, with each class's score and then the familiarity; with None where the model did not look."""

    tick: Tick
    scores: np.ndarray | None
    moving: bool


def stretches(ticks: Iterable[Tick], habits: Habits) -> Iterator[tuple[bool, Iterator[Tick]]]:
    """Part ticks into stretches that move and stretches that rest. A cut ends either; a short rest does not."""

    def numbered() -> Iterator[tuple[tuple[int, bool], Tick]]:
        cuts, moving, began = 0, False, 0.0
        resting: list[Tick] = []
        for tick in ticks:
            # Jerky motion can pass for a row of cuts, and must not be chopped into blips.
            cut = tick.cut and not (moving and tick.start - began < habits.window / 2)
            if cut or (resting and tick.start - resting[0].start >= habits.pause):
                yield from (((cuts, False), each) for each in resting)
                cuts, moving, resting = cuts + cut, False, []
            if tick.activity > habits.level:
                yield from (((cuts, True), each) for each in [*resting, tick])
                moving, began, resting = True, began if moving else tick.start, []
            elif moving:
                resting.append(tick)
            else:
                yield (cuts, False), tick
        yield from (((cuts, False), each) for each in resting)

    for (_, moving), group in groupby(numbered(), lambda each: each[0]):
        yield moving, (tick for _, tick in group)


@dataclass
class _Sum:
    tick: Tick
    total: np.ndarray | float = 0.0
    weight: float = 0.0


class Scorer:
    """Runs the model on motion, and on rest only if an action can be still.

    Args:
        everywhere: Also look at what cannot be an event.
    """

    def __init__(self, judge: Judge, habits: Habits, everywhere: bool) -> None:
        self.judge, self.habits, self.everywhere = judge, habits, everywhere

    def __call__(self, ticks: Iterable[Tick]) -> Iterator[Scored]:
        actions, latest = self.habits.actions.values(), None
        for moving, stretch in stretches(ticks, self.habits):
            possible = [0.0] if self.everywhere else [each.shortest for each in actions if moving or each.still]
            if not moving:
                latest = None
                yield from self._hold(stretch, min(possible, default=None))
                continue
            for scored in self._slide(stretch, min(possible)):
                # Motion that is too short to look at goes on with what it follows.
                latest = latest if scored.scores is None else scored.scores
                yield scored._replace(scores=latest)

    def _look(self, ticks: list[Tick]) -> np.ndarray:
        scores, familiarity = self.judge(*as_clip(ticks))
        return np.append(scores, familiarity)

    def _hold(self, stretch: Iterator[Tick], shortest: float | None) -> Iterator[Scored]:
        """Look at the first window of a rest, and again only once the picture has drifted."""
        if shortest is None:
            yield from (Scored(tick, None, False) for tick in stretch)
            return
        held: list[Tick] = []
        scores = seen = None
        for tick in stretch:
            if seen is not None and changed(tick.sketch, seen) <= 4 * self.habits.level:
                yield Scored(tick, scores, False)
                continue
            held.append(tick)
            seen = None
            if tick.end - held[0].start >= self.habits.window:
                scores, seen = self._look(held), tick.sketch
                yield from (Scored(each, scores, False) for each in held)
                held = []
        if held and held[-1].end - held[0].start >= shortest:
            scores = self._look(held)
        yield from (Scored(each, scores, False) for each in held)

    def _slide(self, stretch: Iterator[Tick], shortest: float) -> Iterator[Scored]:
        """Look at overlapping windows. A window counts most for the ticks at its middle."""
        window, hop = self.habits.window, self.habits.hop
        whole = window + min(LEEWAY * window, MOST_LEEWAY)
        sums: list[_Sum] = []  # Back to the start of the last window.
        given = 0  # How many of them have been yielded.

        def look(start: float, end: float) -> None:
            inside = [each for each in sums if each.tick.end > start + 1e-6 and each.tick.start < end - 1e-6]
            scores = self._look([each.tick for each in inside])
            for at, each in enumerate(inside):
                weight = min(at + 1, len(inside) - at) / len(inside)
                each.total, each.weight = each.total + weight * scores, each.weight + weight

        def scored(each: _Sum) -> Scored:
            return Scored(each.tick, np.asarray(each.total) / each.weight if each.weight else None, True)

        start = None
        for tick in stretch:
            sums.append(_Sum(tick))
            start = tick.start if start is None else start
            while tick.end - start >= (window if given else whole) - 1e-6:
                look(start, start + window)
                # To be soon, do not wait for a window that would count less than this one.
                ready = sum(each.tick.start < start + (window + hop) / 2 - 1e-6 for each in sums)
                yield from map(scored, sums[given:ready])
                past = sum(each.tick.end <= start + 1e-6 for each in sums)
                sums, given = sums[past:], ready - past
                start = max(start + hop, sums[0].tick.end)
        start, end = sums[0].tick.start, sums[-1].tick.end
        unseen = [each for each in sums if not each.weight]
        if not given and end - start >= shortest:
            look(start, end)
        elif given and unseen and end - unseen[0].tick.start > hop / 3:
            look(end - window, end)
        elif given:
            last = sums[-len(unseen) - 1]
            for each in unseen:
                each.total, each.weight = last.total, last.weight
        yield from map(scored, sums[given:])
