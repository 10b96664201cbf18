"""How well, and how fast, events are found in long and live video."""

import csv
import json
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.measuring import Rows, run_module
from sact_mm.datasets.lists import find_groups
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.errors import UserError
from sact_mm.video import find_classes, iter_frames

RATE, NOISE = 25, 3.0
FIGURES = {"f1": "event F1", "precision": "precision", "recall": "recall"}
FIGURES |= {"time_right": "time labelled right", "idle_kept": "idle time left idle"}
Part = tuple[str | None, Sequence[np.ndarray]]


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


def _noisy(parts: Iterable[Part], rng: np.random.Generator) -> Iterator[np.ndarray]:
    noise = np.empty(0)
    for _, frames in parts:
        for frame in frames:
            if not noise.size:
                noise = np.round(NOISE * rng.standard_normal(4 * frame.size)).astype(np.int16)
            start = rng.integers(3 * frame.size)
            yield (frame + noise[start : start + frame.size].reshape(frame.shape)).clip(0, 255).astype(np.uint8)


def record(video: Path, parts: Sequence[Part], rng: np.random.Generator) -> list[tuple[str, float, float, str]]:
    """Write parts as one video with sensor noise, and return the rows of its annotation."""
    write_video(video, _noisy(parts, rng), rate=RATE)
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
    return {"true events": figures["true"], **{title: figures[key] for key, title in FIGURES.items()}, **per_class}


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


def recorded_accuracy(marks: str, truth: str) -> dict[str, dict[str, float]]:
    """Learn from one annotation file, and score the videos of another."""
    from sact_mm.apis import FewShotInferencer

    return {Path(truth).stem: _pooled([(lambda: FewShotInferencer().fit(marks), Path(truth))])}


def _looped(video: Path, times: int) -> Path:
    """Repeat a video without encoding it again."""
    path = video.with_stem("looped")
    with av.open(str(video)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(each), each.is_keyframe) for each in source.demux(video=0) if each.size]
        for at, (data, key) in enumerate(packets * times):
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, RATE), key
            packet.pts, packet.dts, packet.duration = at, at, 1
            target.mux(packet)
    return path


def _latencies(classifier: Path, video: Path, out: Path) -> tuple[list[float], int]:
    """Pipe a video in at its own pace. Return the seconds from each event's end to its line, and the frames dropped."""
    command = [sys.executable, "-m", "sact_mm", "classify", str(classifier), "-", "--json", str(out)]
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdin and process.stdout and process.stderr
        process.stderr.readline()  # The check of the examples comes once the model is loaded.
        start = time.monotonic()

        def feed(pipe: Any) -> None:
            with pipe:
                for at, frame in enumerate(iter_frames(video)):
                    if not at:
                        pipe.write(b"YUV4MPEG2 W%d H%d F%d:1 Ip A1:1 C444\n" % (*frame.size, RATE))
                    planes = av.VideoFrame.from_ndarray(frame.pixels()).to_ndarray(format="yuv444p")
                    time.sleep(max(0.0, start + frame.start - time.monotonic()))
                    pipe.write(b"FRAME\n" + planes.tobytes())
                    pipe.flush()

        threading.Thread(target=feed, args=[process.stdin], daemon=True).start()
        delays = [time.monotonic() - start - json.loads(line)["end"] for line in process.stdout]
        said = process.stderr.read().decode()
    if process.returncode or not delays:
        raise UserError(f"The live run failed or found nothing:\n{said[-2000:]}")
    return delays, json.loads(out.read_text(encoding="utf-8"))[0]["dropped_frames"]


def timings(rows: Rows, root: Path, pattern: str | None, scratch: Path, scale: float = 1.0) -> None:
    """Time the command on joined recordings, with the default model. Speeds include the command's start.

    Args:
        scale: A factor on the videos' lengths, for a quick trial.
    """
    joins, rng, saved = Joins(root, pattern), np.random.default_rng(0), scratch / "classifier.safetensors"
    env = {"SACT_CACHE": os.environ.get("SACT_CACHE", str(scratch / "cache"))}
    taught, person = joins.people[:-1][:3], joins.people[-1]
    marks = [row for each in taught for row in record(scratch / f"{each}.mp4", joins.parts(each, rng, 0.5, 1), rng)]
    run_module("sact_mm", "classify", write_marks(scratch / "marks.csv", marks), "--save", saved, env=env)

    def make(idle: float, seconds: int) -> Path:
        frames = islice(_noisy(cycle(joins.parts(person, rng, idle)), rng), round(scale * seconds * RATE))
        write_video(video := scratch / f"idle {idle}.mp4", frames, rate=RATE)
        return video

    def measure(name: str, video: Path) -> None:
        run = run_module("sact_mm", "classify", saved, video, "--timeline", "--json", scratch / "out.json", env=env)
        (found,) = json.loads((scratch / "out.json").read_text(encoding="utf-8"))
        seconds = found["segments"][-1]["end"]
        title = f"events: {name} ({seconds:.0f} s, {sum(found['seconds'].values()) / seconds:.0%} in events)"
        rows.add(title, "x real time", [seconds / run.seconds], run)

    measure("a busy video", make(0.0, 120))
    measure("90% idle", make(0.9, 300))
    measure("a minute", minute := make(0.97, 60))
    measure("that minute, looped", _looped(minute, math.ceil(60 * scale)))
    delays, dropped = _latencies(saved, make(0.4, 60), scratch / "out.json")
    usual = np.median([end - start for _, start, end, _ in marks])
    rows.add(f"events: live, from an event's end to its line (a window of about {usual:.1f} s)", "s", delays)
    rows.add("events: live, frames dropped", "", [dropped])
