"""All the examples that clips and marked recordings give, with what they show of time and of background."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice, zip_longest
from numbers import Real
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from sact_mm.classify.events.habits import BACKGROUND, SHORTEST_WINDOW, still_classes
from sact_mm.classify.events.motion import watch
from sact_mm.classify.events.recordings import ExampleClip, cut_recording, summarise
from sact_mm.datasets.annotations import Range
from sact_mm.errors import UserError
from sact_mm.video import Source, iter_frames, read_clip
from sact_mm.video.finding import canonical

# The timing of an action is taken from this many of its clips, since each costs another decoding.
DESCRIBED = 5
LONGEST_WINDOW, POINT_WINDOW = 6.0, 2.0
# Moving windows of background: from all recordings together, and the bounds for each.
SAMPLES, FEWEST_SAMPLES, MOST_SAMPLES = 24, 1, 8
STILLS = 8


def _is_range(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 3 and all(isinstance(each, Real) for each in value[1:])


def split_ranges(examples: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[Range]]:
    """Take each ``(video, start, end)`` out of clips by class, and return the other clips and the ranges."""
    rest, marks = {}, []
    for label, given in examples.items():
        items = [given] if _is_range(given) or isinstance(given, str | os.PathLike | np.ndarray) else list(given)
        for at, item in enumerate(items):
            if _is_range(item):
                video, start, end = item
                marks.append(
                    Range(video, float(start), float(end), canonical(str(label)), f"Range {at + 1} of {label!r}")
                )
                if not 0 <= start <= end < math.inf:
                    raise UserError(f"{marks[-1].where} goes from {start} to {end} s; it must go forward from 0.")
        clips = [item for item in items if not _is_range(item)]
        if clips or not items:
            rest[label] = given if isinstance(given, np.ndarray) else clips
    return rest, marks


@lru_cache(4096)
def _file_motion(path: str, version: tuple[int, int]) -> dict[str, Any]:
    return summarise(watch(iter_frames(path)))


def _motion(source: Source, fps: float | None) -> dict[str, Any]:
    if isinstance(source, np.ndarray) or not os.path.isfile(source):
        return summarise(watch(iter_frames(source, fps)))
    status = os.stat(source)
    return _file_motion(os.path.abspath(source), (status.st_size, status.st_mtime_ns))


def _recordings(marks: Sequence[Range], fps: float | None) -> Iterator[ExampleClip]:
    lengths = [mark.end - mark.start for mark in marks if mark.label is not None and mark.end > mark.start]
    window = min(max(median(lengths or [POINT_WINDOW]), SHORTEST_WINDOW), LONGEST_WINDOW)
    recordings: dict[int | Path, list[Range]] = {}
    for mark in marks:
        key: int | Path = id(mark.video) if isinstance(mark.video, np.ndarray) else Path(mark.video).resolve()
        recordings.setdefault(key, []).append(mark)
    stems = Counter(key.name for key in recordings if isinstance(key, Path))
    samples = min(max(SAMPLES // max(len(recordings), 1), FEWEST_SAMPLES), MOST_SAMPLES)
    for at, (key, own) in enumerate(recordings.items()):
        name = f"array {at}" if isinstance(key, int) else key.name if stems[key.name] == 1 else key.as_posix()
        yield from cut_recording(name, own, window, samples, fps)


def _stills(clips: Iterable[ExampleClip]) -> Iterator[ExampleClip]:
    """Freeze clips: in turn on their first frame, and on their median, which lacks whatever passes by."""
    for at, clip in enumerate(islice(clips, STILLS)):
        frames = read_clip(clip.source, lambda total: [step * total // 9 for step in range(9)]).frames
        picture = np.median(frames, axis=0).astype(np.uint8) if at % 2 else frames[0]
        name = f"{BACKGROUND}/a still of {clip.name}"
        yield ExampleClip(BACKGROUND, name, np.stack([picture] * 12), clip.group, 12.5, None, True)


def teach(clips: Iterable[ExampleClip], marks: Sequence[Range] = (), fps: float | None = None) -> Iterator[ExampleClip]:
    """Yield the clips with their ``motion``, the pieces of the marked ranges, and guesses at the background.

    The guesses come from unmarked time. Where there are only clips, rest is background without being taught,
    unless an action is itself still: stills of the other actions then show what else rest can look like.

    Args:
        fps: The frame rate of recordings that are arrays or folders of frames.
    """
    described: dict[str, list[ExampleClip]] = {}
    for clip in clips:
        if len(own := described.setdefault(clip.label, [])) < DESCRIBED:
            clip = clip._replace(motion=_motion(clip.source, clip.fps))
            own.append(clip)
        yield clip
    yield from _recordings(marks, fps)
    motions = {label: [clip.motion or {} for clip in own] for label, own in described.items()}
    if not marks and (still := still_classes(motions)):
        by_turns = zip_longest(*(own for label, own in described.items() if label not in still))
        yield from _stills(filter(None, chain.from_iterable(by_turns)))


def misfits(guessed: Sequence[bool], labels: Sequence[str], classes: Sequence[str], scores: np.ndarray) -> list[int]:
    """List the guesses at background that are more likely an action that nobody marked.

    Args:
        scores: What each example scored when left out, ``(example, class)``; NaN where it could not be.
    """
    return [
        at
        for at, (guess, label, row) in enumerate(zip(guessed, labels, scores, strict=True))
        if guess and row.max() > 2 * row[list(classes).index(label)]
    ]
