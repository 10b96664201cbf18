"""When a player shows each frame, from the stamps that a stream carries."""

import math

import av
from av.container import InputContainer
from av.format import Flags
from av.video.stream import VideoStream

from sact_mm.video.frame import DEFAULT_RATE

# Where recordings can be joined end to end, the ffmpeg command takes a longer gap for a seam.
SEAM_SECONDS = 10
# A shorter step back, in any other format, is frames stamped out of order.
REORDER_SECONDS = 1


class _Timestamps:
    """Counts how often one kind of timestamp has failed to rise."""

    def __init__(self) -> None:
        self.faults = 0
        self._last: int | None = None

    def note(self, stamp: int | None) -> None:
        if stamp is None:
            return
        if self._last is not None and stamp <= self._last:
            self.faults += 1
        self._last = stamp


class Clock:
    """Gives times that never go back. Show it every frame, in order."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self.period = 1 / float(stream.guessed_rate or stream.average_rate or DEFAULT_RATE)
        self._unit = float(stream.time_base or 0)
        self._seams = bool(container.format.flags & Flags.ts_discont.value)  # type: ignore[operator]
        # AVI stamps only the order of decoding, and counts in slots of which some may be empty.
        self._slots = container.format.name == "avi"
        self._offset = None if container.start_time is None else -container.start_time / av.time_base
        self._pts, self._dts = _Timestamps(), _Timestamps()
        self._start: float | None = None
        self._end = 0.0

    def time(self, frame: av.VideoFrame, first_packet: int | None) -> tuple[float, float]:
        """Return the frame's start and its stated duration. ``first_packet`` is the stream's first decoding stamp."""
        stamp, start = self._stamp(frame), self._end
        if stamp is not None:
            if self._slots and self._start is None:  # The decoder's delay is no part of the film.
                self._offset = max(0, first_packet or 0) * self._unit - stamp
            if self._offset is None or self._jumps(stamp + self._offset):
                self._offset = self._expected_start() - stamp
            start = max(stamp + self._offset, self._start or 0.0)
        duration = frame.duration * self._unit if frame.duration > 0 and not self._slots else self.period
        self._start, self._end = start, start + duration
        return start, duration

    def _expected_start(self) -> float:
        """Return where the next frame belongs if its timestamp cannot be believed."""
        return self._end

    def _longest_gap(self) -> float:
        """Return the most seconds without a frame that are believed."""
        return SEAM_SECONDS if self._seams else math.inf

    def _jumps(self, time: float) -> bool:
        """Whether the timestamps have started anew, from an earlier or a much later time."""
        if time > self._expected_start() + self._longest_gap():
            return True
        if self._start is None:
            return time < 0
        return time <= self._start - (0 if self._seams else REORDER_SECONDS)

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        """Trust the stamp for showing (pts), unless it has gone back more often than the one for decoding (dts)."""
        self._pts.note(frame.pts)
        self._dts.note(frame.dts)
        use_dts = self._slots or frame.pts is None or self._pts.faults > self._dts.faults
        stamp = frame.dts if use_dts else frame.pts
        return None if stamp is None else stamp * self._unit
