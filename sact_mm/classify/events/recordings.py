"""Cutting examples, and samples of the background, from a recording with marked time ranges."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sact_mm.classify.events.habits import BACKGROUND, Motion
from sact_mm.classify.events.motion import LEAST_ACTIVITY, Tick, as_clip, watch
from sact_mm.datasets.annotations import Range
from sact_mm.errors import UserError
from sact_mm.video import Source, iter_frames

# A range over twice the window long gives a few windows, as it will be seen by windows.
MOST_PIECES = 3
# Ends are often rounded up.
SLACK = 0.5
RESTING_SAMPLES = 2


class ExampleClip(NamedTuple):
    """An example to embed.

    Attributes:
        group: The recording that it comes from, if known.
        fps: The frame rate of an array or a folder of frames.
        motion: What ``Motion`` sums up of it.
        guessed: Whether it is background only because nobody marked it.
    """

    label: str
    name: str
    source: Source
    group: str | None = None
    fps: float | None = None
    motion: dict[str, Any] | None = None
    guessed: bool = False


def summarise(ticks: Iterable[Tick]) -> dict[str, Any]:
    motion = Motion()
    for tick in ticks:
        motion.add(tick)
    return motion.summary()


class _Cutter:
    """Collects the pieces of one range."""

    def __init__(self, mark: Range, window: float) -> None:
        self.mark, self.motion = mark, Motion()
        self.ticks: list[Tick] = []
        seconds = mark.end - mark.start
        self.pieces = [(mark.start, mark.end)]
        if seconds > 2 * window:
            count = min(MOST_PIECES, int(seconds / window))
            starts = (mark.start + (seconds - window) * at / (count - 1) for at in range(count))
            self.pieces = [(start, start + window) for start in starts]

    def add(self, tick: Tick) -> list[Tick]:
        """Return a piece's ticks once they are all there."""
        self.motion.add(tick)
        start, end = self.pieces[0]
        if (tick.start + tick.end) / 2 >= start or tick.end >= end:
            self.ticks.append(tick)
        # Stop early rather than late: the next tick may show what follows.
        return self.close() if tick.end + (tick.end - tick.start) / 2 > end else []

    def close(self) -> list[Tick]:
        ticks, self.ticks, self.pieces = self.ticks, [], self.pieces[1:]
        return ticks


class _Sample:
    """An even sample of the windows of unmarked time, of those that move and of those that rest."""

    def __init__(self, window: float, size: int) -> None:
        self.window, self.sizes = window, {True: size, False: RESTING_SAMPLES}
        self.kept: dict[bool, list[list[Tick]]] = {True: [], False: []}
        self._seen, self._random = {True: 0, False: 0}, random.Random(0)
        self._ticks: list[Tick] = []

    def add(self, tick: Tick) -> None:
        if tick.cut:
            self.close()
        self._ticks.append(tick)
        if tick.end - self._ticks[0].start >= self.window:
            self.close()

    def close(self) -> None:
        ticks, self._ticks = self._ticks, []
        if ticks and ticks[-1].end - ticks[0].start >= self.window / 2:
            moving = 3 * sum(tick.activity > LEAST_ACTIVITY for tick in ticks) > len(ticks)
            self._seen[moving] += 1
            if len(self.kept[moving]) < self.sizes[moving]:
                self.kept[moving].append(ticks)
            elif (at := self._random.randrange(self._seen[moving])) < self.sizes[moving]:
                self.kept[moving][at] = ticks


def cut_recording(
    name: str, marks: Sequence[Range], window: float, samples: int, fps: float | None
) -> Iterator[ExampleClip]:
    """Decode one recording, and yield the pieces of its ranges, then up to ``samples`` moving windows of the rest.

    A short range marked as idle is a correction, and is always taught if it moves. A long one counts as unmarked.
    A range of no length is the middle of a window.
    """

    def clip(label: str, ticks: list[Tick], motion: dict[str, Any] | None, guessed: bool = False) -> ExampleClip:
        frames, rate = as_clip(ticks)
        title = f"{label}/{name} {ticks[0].start:.1f}-{ticks[-1].end:.1f} s"
        return ExampleClip(label, title, frames, name, rate, motion, guessed)

    def piece(cutter: _Cutter, ticks: list[Tick]) -> Iterator[ExampleClip]:
        motion = None if cutter.pieces or not ticks else cutter.motion.summary()
        if ticks and (cutter.mark.label or (motion and motion["activity"] > LEAST_ACTIVITY)):
            yield clip(cutter.mark.label or BACKGROUND, ticks, motion)

    def widened(mark: Range) -> Range:
        moment = mark.start == mark.end
        return mark._replace(start=max(0.0, mark.start - window / 2), end=mark.end + window / 2) if moment else mark

    taught = (widened(mark) for mark in marks if mark.label is not None or mark.end - mark.start <= 2 * window)
    waiting = sorted(taught, key=lambda mark: -mark.start)
    cutters: list[_Cutter] = []
    sample, margin, marked_until, end = _Sample(window, samples), window / 8, -math.inf, 0.0
    for tick in watch(iter_frames(marks[0].video, fps)):
        end = tick.end
        while waiting and (waiting[-1].start <= (tick.start + end) / 2 or waiting[-1].end <= end):
            marked_until = max(marked_until, waiting[-1].end)
            cutters.append(_Cutter(waiting.pop(), window))
        for cutter in cutters:
            yield from piece(cutter, cutter.add(tick))
        cutters = [cutter for cutter in cutters if cutter.pieces]
        if tick.start < marked_until + margin or (waiting and waiting[-1].start < end + margin):
            sample.close()
        else:
            sample.add(tick)
    for mark in marks:
        if mark.end > end + SLACK or mark.start > end:
            raise UserError(f"{mark.where}: {mark.start:g} to {mark.end:g} s is past the end of {name}, {end:.2f} s.")
    for cutter in cutters:
        ticks, cutter.pieces = cutter.close(), []
        yield from piece(cutter, ticks)
    sample.close()
    for ticks in sorted(sample.kept[True] + sample.kept[False], key=lambda ticks: ticks[0].start):
        yield clip(BACKGROUND, ticks, summarise(ticks), guessed=True)
