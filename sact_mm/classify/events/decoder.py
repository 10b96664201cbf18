"""From scores for each step to events: semi-Markov Viterbi decoding, with a bounded delay and bounded memory.

A recording is cut into events and idle time. A cut scores the log-probabilities of its steps, and for each event the
probability of its length, that of its class following the one before, and how well its steps progress.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

# Each event costs this much, which removes blips. Anything from 0 to 2 did about as well.
EVENT_COST = 1.0
# Lengths are followed exactly up to this many deviations above the usual one, or this many steps. Beyond that an
# event can only be one that goes on.
DEVIATIONS, LONGEST = 3.5, 2400


class Timing(NamedTuple):
    """What is known of the lengths and the order of some actions, which exclude each other.

    Attributes:
        usual: Each action's usual length in steps, and ``spread`` the deviation of its logarithm.
        goes_on: The share of its events that last for any time, as waving can.
        order: The log-probability that an action (column) follows another (row). Idle time is last in both.
    """

    usual: list[float]
    spread: list[float]
    goes_on: list[float]
    order: list[list[float]]

    def length_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-probabilities ``(length, action)`` of lasting just 1, 2, ... steps, and at least as long."""
        usual, spread, goes_on = np.array(self.usual), np.array(self.spread), np.array(self.goes_on)
        lengths = np.arange(1, min(math.ceil((usual * np.exp(DEVIATIONS * spread)).max()), LONGEST) + 2)[:, None]
        typical = np.exp(-0.5 * (np.log(lengths / usual) / spread) ** 2) / (lengths * spread * math.sqrt(math.tau))
        # An event that goes on ends at a steady rate once it has passed the usual length.
        longer = goes_on * np.exp(-np.maximum(lengths / usual - 1, 0))
        exactly = (1 - goes_on) * typical + longer * (lengths >= usual) / usual
        at_least = (1 - goes_on) * np.maximum(typical[::-1].cumsum(0)[::-1], 1 - typical.cumsum(0)) + longer
        return np.log(exactly + 1e-30), np.log(at_least + 1e-30)


class Segment(NamedTuple):
    """An event in seconds, with the mean probability of its action.

    Attributes:
        stop: The number of the step after its last.
        previous: The event before it in the same cut, unless that has been reported.
        due: The ``stop`` of the earliest event in that chain.
    """

    action: int
    start: float
    end: float
    score: float
    stop: int
    previous: "Segment | None"
    due: int


class Decoder:
    """Takes the steps of one recording in turn, and returns each event once it is final.

    Args:
        lag: An event is final this many steps after its end. Cuts that disagree with the best one by then are dropped.
        bias: Added to each action's log-probability.
    """

    def __init__(self, timing: Timing, lag: int, bias: np.ndarray) -> None:
        self.lag, self.bias, self.now = lag, bias, 0
        self.exactly, self.at_least = timing.length_scores()
        self.usual, self.actions = np.array(timing.usual), np.arange(len(timing.usual))
        self.order = np.array(timing.order)
        self.order[:, :-1] -= EVENT_COST
        self.order[-1, -1] = 0
        # The state has a row for each length that the event under way may have, and a column for each action. One
        # more row holds the events that have outlasted them all.
        shape = len(self.exactly) + 1, len(self.actions)
        self.total, self.probability, self.progress, self.start, self.steps, self.due = np.zeros((6, *shape))
        self.previous = np.full(shape, None)
        self.recent: deque[tuple[float, float, np.ndarray, np.ndarray]] = deque(maxlen=2 * lag)
        # An event gains the progress of its early steps, and loses that of its late ones. These are its halves, but no
        # longer than a usual event. One that is under way is taken to last at least as long as that.
        lengths, most = np.arange(1, shape[0])[:, None], np.ceil(self.usual).astype(int)
        middles = (lengths + 1) // 2, np.minimum(lengths, (np.maximum(lengths, most) + 1) // 2)
        self.ended, self.under_way = (
            (lengths - np.minimum(each, most), np.minimum(lengths - each, most)) for each in middles
        )
        self._restart(np.append(np.full(shape[1], -EVENT_COST), 0.0), [])

    def _restart(self, entering: np.ndarray, untold: list[Segment]) -> None:
        # Ctrl-C can come while the latest steps are decoded again, and ``finish`` must then have the events before.
        self.total[:], self.untold = -np.inf, untold
        self.idle: tuple[float, Segment | None] = 0.0, None
        # The score of the best cut that the next step can go on from, as each action or as idle, and its last event.
        self.entering = entering
        self.after: list[Segment | None] = [None] * len(entering)

    def add(self, start: float, end: float, probabilities: np.ndarray, progress: np.ndarray) -> list[Segment]:
        """Take one step. Its ``progress`` is above 0 in the first half of an action, and below 0 in the second."""
        self.recent.append((start, end, probabilities, progress))
        self._advance(*self.recent[-1])
        if self.now % max(self.lag // 4, 1):  # With a long lag, there is no hurry to look.
            return []
        deadline, best = self.now - self.lag, self._best(finished=False)
        if best is None or best.due > deadline:
            self.total[self.due <= deadline] = -np.inf
            self.entering[[each is not None and each.due <= deadline for each in self.after]] = -np.inf
            return []
        # Report what is nearly due as well, and decode the steps since then again, as following the last of that.
        final = [each for each in _chain(best) if each.stop <= self.now - self.lag // 2]
        again, self.now = list(self.recent)[final[-1].stop - self.now :], final[-1].stop
        self._restart(self.order[final[-1].action].copy(), final)
        for step in again:
            self._advance(*step)
        self.untold = []
        return final

    def finish(self) -> list[Segment]:
        """Return the remaining events, the last of which the recording's end may have cut short."""
        return [*self.untold, *_chain(self._best(finished=True))] if self.now else []

    def _advance(self, start: float, end: float, probabilities: np.ndarray, progress: np.ndarray) -> None:
        # An event that outlasts the rows takes the last row, unless the one that is there has the better cut.
        outlasting = self.total[-2] + self.exactly[-1] + self.progress[-2] - self._latest(self.ended[0][-1])
        takes_over = outlasting > self.total[-1]
        before = np.empty(len(self.actions), object)
        for action in self.actions:
            before[action] = self.after[action]
        dues = [math.inf if each is None else each.due for each in self.after[:-1]]
        states = self.total, self.probability, self.progress, self.start, self.steps, self.due, self.previous
        for state, first in zip(states, (self.entering[:-1], 0, 0, start, 0, dues, before), strict=True):
            np.copyto(state[-1], outlasting if state is self.total else state[-2], where=takes_over)
            state[1:-1], state[0] = state[:-2], first
        self.total += np.log(probabilities + 1e-9) + self.bias
        self.total[-1] -= 1 / self.usual
        self.probability += probabilities
        self.progress += progress
        self.steps += 1
        self.now, self.end = self.now + 1, end
        self.idle = self.entering[-1] + math.log(max(1 - probabilities.sum(), 1e-9)), self.after[-1]

        scores = self._scores(self.exactly, *self.ended)
        rows = scores.argmax(0)
        following = np.append(scores[rows, self.actions], self.idle[0])[:, None] + self.order
        self.entering, sources = following.max(0), following.argmax(0).tolist()
        ended = {at: self._segment(rows[at], at) if at < len(rows) else self.idle[1] for at in set(sources)}
        self.after = [ended[at] for at in sources]

    def _latest(self, steps: np.ndarray) -> np.ndarray:
        """Return each action's progress over so many of the latest steps."""
        return np.where(steps > 0, self.progress[steps - 1, self.actions], 0)

    def _scores(self, lengths: np.ndarray, after_early: np.ndarray, late: np.ndarray) -> np.ndarray:
        scores, lost = self.total.copy(), self._latest(late)
        scores[:-1] += lengths + self.progress[:-1] - self._latest(after_early) - lost
        scores[-1] -= lost[-1]
        if self.now <= len(lengths):  # An event at the recording's start may have begun before it.
            row = self.now - 1
            scores[row] += np.maximum(self.at_least[row] - np.log(self.usual) - 1 - lengths[row], 0)
        return scores

    def _segment(self, row: int, action: int) -> Segment:
        at = row, action
        score, due = float(self.probability[at] / max(self.steps[at], 1)), int(min(self.due[at], self.now))
        return Segment(action, float(self.start[at]), self.end, score, self.now, self.previous[at], due)

    def _best(self, finished: bool) -> Segment | None:
        """Return the last event of the best cut so far. One that is under way counts only if ``finished``."""
        # Ending at just this step is one of about ``usual`` ways in which an event under way can go on.
        lengths = np.maximum(self.exactly, self.at_least - np.log(self.usual) - 1) if finished else self.at_least
        scores = self._scores(lengths, *(self.ended if finished else self.under_way))
        row, action = np.unravel_index(scores.argmax(), scores.shape)
        if self.idle[0] >= scores[row, action]:
            return self.idle[1]
        return self._segment(int(row), int(action)) if finished else self.previous[row, action]


def _chain(last: Segment | None) -> list[Segment]:
    events = []
    while last is not None:
        events.append(last)
        last = last.previous
    return events[::-1]
