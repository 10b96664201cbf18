"""From what a user gives as examples to one ``ExampleSet``: whole clips, and recordings with marked ranges."""

import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sact_mm.classify.inputs import list_clips
from sact_mm.datasets.annotations import Range, read_annotations
from sact_mm.datasets.annotations.ranges import read_label
from sact_mm.datasets.lists import find_groups
from sact_mm.errors import UserError
from sact_mm.video import Source, find_classes
from sact_mm.video.finding import canonical

# A folder per class, a file of marked time ranges, or clips and ``(video, start, end)`` by class.
Examples = str | Path | Mapping[str, Any]
MOST_EXAMPLES = 10_000
# A range may end this many seconds after its video, since ends are often rounded up.
SLACK = 0.5
# A marked moment is the middle of an action that lasts as long as the other marks do, or else this many seconds.
MOMENT_SECONDS = 2.0


class ExampleClip(NamedTuple):
    """A clip to learn from.

    Attributes:
        group: The recording that it comes from, if known.
        fps: The frame rate of an array or a folder of frames.
        active: The seconds of the range that it is a piece of.
        guessed: Whether it is background only because nobody marked it.
    """

    label: str
    name: str
    source: Source
    group: str | None = None
    fps: float | None = None
    active: float | None = None
    guessed: bool = False


class Recording(NamedTuple):
    """A video with marked ranges. Its name holds no folders."""

    name: str
    source: Source
    fps: float | None
    ranges: list[Range]

    def check_end(self, end: float) -> None:
        """Refuse a range beyond the video's end. Idle time may run on, as when all of a recording is declared idle."""
        for each in self.ranges:
            if each.start > end or (each.label is not None and each.end > end + SLACK):
                raise UserError(
                    f"{each.where}: {each.start:g} to {each.end:g} s is past the end of {self.name}, {end:.2f} s."
                )

    def widened(self, usual: float) -> list[Range]:
        """Return the ranges, with each marked moment made ``usual`` seconds long."""
        return [
            each._replace(start=max(each.start - usual / 2, 0), end=each.end + usual / 2)
            if each.start == each.end
            else each
            for each in self.ranges
        ]


class ExampleSet(NamedTuple):
    """Some examples. ``files`` are the annotation files that gave the recordings, each with its frame rate."""

    clips: Sequence[ExampleClip] = ()
    recordings: Sequence[Recording] = ()
    files: Sequence[tuple[Path, float | None]] = ()

    def joined(self, other: "ExampleSet") -> "ExampleSet":
        return ExampleSet(
            [*self.clips, *other.clips], [*self.recordings, *other.recordings], [*self.files, *other.files]
        )

    @property
    def ranges(self) -> list[Range]:
        """The ranges that mark an action."""
        return [each for recording in self.recordings for each in recording.ranges if each.label is not None]

    @property
    def labels(self) -> list[str]:
        """Each example's class."""
        return [*(each.label for each in self.clips), *(str(each.label) for each in self.ranges)]

    @property
    def usual_seconds(self) -> float:
        """The median length of the marked actions."""
        return float(
            np.median([each.end - each.start for each in self.ranges if each.end > each.start] or MOMENT_SECONDS)
        )


def check_count(count: int) -> None:
    if count > MOST_EXAMPLES:
        raise UserError(f"A classifier takes up to {MOST_EXAMPLES:,} examples; got {count:,}. Use fewer, or train.")


def _is_range(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 3 and all(isinstance(each, Real) for each in value[1:])


def _split_ranges(examples: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[Range]]:
    """Take each ``(video, start, end)`` out of clips by class, and return the other clips and the ranges."""
    rest, marks = {}, []
    for label, given in examples.items():
        items = [given] if _is_range(given) or isinstance(given, str | os.PathLike | np.ndarray) else list(given)
        for at, item in enumerate(items):
            if _is_range(item):
                video, start, end = item
                marks.append(
                    Range(video, float(start), float(end), read_label(str(label)), f"Range {at + 1} of {label!r}")
                )
                if not 0 <= start <= end < math.inf:
                    raise UserError(f"{marks[-1].where} goes from {start} to {end} s; it must go forward from 0.")
        clips = [item for item in items if not _is_range(item)]
        if clips or not items:
            rest[label] = given if isinstance(given, np.ndarray) else clips
    return rest, marks


def _from_folder(root: Path, pattern: str | None) -> list[ExampleClip]:
    paths = [(label, path) for label, clips in find_classes(root).items() for path in clips]
    groups = find_groups(root, [path for _, path in paths], pattern)
    return [ExampleClip(label, path.relative_to(root).as_posix(), path, groups.get(path)) for label, path in paths]


def _from_mapping(given: Mapping[str, Any], pattern: str | None) -> list[ExampleClip]:
    found = [(canonical(str(label)), list_clips(clips)) for label, clips in given.items()]
    if empty := [label for label, clips in found if not clips]:
        raise UserError(f"Class {empty[0]!r} has no clips.")
    names = [Path(name) for _, clips in found for name, _ in clips]
    groups = find_groups(Path(), names, pattern) if pattern and names else {}
    return [
        ExampleClip(label, f"{label}/{Path(name).name}", source, groups.get(Path(name)))
        for label, clips in found
        for name, source in clips
    ]


def _recordings(marks: Sequence[Range], fps: float | None, complete: bool) -> list[Recording]:
    by_video: dict[int | Path, list[Range]] = {}
    for mark in marks:
        key: int | Path = id(mark.video) if isinstance(mark.video, np.ndarray) else Path(mark.video).resolve()
        by_video.setdefault(key, []).append(mark)
    recordings, taken = [], set[str]()
    for at, (key, ranges) in enumerate(by_video.items()):
        name = f"array {at}" if isinstance(key, int) else key.name
        taken.add(name := f"{name} ({at + 1})" if name in taken else name)
        whole = [ranges[0]._replace(start=0.0, end=math.inf, label=None)] if complete else []
        recordings.append(Recording(name, ranges[0].video if isinstance(key, int) else key, fps, ranges + whole))
    return recordings


def list_examples(given: Examples, pattern: str | None, fps: float | None, complete: bool = False) -> ExampleSet:
    """List the examples, decoding none.

    Args:
        complete: Whether every action in the recordings is marked, so that all their other time is idle.
    """
    clips, marks, files = list[ExampleClip](), list[Range](), []
    if isinstance(given, Mapping):
        rest, marks = _split_ranges(given)
        clips = _from_mapping(rest, pattern)
    elif Path(given).is_file():
        marks, files = read_annotations(Path(given), fps), [(Path(given).absolute(), fps)]
    else:
        clips = _from_folder(Path(given), pattern)
    # Some are read only when they are first needed, and by then the program may be in another folder.
    clips = [clip._replace(fps=fps, source=_absolute(clip.source)) for clip in clips]
    marks = [mark._replace(label=mark.label and canonical(mark.label)) for mark in marks]
    return ExampleSet(clips, _recordings(marks, fps, complete), files)


def _absolute(source: Source) -> Source:
    return source if isinstance(source, np.ndarray) else Path(source).absolute()
