"""Time in a live source: whether it keeps to real time, and when its frames happened."""

import math
from collections import deque
from collections.abc import Sequence

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from sact_mm.video.clock import SEAM_SECONDS, Clock

# A pipe or an HTTP stream may be a recording with gaps. A longer jump is a clock that was set, as for summer time.
LONGEST_GAP_SECONDS = 600
# A decoder holds back at most this many frames, so one of the latest so many came without that delay.
RECENT_FRAMES = 17
# Packets that come this soon after the first one were read while FFmpeg was still finding out the format.
BACKLOG_SECONDS = 0.05


class Pace:
    """Tells a live source from a fast one: it keeps its reader waiting, and does not gain on the wall clock."""

    # Seconds that a live source may gain, as the network delays its packets unevenly.
    GAIN = 0.25
    # Seconds of waiting after which a source counts as live.
    PATIENCE = 1.5
    # One long wait may be a slow disk, so it counts for no more than this.
    LONGEST_WAIT = 0.5

    def __init__(self) -> None:
        self._gained = self._waited = 0.0

    @property
    def live(self) -> bool:
        return self._waited >= self.PATIENCE

    def note(self, duration: float, elapsed: float, wait: float) -> None:
        """Take in that ``duration`` seconds of video took ``elapsed`` to read, ``wait`` of it for the source."""
        self._gained += duration - elapsed
        self._waited += min(wait, self.LONGEST_WAIT)
        if self._gained > self.GAIN:
            self._gained = self._waited = 0.0

    def held_up(self, seconds: float) -> None:
        """Take in that nothing was read for a while. A live source will make that up, and is no faster for it."""
        if self.live:
            self._gained -= seconds


class LiveClock(Clock):
    """Follows a stream's timestamps, and goes by the wall clock where the sender's clock was set.

    Args:
        real_time: Whether the source cannot run ahead of the wall clock.

    Attributes:
        arrival: Set it to when the packet being decoded came, by ``time.monotonic``.
    """

    def __init__(self, container: InputContainer, stream: VideoStream, pace: Pace, *, real_time: bool) -> None:
        super().__init__(container, stream)
        self.arrival = 0.0
        self._pace, self._real_time = pace, real_time
        # For each recent frame, its time in the video less its arrival. The largest was delayed the least.
        self._leads: deque[float] = deque(maxlen=RECENT_FRAMES)

    def time(self, frame: av.VideoFrame, first_packet: int | None) -> tuple[float, float]:
        start, duration = super().time(frame, first_packet)
        self._leads.append(start - self.arrival)
        return start, duration

    def _longest_gap(self) -> float:
        if self._real_time:
            return SEAM_SECONDS
        return LONGEST_GAP_SECONDS if self._seams or self._pace.live else math.inf

    def _expected_start(self) -> float:
        if self._leads and (self._real_time or self._pace.live):
            return max(self._end, self.arrival + max(self._leads))
        return self._end


class ArrivalClock(LiveClock):
    """Times the pictures of a camera that sends no timestamps by when they arrive.

    Args:
        period: The usual seconds between two pictures.
        backlog: How many of the first pictures piled up while the source was opened. They are spaced by ``period``.
    """

    def __init__(self, container: InputContainer, stream: VideoStream, period: float, backlog: int) -> None:
        super().__init__(container, stream, Pace(), real_time=True)
        self.period, self._backlog = period, backlog

    def time(self, frame: av.VideoFrame, first_packet: int | None) -> tuple[float, float]:
        self._backlog = max(0, self._backlog - 1)
        self._start = max(self.arrival - self._backlog * self.period, self._start or -math.inf)
        return self._start, self.period


def is_bare_pictures(container: InputContainer) -> bool:
    """Whether a stream is one image after another. It has no timestamps, and FFmpeg makes up 25 a second."""
    return container.format.name in ("mjpeg", "mpjpeg") or container.format.name.endswith("_pipe")


def measure_period(arrivals: Sequence[float], first_heard: float) -> tuple[float, int]:
    """From when a source's first packets came, return the seconds between two, and how many came at once at first."""
    backlog = sum(arrival - arrivals[0] < BACKLOG_SECONDS for arrival in arrivals)
    later = arrivals[backlog:]
    if len(later) > 1:
        return (later[-1] - later[0]) / (len(later) - 1), backlog
    return (arrivals[-1] - first_heard) / len(arrivals), backlog
