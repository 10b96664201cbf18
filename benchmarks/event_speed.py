"""How fast, and in how much memory, events are found in long and live video."""

import json
import math
import subprocess
import sys
import threading
import time
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks.events import RATE, Joins, noisy, record, write_marks
from benchmarks.measuring import Rows, probe, run_module
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.errors import UserError
from sact_mm.video import iter_frames

# The frames a second of the video that is looped to ten hours. More would only add decoding to wait for.
LOOPED_RATE = 5


def _looped(video: Path, times: int) -> Path:
    """Repeat a video without encoding it again."""
    path = video.with_stem("looped")
    with av.open(str(video)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(each), each.is_keyframe) for each in source.demux(video=0) if each.size]
        for at, (data, key) in enumerate(packets * times):
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, LOOPED_RATE), key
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


def fitting(marks: str, hours: float) -> float:
    """Return the seconds to fit and check a step model on some marked recordings' steps, repeated with noise."""
    from sact_mm.apis import FewShotInferencer

    learner, rng = FewShotInferencer().fit(marks).events, np.random.default_rng(0)
    assert learner is not None
    examples, seconds = list[Any](), 0.0
    for each in cycle(learner.examples):
        if seconds >= 3600 * hours and len(examples) > 1:
            break
        steps = each.steps.copy()
        for name in ("place", "flow", "outline", "whole", "subject"):
            steps[name] *= rng.uniform(0.7, 1.3, steps[name].shape)
        examples.append(each._replace(steps=steps))
        seconds += steps["end"][-1]
    start = time.perf_counter()
    learner.fit(examples, learner.model.settings)
    return time.perf_counter() - start


def timings(rows: Rows, root: Path, pattern: str | None, scratch: Path, scale: float = 1.0) -> None:
    """Time the command on joined recordings, with the default model. Speeds include the command's start.

    Args:
        scale: A factor on the videos' lengths, for a quick trial.
    """
    joins, rng, saved = Joins(root, pattern), np.random.default_rng(0), scratch / "classifier.safetensors"
    env, taught, person = {"SACT_CACHE": str(scratch / "cache")}, joins.people[:-1][:3], joins.people[-1]
    ranges = [row for each in taught for row in record(scratch / f"{each}.mp4", joins.parts(each, rng, 0.3, 1), rng)]
    marks = write_marks(scratch / "marks.csv", ranges)
    run_module("sact_mm", "classify", marks, "--save", saved, env=env)

    def make(idle: float, seconds: int, rate: int = RATE) -> Path:
        frames = islice(
            noisy(cycle(joins.parts(person, rng, idle)), rng), 0, round(scale * seconds * RATE), RATE // rate
        )
        write_video(video := scratch / f"idle {idle}.mp4", frames, rate=rate)
        return video

    def measure(name: str, video: Path, classifier: Path = saved) -> None:
        out = scratch / "out.json"
        run = run_module("sact_mm", "classify", classifier, video, "--timeline", "--json", out, env=env)
        (found,) = json.loads(out.read_text(encoding="utf-8"))
        seconds = found["segments"][-1]["end"]
        title = f"events: {name} ({seconds:.0f} s, {sum(found['seconds'].values()) / seconds:.0%} in events)"
        rows.add(title, "x real time", [seconds / run.seconds], run)

    measure("a busy video", make(0.0, 300))
    measure("90% idle", make(0.9, 900))
    measure("a minute", minute := make(0.97, 60, LOOPED_RATE))
    measure("that minute, looped", looped := _looped(minute, math.ceil(600 * scale**2)))
    measure("that again, with a new classifier", looped, write_marks(scratch / "fewer.csv", ranges[1:]))
    for hours in (1, 10):
        seconds, run = probe("fit_steps", env, marks=marks, hours=hours * scale**2)
        rows.add(f"events: fit and check on {hours} h of marked recordings", "s", [seconds], run)
    delays, dropped = _latencies(saved, make(0.4, 60), scratch / "live.json")
    rows.add("events: live, from an event's end to its line", "s", delays)
    rows.add("events: live, frames dropped", "", [dropped])
