"""Cutting clips out of marked recordings, for a classifier of clips: the ranges, and samples of the other time."""

import random
from collections.abc import Iterator, Sequence

import numpy as np

from sact_mm.classify.examples.example import BACKGROUND
from sact_mm.classify.examples.listing import ExampleClip, ExampleSet, Recording
from sact_mm.datasets.annotations import Range
from sact_mm.motion.steps import MotionStep, motion_steps
from sact_mm.video import iter_frames

# The seconds of a step. Its two frames make 12 a second, which is as close as a clip's flow compares them.
CLIP_STEP = 1 / 6
# The bounds of a window in seconds. A shorter one holds too few frames, and a longer one too much for eight.
SHORTEST_WINDOW, LONGEST_WINDOW = 0.8, 6.0
# A range over twice the window long gives this many windows, since it will be seen through windows.
MOST_PIECES = 3
# Windows of unmarked time that move: from all recordings together, and the most from one. Rests differ less.
SAMPLES, MOST_SAMPLES, RESTING_SAMPLES = 24, 8, 2


def _pieces(mark: Range, window: float) -> list[tuple[float, float, Range]]:
    seconds = mark.end - mark.start
    if seconds <= 2 * window:
        return [(mark.start, mark.end, mark)]
    starts = np.linspace(mark.start, mark.end - window, min(MOST_PIECES, int(seconds / window)))
    return [(start, start + window, mark) for start in starts.tolist()]


def _moves(steps: Sequence[MotionStep]) -> bool:
    """Whether over a third of some steps move. A cut or a flash does not reach that."""
    return 3 * sum(step.moving for step in steps) > len(steps)


def _clip(recording: Recording, steps: Sequence[MotionStep], mark: Range | None) -> ExampleClip:
    label, start, end = (mark and mark.label) or BACKGROUND, steps[0].start, steps[-1].end
    frames, active = np.stack([frame for step in steps for frame in step.frames]), mark and mark.end - mark.start
    name = f"{label}/{recording.name} {start:.1f}-{end:.1f} s"
    return ExampleClip(label, name, frames, recording.name, len(frames) / (end - start), active, mark is None)


def _cut(recording: Recording, usual: float, samples: int, skipped: set[int]) -> Iterator[ExampleClip]:
    window, ranges = min(max(usual, SHORTEST_WINDOW), LONGEST_WINDOW), recording.widened(usual)
    actions = np.array([(each.start, each.end) for each in ranges if each.label]).reshape(-1, 2)

    def touches_action(start: float, end: float) -> bool:
        return bool(((actions[:, 0] < end) & (start < actions[:, 1])).any())

    # An idle range that holds actions only says that the rest of it is idle. It is sampled like unmarked time.
    chosen = [each for each, given in zip(ranges, recording.ranges, strict=True) if id(given) not in skipped]
    taught = [each for each in chosen if each.label or (each.end < np.inf and not touches_action(each.start, each.end))]
    waiting = [piece for each in taught for piece in _pieces(each, window)]
    waiting.sort(key=lambda piece: -piece[0])
    cutting: list[tuple[float, Range, list[MotionStep]]] = []
    unmarked, end = list[MotionStep](), 0.0
    kept, seen, dice = {True: list[ExampleClip](), False: list[ExampleClip]()}, {True: 0, False: 0}, random.Random(0)

    def finished(until: float) -> Iterator[ExampleClip]:
        for stop, mark, steps in cutting:
            # Rest is idle without being taught, so of the idle ranges only those that move become examples.
            if stop <= until and (mark.label or _moves(steps)):
                yield _clip(recording, steps, mark)
        cutting[:] = [each for each in cutting if each[0] > until]

    for step in motion_steps(iter_frames(recording.source, recording.fps), CLIP_STEP, flow=False):
        middle, end = (step.start + step.end) / 2, step.end
        yield from finished(middle)
        while waiting and (waiting[-1][0] <= middle or waiting[-1][1] <= end):
            cutting.append((*waiting.pop()[1:], []))
        for _, _, steps in cutting:
            steps.append(step)
        # The edges of marks are loose, so the time just beside them is not taught as idle.
        unmarked = [] if touches_action(step.start - window / 8, end + window / 8) else [*unmarked, step]
        if unmarked and end - unmarked[0].start >= window:
            moving = _moves(unmarked)
            seen[moving], room = seen[moving] + 1, samples if moving else RESTING_SAMPLES
            # Reservoir sampling gives every window the same chance, however long the recording turns out to be.
            if (at := seen[moving] - 1 if seen[moving] <= room else dice.randrange(seen[moving])) < room:
                kept[moving][at : at + 1] = [_clip(recording, unmarked, None)]
            unmarked = []
    recording.check_end(end)
    yield from finished(np.inf)
    yield from kept[True] + kept[False]


def cut_examples(examples: ExampleSet, most_ranges: int | None = None) -> Iterator[ExampleClip]:
    """Yield the whole clips, and then those of each recording, which is decoded once.

    Args:
        most_ranges: Of each class, only this many ranges are cut, evenly spread.
    """
    yield from examples.clips
    by_class: dict[str | None, list[Range]] = {}
    for each in (each for recording in examples.recordings for each in recording.ranges):
        by_class.setdefault(each.label, []).append(each)
    skipped = set()
    for own in by_class.values():
        chosen = set(np.linspace(0, len(own) - 1, most_ranges or len(own)).round().tolist())
        skipped |= {id(each) for at, each in enumerate(own) if at not in chosen}
    samples = min(max(SAMPLES // max(len(examples.recordings), 1), 1), MOST_SAMPLES)
    for recording in examples.recordings:
        yield from _cut(recording, examples.usual_seconds, samples, skipped)
