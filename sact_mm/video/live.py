"""Frames from a pipe, a camera or a network address, as they come.

A thread takes in the packets, still compressed, and the consumer decodes them. A live source cannot be made to wait,
so frames that have waited too long are decoded but not handed on. A file sent faster than real time waits instead.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from types import TracebackType

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from sact_mm.video import pyav_reader
from sact_mm.video.clock import SEAM_SECONDS
from sact_mm.video.connection import NetworkConnection, connection_for, is_live
from sact_mm.video.frame import DEFAULT_RATE, Frame, VideoError
from sact_mm.video.live_timing import ArrivalClock, LiveClock, Pace, is_bare_pictures, measure_period

__all__ = ["LiveSource", "is_live"]

# The thread reads no further ahead than this.
BUFFER_BYTES = 64 << 20
BUFFER_PACKETS = 2000
# Pictures without timestamps are watched for this long, to measure how fast they come.
MEASURE_SECONDS = 1.0
# Cameras send up to 60 pictures a second. What comes faster than this is a file.
FASTEST_CAMERA = 80


class LiveSource:
    """Iterate over it once, inside ``with``, for its frames. Their times count from the first.

    If the source breaks or stalls, a ``VideoError`` with the reason follows the frames that came.

    Args:
        address: ``-`` for standard input, ``camera:0`` or ``/dev/video0``, or an RTSP or HTTP address.
        timeout: Seconds of silence after which the source has stalled.
        max_lag: Seconds that a frame of a live source may wait before it is dropped.

    Attributes:
        name: What to call it in messages. It holds no password, nor a path, in which cameras take them.
        received: The frames decoded so far.
        dropped: Those of them that were not handed on.
    """

    def __init__(self, address: str, timeout: float = 10.0, max_lag: float = 3.0) -> None:
        self._connection = connection_for(address, timeout)
        self.name, self.max_lag = self._connection.name, max_lag
        self.received = self.dropped = 0
        self._pace = Pace()
        self._change = threading.Condition()
        self._packets: deque[tuple[av.Packet, float]] = deque()
        self._bytes = 0
        self._opened: tuple[InputContainer, VideoStream] | None = None
        self._has_size = self._ended = False
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._take_in, name="live video", daemon=True)

    def __enter__(self) -> "LiveSource":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the source. A silent network connection is closed when its timeout ends."""
        with self._change:
            self._connection.closed.set()
            self._change.notify_all()
        if self._thread.is_alive():
            self._thread.join(1)

    def __iter__(self) -> Iterator[Frame]:
        self._thread.start()
        try:
            with self._change:
                self._change.wait_for(lambda: self._opened or self._ended)
            if self._opened:
                yield from self._frames(*self._opened)
        except av.FFmpegError as error:
            self._failure = self._failure or f"{self.name} is damaged: {error.strerror}."
        finally:
            self.close()
        if not self.received:
            raise VideoError((self._failure or f"{self.name} sent no frames.") + self._connection.advice())
        if self._failure:
            raise VideoError(self._failure)

    def _frames(self, container: InputContainer, stream: VideoStream) -> Iterator[Frame]:
        arrival_clock = self._arrival_clock(container, stream)
        # A recording that is played over RTSP states its duration, and may have gaps.
        real_time = self._connection.real_time and not container.duration
        clock = arrival_clock or LiveClock(container, stream, self._pace, real_time=real_time)
        origin = None
        for frame in pyav_reader.decode(stream, self._waiting_packets(clock), clock, self.name):
            origin = frame.start if origin is None else origin
            self.received += 1
            cannot_wait = self._connection.real_time or arrival_clock is not None or self._pace.live
            if cannot_wait and self._is_late(clock.arrival):
                self.dropped += 1
            else:
                yield frame._replace(start=frame.start - origin)

    def _is_late(self, arrival: float) -> bool:
        """Whether a frame should make way for newer ones. The newest never does."""
        return bool(self._packets) and (time.monotonic() - arrival > self.max_lag or self._bytes > BUFFER_BYTES / 2)

    def _arrival_clock(self, container: InputContainer, stream: VideoStream) -> ArrivalClock | None:
        """Return a clock for a camera that sends pictures without timestamps, and None for any other source."""
        if self._connection.real_time or not is_bare_pictures(container):
            return None
        served = isinstance(self._connection, NetworkConnection)
        multipart = container.format.name == "mpjpeg"
        if self._has_size and not multipart:  # Some cameras state a made-up size for their multipart stream.
            return None
        with self._change:
            self._change.wait_for(lambda: self._packets or self._ended)
            self._change.wait_for(lambda: self._ended or not self._has_room(), MEASURE_SECONDS)
            arrivals = [arrival for _, arrival in self._packets]
        if not arrivals:
            return None
        period, backlog = measure_period(arrivals, self._connection.first_heard)
        web_camera = served and multipart and not self._has_size
        if web_camera or period > 1 / FASTEST_CAMERA:
            return ArrivalClock(container, stream, period, backlog)
        return None

    def _waiting_packets(self, clock: LiveClock) -> Iterator[av.Packet]:
        """Yield the packets that the thread has taken in, and tell the clock when each came."""
        while True:
            with self._change:
                self._change.wait_for(lambda: self._packets or self._ended)
                if self._connection.closed.is_set():
                    return
                if not self._packets:
                    break
                packet, clock.arrival = self._packets.popleft()
                self._bytes -= packet.size
                self._change.notify_all()
            yield packet
        yield av.Packet()  # An empty one brings out the frames that the decoder still holds.

    def _take_in(self) -> None:
        """Open the source and read it to its end. This runs in the thread."""
        container = None
        try:
            container = self._connection.open()
            stream = pyav_reader.main_stream(container, self.name)
            stream.thread_type = "SLICE"  # Threads that take whole frames would hold some back.
            with self._change:
                self._opened, self._has_size = (container, stream), (container.size or 0) > 0
                self._change.notify_all()
            self._fill(container, stream)
            self._failure = self._connection.why_ended(container)
        except Exception as error:  # Its text may hold the address, so the error itself goes no further.
            self._failure = self._connection.why_failed(error, opened=container is not None)
        with self._change:
            self._ended = True
            self._change.notify_all()
        self._connection.closed.wait()  # The consumer's decoder belongs to the container.
        if container is not None:
            container.close()

    def _fill(self, container: InputContainer, stream: VideoStream) -> None:
        """Queue each packet with the time at which it came, and measure the source's pace."""
        period, unit = 1 / float(stream.guessed_rate or DEFAULT_RATE), float(stream.time_base or 0)
        asked, last_dts = time.monotonic(), None
        for packet in self._connection.packets(container, stream):
            arrival = time.monotonic()
            step = period if packet.dts is None or last_dts is None else (packet.dts - last_dts) * unit
            if not 0 <= step <= SEAM_SECONDS:  # A jump of the timestamps says nothing about the pace.
                step = period
            self._pace.note(step, arrival - asked, self._connection.wait)
            with self._change:
                self._packets.append((packet, arrival))
                self._bytes += packet.size
                self._change.notify_all()
                self._change.wait_for(lambda: self._connection.closed.is_set() or self._has_room())
            if self._connection.closed.is_set():
                return
            asked, last_dts = time.monotonic(), packet.dts
            self._pace.held_up(asked - arrival)

    def _has_room(self) -> bool:
        return self._bytes < BUFFER_BYTES and len(self._packets) < BUFFER_PACKETS
