"""Cutting marked time ranges into small clips, with one pass over each recording."""

import io
import re
import statistics
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np

from sact_mm.datasets.annotations import Range
from sact_mm.datasets.prepared import clip_digest
from sact_mm.errors import UserError
from sact_mm.utils.files import atomic_path, value_digest
from sact_mm.utils.parallel import map_ahead
from sact_mm.utils.progress import progress
from sact_mm.video import READER_VERSION, Frame, VideoError, iter_frames

FOLDER = "clips"
# People round the end of a range up, so it may lie this many seconds past the end of its recording.
SLACK = 0.5
# The length of a marked moment's clip, when no range shows how long an action lasts.
MOMENT_SECONDS = 2.0
# Full colour resolution allows odd sizes. At this quality real footage changes by about 1.5 levels of 255.
CODEC, PIXELS, OPTIONS = "libx264", "yuv444p", {"crf": "16", "preset": "veryfast"}
TICK = Fraction(1, 1000)
# With the times and the digest, a name stays within the 255 bytes that file systems allow.
LONGEST_STEM = 40


class Cutting(NamedTuple):
    """How ranges are cut.

    Attributes:
        folder: Where the clips go.
        short_side: A larger recording is shrunk to this.
        fps: The rate of folders of frames, and of Label Studio's frame numbers.
        workers: Recordings that are read at once.
    """

    folder: Path
    short_side: int
    fps: float | None
    workers: int


class Cut(NamedTuple):
    """The seconds to cut for a mark: its own, or for a marked moment those around it."""

    mark: Range
    start: float
    end: float


def plan_cuts(marks: list[Range], cutting: Cutting) -> dict[Path, Cut]:
    """Give each mark its clip's path. The name follows from all that shapes the clip, so a clip is never stale."""
    recordings = list(dict.fromkeys(mark.video for mark in marks))
    digests = map_ahead(_digest, recordings, cutting.workers)
    shown = progress(digests, "Reading recordings", total=len(recordings), unit="recording")
    content = dict(zip(recordings, shown, strict=True))
    lengths = [mark.end - mark.start for mark in marks if mark.end > mark.start]
    usual_length = statistics.median(lengths) if lengths else MOMENT_SECONDS
    cuts: dict[Path, Cut] = {}
    for mark in marks:
        margin = usual_length / 2 if mark.start == mark.end else 0.0
        cut = Cut(mark, max(0.0, mark.start - margin), mark.end + margin)
        settings = [READER_VERSION, cutting.short_side, cutting.fps if mark.video.is_dir() else None]
        digest = value_digest([content[mark.video], cut.start, cut.end, mark.label, *settings])[:12]
        stem = re.sub(r"[^\w-]+", "_", mark.video.stem)[:LONGEST_STEM]
        cuts.setdefault(cutting.folder / f"{stem}_{cut.start:.2f}-{cut.end:.2f}_{digest}.mp4", cut)
    return cuts


def _digest(recording: Path) -> str:
    try:
        return clip_digest(recording)
    except OSError as error:
        raise UserError(f"{recording} cannot be read: {error.strerror}.") from error


class _ClipWriter:
    """Encodes frames at their own times, in memory. Only ``finish`` writes the file."""

    def __init__(self, first: Frame, pixels: np.ndarray) -> None:
        self.data = io.BytesIO()
        self.container = av.open(self.data, "w", "mp4")
        rate = 1 / max(TICK, Fraction(first.duration).limit_denominator(1001))
        self.stream = cast("av.VideoStream", self.container.add_stream(CODEC, rate=rate, options=OPTIONS))
        self.stream.height, self.stream.width = pixels.shape[:2]
        self.stream.pix_fmt, self.stream.thread_count, self.stream.codec_context.time_base = PIXELS, 1, TICK
        self.start, self.tick = first.start, -1

    def add(self, frame: Frame, pixels: np.ndarray) -> None:
        self.tick = max(self.tick + 1, round((frame.start - self.start) / TICK))
        picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
        picture.pts, picture.time_base = self.tick, TICK
        self.container.mux(self.stream.encode(picture))

    def finish(self, path: Path) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()
        with atomic_path(path) as partial:
            partial.write_bytes(self.data.getvalue())


def _write_clips(frames: Iterable[Frame], cuts: dict[Path, Cut], short_side: int, stop: threading.Event) -> None:
    """Write the frames whose middles lie in each cut. One too short for any gets a single frame.

    A mark that does not lie within the recording gets no file.
    """
    waiting = sorted(cuts, key=lambda path: (cuts[path].start, cuts[path].end), reverse=True)
    writers: dict[Path, _ClipWriter] = {}
    end = 0.0
    for frame in frames:
        middle, end = frame.start + frame.duration / 2, frame.start + frame.duration
        for path in [path for path in writers if cuts[path].end <= middle]:
            writers.pop(path).finish(path)
        if stop.is_set() or not (writers or waiting):
            return
        starting = []
        while waiting and (cuts[waiting[-1]].start <= middle or cuts[waiting[-1]].end <= end):
            starting.append(waiting.pop())
        if writers or starting:
            pixels = frame.pixels(min(short_side, *frame.size))
            for path in starting:
                if cuts[path].end > frame.start - frame.duration:  # It may have ended before the first picture.
                    writers[path] = _ClipWriter(frame, pixels)
            for writer in writers.values():
                writer.add(frame, pixels)
    for path, writer in writers.items():
        if cuts[path].mark.end <= end + SLACK:
            writer.finish(path)


def cut_clips(cuts: dict[Path, Cut], cutting: Cutting) -> dict[Path, str]:
    """Write each clip that does not exist yet. Return the reason for each one that cannot be written."""
    by_recording: dict[Path, dict[Path, Cut]] = {}
    for path, cut in cuts.items():
        if not path.exists():
            by_recording.setdefault(cut.mark.video, {})[path] = cut
    if not by_recording:
        return {}
    stop = threading.Event()

    def cut_recording(recording: Path) -> dict[Path, str]:
        own, reason = by_recording[recording], f"it does not lie within {recording}."
        try:
            _write_clips(iter_frames(recording, cutting.fps), own, cutting.short_side, stop)
        except VideoError as error:
            reason = str(error)
        missed = {path: cut.mark for path, cut in own.items() if not path.exists()}
        return {path: f"{mark.where}, {mark.start:g} to {mark.end:g} s: {reason}" for path, mark in missed.items()}

    with ThreadPoolExecutor(cutting.workers) as pool:
        try:
            results = pool.map(cut_recording, by_recording)
            shown = progress(results, "Cutting clips", total=len(by_recording), unit="recording")
            return {path: reason for errors in shown for path, reason in errors.items()}
        finally:
            stop.set()  # Or Ctrl-C would wait for the end of each recording.
