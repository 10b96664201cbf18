"""How well events are found: in real recordings, in joined clips, and in footage that is altered."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from sact_mm.datasets.lists import find_groups
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.errors import UserError
from sact_mm.utils.opencv import cv2
from sact_mm.video import find_classes, iter_frames

RATE, NOISE = 25, 3.0
FIGURES = {"f1": "event F1", "precision": "precision", "recall": "recall"}
FIGURES |= {"time_right": "time labelled right", "idle_kept": "idle time left idle"}
# Weizmann's actions that footage is altered on, the frames of rest around each, and a slow camera's share of frames.
DISTINCT, REST, SLOWER = ("bend", "jack", "walk", "wave2"), 40, 8
Part = tuple[str | None, Sequence[np.ndarray]]


def _flicker(frame: np.ndarray, time: float) -> np.ndarray:
    return (frame * (0.93 + 0.07 * np.sin(np.arange(len(frame)) / 12 + 9 * time))[:, None, None]).astype(np.uint8)


def _clock(frame: np.ndarray, time: float) -> np.ndarray:
    cv2.rectangle(frame, (2, 2), (78, 13), (0, 0, 0), -1)
    return cv2.putText(frame, f"00:00:{time:06.3f}", (3, 11), cv2.FONT_HERSHEY_PLAIN, 0.7, (255, 255, 255))


def _far(frame: np.ndarray, time: float) -> np.ndarray:
    height, width = frame.shape[:2]
    return np.pad(frame, [(height, 2 * height), (width, 2 * width), (0, 0)], constant_values=120)


ALTERATIONS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "flicker": _flicker,
    "cloud": lambda frame, time: (frame * (0.8 + 0.2 * np.sin(1.2 * time))).astype(np.uint8),
    "clock": _clock,
    "far": _far,
    "slow camera": lambda frame, time: frame,
}


class Joins:
    """Recordings made of one person's clips each. The camera must stand still, and the clips be of 25 frames a second.

    Args:
        repeated: A class of one-off actions, which is shown three times in a row.
    """

    def __init__(self, root: Path, pattern: str | None, repeated: str = "bend") -> None:
        self.label = {clip: name for name, clips in find_classes(root).items() for clip in clips}
        self.group, self.repeated = find_groups(root, list(self.label), pattern), repeated
        self.people = sorted(set(self.group.values()))
        if len(self.people) < 2 or len(self.group) < len(self.label):
            raise UserError(f"Every clip of {root} needs a group, and there must be two: pass --group-pattern.")
        self.size = next(iter_frames(next(iter(self.label)))).size

    def clips(self, person: str) -> list[Part]:
        own = (clip for clip in self.label if self.group[clip] == person)
        return [(self.label[clip], [frame.pixels(size=self.size) for frame in iter_frames(clip)]) for clip in own]

    def parts(self, person: str, rng: np.random.Generator, idle: float, repeats: int = 3) -> list[Part]:
        """Shuffle a person's clips. Two in three are followed by the empty scene, or by the person standing.

        Args:
            idle: The share of the time that this takes.
        """
        clips = self.clips(person)
        # The median of a clip lacks whoever crosses it, and is then the one least like its first frame.
        medians = [np.median(frames[::4], axis=0).astype(np.uint8) for _, frames in clips]
        moved = [
            np.abs(median - frames[0].astype(int)).mean() for median, (_, frames) in zip(medians, clips, strict=True)
        ]
        stills = [medians[int(np.argmax(moved))], clips[int(np.argmin(moved))][1][0]]
        order = [[clips[at]] * (repeats if clips[at][0] == self.repeated else 1) for at in rng.permutation(len(clips))]
        rests = rng.uniform(0.5, 1.5, len(order)) * (rng.permutation(len(order)) % 3 > 0)
        rests *= sum(len(frames) for run in order for _, frames in run) * idle / (1 - idle) / rests.sum()
        gaps: list[Part] = [(None, [stills[rng.integers(2)]] * round(rest)) for rest in rests]
        return [part for run, gap in zip(order, gaps, strict=True) for part in (*run, gap) if part[1]]


def noisy(parts: Iterable[Part], rng: np.random.Generator) -> Iterator[np.ndarray]:
    noise = np.empty(0)
    for _, frames in parts:
        for frame in frames:
            if not noise.size:
                noise = np.round(NOISE * rng.standard_normal(4 * frame.size)).astype(np.int16)
            start = rng.integers(3 * frame.size)
            yield (frame + noise[start : start + frame.size].reshape(frame.shape)).clip(0, 255).astype(np.uint8)


def record(video: Path, parts: Sequence[Part], rng: np.random.Generator) -> list[tuple[str, float, float, str]]:
    """Write parts as one video with sensor noise, and return the rows of its annotation."""
    write_video(video, noisy(parts, rng), rate=RATE)
    ends = np.cumsum([len(frames) for _, frames in parts]).tolist()
    rows = zip(parts, ends, strict=True)
    return [(video.name, (end - len(frames)) / RATE, end / RATE, label) for (label, frames), end in rows if label]


def write_marks(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("video", "start", "end", "label"), *rows])
    return path


def _pooled(runs: Sequence[tuple[Any, Path]]) -> dict[str, float]:
    """Score each classifier on its annotated videos, and give the figures over all their events."""
    from sact_mm.classify.outputs.accuracy import event_figures
    from sact_mm.classify.outputs.truth import Truth

    predictions, classes = [], set()
    for fit, marks in runs:
        classifier, truth = fit(), Truth(marks)
        predictions += classifier.timeline(truth.videos)["predictions"]
        truth.score(predictions[-len(truth.videos) :], classifier)
        classes.update(classifier.classes)
    figures = event_figures(predictions, sorted(classes))
    per_class = {f"F1 of {name}": row["f1"] for name, row in figures["per_class"].items()}
    shares = {title: figures[key] for key, title in FIGURES.items() if figures[key] is not None}
    return {"true events": figures["true"], **shares, **per_class}


def joined_accuracy(
    root: str, pattern: str | None, scratch: str, seed: int = 0, model: str | None = None
) -> dict[str, dict[str, float]]:
    """Find the events of each person's recording, with the other people as examples. 60% of the time is idle.

    The examples are those people's clips, or their recordings, in each of which one action is left unmarked.
    """
    from sact_mm.apis import FewShotInferencer

    joins, folder, classifier = Joins(Path(root), pattern), Path(scratch), FewShotInferencer(model)
    marked, truths = {}, {}
    for at, person in enumerate(joins.people):
        rng = np.random.default_rng([at])
        rows = record(folder / f"marked {at}.mp4", joins.parts(person, rng, 0.6, repeats=1), rng)
        forgotten = sorted(row[3] for row in rows)[at % len(rows)]
        marked[person] = [row for row in rows if row[3] != forgotten]
        rng = np.random.default_rng([at, 1 + seed])
        rows = record(folder / f"new {at}.mp4", joins.parts(person, rng, 0.6), rng)
        truths[person] = write_marks(folder / f"truth {at}.csv", rows)

    def from_recordings(person: str) -> Any:
        rows = [row for other, own in marked.items() if other != person for row in own]
        return lambda: classifier.fit(write_marks(folder / "marks.csv", rows))

    def from_clips(person: str) -> Any:
        clips: dict[str, list[Path]] = {}
        for clip in (clip for clip in joins.label if joins.group[clip] != person):
            clips.setdefault(joins.label[clip], []).append(clip)
        return lambda: classifier.fit(clips, group_pattern=pattern)

    ways = {"annotated recordings": from_recordings, "trimmed clips": from_clips}
    return {name: _pooled([(way(person), truths[person]) for person in joins.people]) for name, way in ways.items()}


def altered_accuracy(
    root: str, pattern: str | None, scratch: str, model: str | None = None
) -> dict[str, dict[str, float]]:
    """Find four actions of the first person in footage that is altered, with the other people's as it is."""
    from sact_mm.apis import FewShotInferencer

    joins, folder, rng = Joins(Path(root), pattern), Path(scratch), np.random.default_rng(0)
    names = sorted(set(joins.label.values()))
    names = [name for name in names if name in DISTINCT] or names

    def parts(person: str) -> list[Part]:
        clips = [clip for clip in joins.clips(person) if clip[0] in names]
        return [part for clip in clips for part in ((None, [clip[1][0]] * REST), clip, (None, [clip[1][-1]] * REST))]

    marks = [row for each in joins.people[1:] for row in record(folder / f"{each}.mp4", parts(each), rng)]
    plain, truth = record(folder / "plain.mp4", parts(joins.people[0]), rng), []
    for name, alter in ALTERATIONS.items():
        frames = (alter(each.pixels(), each.start) for each in iter_frames(folder / "plain.mp4"))
        every = SLOWER if name == "slow camera" else 1
        write_video(folder / f"{name}.mp4", islice(frames, 0, None, every), rate=round(RATE / every))
        truth += [(f"{name}.mp4", *row[1:]) for row in plain]
    classifier = FewShotInferencer(model).fit(write_marks(folder / "marks.csv", marks))
    return {"altered footage": _pooled([(lambda: classifier, write_marks(folder / "truth.csv", truth))])}


def recorded_accuracy(root: str, model: str | None = None) -> dict[str, dict[str, float]]:
    """Score each task below ``root``: a folder with ``truth.csv``, ``examples.csv`` and perhaps ``half.csv``."""
    from sact_mm.apis import FewShotInferencer

    classifier, figures = FewShotInferencer(model, show_progress=True), dict[str, dict[str, float]]()
    for name in ("examples", "half"):
        tasks = {}
        for marks in sorted(Path(root).glob(f"*/{name}.csv")):
            found = _pooled([(partial(classifier.fit, marks), marks.with_name("truth.csv"))])
            found = {title: value for title, value in found.items() if not title.startswith("F1 of")}
            check = classifier.check().get("events")
            tasks[f"{marks.parent.name}, {marks.name}"] = {**found, "F1 of the check": check["f1"]} if check else found
        if tasks:
            mean = float(np.mean([each["event F1"] for each in tasks.values()]))
            figures |= {**tasks, f"mean of {len(tasks)} tasks, {name}.csv": {"event F1": mean}}
    if not figures:
        raise UserError(f"{root} has no folder with an examples.csv.")
    return figures
