"""The steps of the examples, with their marks: the material that a step model is fitted on."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sact_mm.classify.events.decoder import Timing

# Unmarked time is kept or passed over in pieces of this many seconds, and a mark keeps the pieces around it.
PIECE = 15.0
# The rest around a trimmed clip, in steps: a little more than the model looks ahead.
REST = 6
# Two classes can go on at once if they share over half of one's mark. Less is the loose edge of a mark.
OVERLAP = 0.5
# A class's spread of lengths is drawn towards this, as if it had been seen in this many more marks.
USUAL_SPREAD, IMAGINED_MARKS = 0.4, 3
# This share of events may last for any time. So a long wave is one event, unless its steps show it starting again.
GOES_ON = 0.02
# Marks at most this many steps apart follow each other directly.
TOUCHING = 2


class Mark(NamedTuple):
    """Seconds in a recording, and the action there; None for time that is marked as idle."""

    start: float
    end: float
    label: str | None

    def overlaps(self, other: "Mark") -> bool:
        """Whether two marks share more than their loose edges."""
        shared = min(self.end, other.end) - max(self.start, other.start)
        return shared > OVERLAP * min(self.end - self.start, other.end - other.start)


class Marked(NamedTuple):
    """A recording's steps and marks, or those of a ``trimmed`` clip, which has one mark and perhaps a ``group``."""

    name: str
    digest: str
    steps: np.ndarray
    marks: list[Mark]
    trimmed: bool = False
    group: str | None = None

    def span(self, mark: Mark) -> slice:
        """Return the steps whose middle is in a mark, or else the nearest one."""
        first, stop = np.searchsorted(self.steps["start"] + self.steps["end"], [2 * mark.start, 2 * mark.end]).tolist()
        first = min(first, len(self.steps) - 1)
        return slice(first, max(stop, first + 1))


def revise_marks(earlier: Sequence[Mark], added: Sequence[Mark]) -> list[Mark]:
    """Add marks to a recording's. One that marks an action again, as a corrected answer does, replaces the earlier."""
    kept = [
        old for old in earlier if not any(old.label and old.label == new.label and old.overlaps(new) for new in added)
    ]
    return list(dict.fromkeys([*kept, *added]))


def keep_steps(blocks: Iterable[np.ndarray], marks: Sequence[Mark], most_pieces: int) -> tuple[np.ndarray, float]:
    """Return a recording's marked steps with an even sample of up to ``most_pieces`` of the others, and its end.

    Idle time that is marked for longer than ``most_pieces`` would last is sampled like the unmarked.
    """
    wanted = [mark for mark in marks if mark.label is not None or mark.end - mark.start <= most_pieces * PIECE]
    near = {at for mark in wanted for at in range(int(mark.start / PIECE - 0.5), int(mark.end / PIECE + 0.5) + 1)}
    pieces: dict[int, list[np.ndarray]] = {}
    stride, end = 1, 0.0
    for block in blocks:
        numbers, end = (block["start"] // PIECE).astype(int), float(block["end"][-1])
        for number in np.unique(numbers).tolist():
            if number in near or not number % stride:
                pieces.setdefault(number, []).append(block[numbers == number])
        while len(pieces.keys() - near) > most_pieces:
            stride *= 2
            pieces = {number: piece for number, piece in pieces.items() if number in near or not number % stride}
    return np.concatenate([part for piece in pieces.values() for part in piece]), end


def join_clips(clips: Sequence[Marked], seconds: float, seed: int) -> Marked:
    """Make a recording of trimmed clips, in a random order. Each has a rest on one side, and a clip on the other."""
    parts, marks = list[np.ndarray](), []
    for at, number in enumerate(np.random.RandomState(seed).permutation(len(clips))):
        steps, label = clips[number].steps, clips[number].marks[0].label
        rest = np.repeat(steps[[-1 if at % 2 else 0]], REST if steps["moving"].any() else 0)  # A still action rests.
        rest["moving"] = rest["place"] = rest["flow"] = rest["outline"] = 0
        sides = [(steps, label), (rest, None)]
        for part, name in sides if at % 2 else sides[::-1]:
            start = sum(map(len, parts)) * seconds
            parts.append(part)
            if len(part):
                marks.append(Mark(start, start + len(part) * seconds, name))
    joined = np.concatenate(parts)
    joined["start"], joined["end"] = np.arange(len(joined)) * seconds, np.arange(1, len(joined) + 1) * seconds
    return Marked("", "", joined, marks, trimmed=True)


def find_tracks(recordings: Sequence[Marked], actions: Sequence[str]) -> list[list[int]]:
    """Put each action in the first track with none that it overlaps in the marks."""
    overlapping = set()
    for recording in recordings:
        under_way: list[Mark] = []
        for mark in sorted((each for each in recording.marks if each.label), key=lambda each: each.start):
            under_way = [each for each in under_way if each.end > mark.start]
            for other in under_way:
                if mark.overlaps(other):
                    overlapping.add(frozenset((mark.label, other.label)))
            under_way.append(mark)
    tracks: list[list[int]] = []
    for number in range(len(actions)):
        for track in tracks:
            if not any(frozenset((actions[one], actions[number])) in overlapping for one in track):
                track.append(number)
                break
        else:
            tracks.append([number])
    return tracks


def fit_lengths(lengths: Sequence[float]) -> tuple[float, float]:
    """Return the usual value of some lengths, and the deviation of their logarithm."""
    logs = np.log(np.maximum(lengths, 1))
    squares = np.square(logs - logs.mean()).sum() + IMAGINED_MARKS * USUAL_SPREAD**2
    return math.exp(logs.mean()), math.sqrt(squares / (len(logs) - 1 + IMAGINED_MARKS))


def fit_timing(recordings: Sequence[Marked], doubted: Sequence[np.ndarray], names: Sequence[str]) -> Timing:
    """Fit the lengths and the order of one track's actions.

    Args:
        doubted: For each recording, the steps that may show an action that nobody marked. No order is learnt across
            them, and none from clips that were joined at random.
    """
    idle, lengths = len(names), {name: list[float]() for name in names}
    follows = np.full((idle + 1, idle + 1), 0.5)  # Jeffreys' prior.
    for recording, doubt in zip(recordings, doubted, strict=True):
        marks = sorted(mark for mark in recording.marks if mark.label in names)
        spans = [(recording.span(mark), names.index(str(mark.label))) for mark in marks]
        last, stop = idle, 0
        for span, action in [*spans, (slice(len(doubt), len(doubt)), idle)]:
            if action < idle:
                lengths[names[action]].append(span.stop - span.start)
            if not recording.trimmed and not doubt[stop : span.start].any():
                path = [last, action] if span.start - stop <= TOUCHING else [last, idle, action]
                np.add.at(follows, (path[:-1], path[1:]), 1)
            last, stop = action, span.stop
    follows[idle, idle] = 1e-9
    usual, spread = zip(*map(fit_lengths, lengths.values()), strict=True)
    return Timing(list(usual), list(spread), [GOES_ON] * idle, np.log(follows / follows.sum(1, keepdims=True)).tolist())
