"""The search for events in one recording, and its result so far."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from sact_mm.classify.answers import Trace
from sact_mm.classify.events.decoder import Decoder, Segment
from sact_mm.classify.events.footage import Footage
from sact_mm.classify.events.step_model import Scores, Track
from sact_mm.video import Frame, Source

# The seconds after its end at which an event is final. The step model looks a second ahead, so a live event is told
# within 3 s. A file can wait through several more events, whose order may still correct this one.
LIVE_LAG, FILE_LAG = 1.25, 30.0
# A curve of scores has at most this many points, which is more than a page is wide.
MOST_POINTS = 2000
# The thresholds whose events ``--truth`` compares.
SWEEP = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
Event = dict[str, Any]


class Scorer(Protocol):
    """Reads a video as blocks of steps that last ``seconds``, and scores them. ``footage`` is the examples'."""

    actions: list[str]
    tracks: list[Track]
    seconds: float
    footage: list[dict[str, Any]]

    def read(self, source: Source, fps: float | None) -> Iterator[np.ndarray]: ...

    def compute(self, frames: Iterable[Frame], *, live: bool = False) -> Iterator[np.ndarray]: ...

    def score(self, blocks: Iterable[np.ndarray]) -> Iterator[Scores]: ...


class Decoders:
    """A decoder for each track. An event of an action that has a threshold must score at least that."""

    def __init__(self, actions: Sequence[str], tracks: Sequence[Track], lag: int, least: Mapping[str, float]) -> None:
        self.actions, self.least = actions, np.array([least.get(name, np.nan) for name in actions])
        self.found = 0
        # An action wins a step at a half, so a lower threshold must also favour it. At 0 it always beats idle time.
        lowered = np.clip(np.fmin(self.least, 0.5), 1e-20, 1)
        bias = np.log((1 - lowered) / lowered)
        self.decoders = [(track.actions, Decoder(track.timing, lag, bias[track.actions])) for track in tracks]

    def add(self, scores: Scores) -> Iterator[Event]:
        for own, decoder in self.decoders:
            for step in zip(
                scores.start, scores.end, scores.probabilities[:, own], scores.progress[:, own], strict=True
            ):
                yield from self._events(own, decoder.add(*step))

    def finish(self) -> list[Event]:
        return [event for own, decoder in self.decoders for event in self._events(own, decoder.finish())]

    def _events(self, own: list[int], segments: list[Segment]) -> Iterator[Event]:
        for each in segments:
            if not each.score < self.least[action := own[each.action]]:
                self.found += 1
                times = {"start": round(each.start, 3), "end": round(float(each.end), 3)}
                yield {**times, "pred_class": self.actions[action], "pred_score": each.score}


class Timeline:
    """Finds events as steps come. Its memory does not grow with them.

    Args:
        least: The thresholds of the actions that have one.
        sweep: Also collect in ``swept`` the events that each of ``SWEEP`` gives.

    Attributes:
        end: The time up to which the recording has been scored.
    """

    def __init__(self, scorer: Scorer, least: Mapping[str, float], *, live: bool = False, sweep: bool = False) -> None:
        self.scorer, self.end, self.footage = scorer, 0.0, Footage()
        lag, actions = max(round((LIVE_LAG if live else FILE_LAG) / scorer.seconds), 2), scorer.actions
        self._decoders = Decoders(actions, scorer.tracks, lag, least)
        self._others = {at: Decoders(actions, scorer.tracks, lag, dict.fromkeys(actions, at)) for at in SWEEP if sweep}
        self.swept: dict[float, list[Event]] = {at: [] for at in self._others}
        self._origin, self._spacing, self._curves = math.inf, scorer.seconds, np.zeros((MOST_POINTS, len(actions)))

    def search(self, blocks: Iterable[np.ndarray]) -> Iterator[Event]:
        """Yield each event once it is final. ``finish`` gives the rest."""
        for scores in self.scorer.score(map(self.footage.add, blocks)):
            self._draw(scores)
            for threshold, decoders in self._others.items():
                self.swept[threshold] += decoders.add(scores)
            self.end = float(scores.end[-1])
            yield from self._decoders.add(scores)

    def finish(self) -> list[Event]:
        """Return the events that were not yet final when the recording ended or the search was stopped."""
        for threshold, decoders in self._others.items():
            self.swept[threshold] += decoders.finish()
        return self._decoders.finish()

    def _draw(self, scores: Scores) -> None:
        """Keep the highest score for each point in time. When the points run out, neighbours merge."""
        self._origin = min(self._origin, float(scores.start[0]))
        while scores.end[-1] - self._origin > MOST_POINTS * self._spacing:
            merged = np.maximum(self._curves[::2], self._curves[1::2])
            self._curves, self._spacing = np.vstack([merged, 0 * merged]), 2 * self._spacing
        points = ((scores.start + scores.end) / 2 - self._origin) // self._spacing
        np.maximum.at(self._curves, points.astype(int), scores.probabilities)

    def trace(self, start: float, end: float, offset: float) -> Trace:
        """Return the scores between two times, on a clock that is ``offset`` behind the recording's."""
        first, stop = (max(round((time - self._origin) / self._spacing), 0) for time in (start, end))
        curves = dict(zip(self.scorer.actions, self._curves[first : max(stop, first + 1)].T, strict=True))
        return Trace(self._origin + first * self._spacing - offset, self._spacing, curves, [])

    def notes(self) -> list[str]:
        """Say how the recording is unlike the examples, and why it has no events if that is so."""
        notes = self.footage.differences(self.scorer.footage)
        if self._decoders.found:
            return notes
        if not self.footage.moving:
            return ["Nothing moves in it.", *notes]
        tops = self._curves.max(0)
        closest = f"{self.scorer.actions[tops.argmax()]} came closest, with {tops.max():.2f} for a moment"
        return [f"It has {self.footage.seconds_moving:.1f} s of motion that is like no example; {closest}.", *notes]
