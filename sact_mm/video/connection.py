"""Opening a pipe, a camera or a network address, and saying why it ended without giving away a password."""

import errno
import math
import os
import re
import select
import ssl
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator
from types import SimpleNamespace

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from sact_mm.errors import UserError
from sact_mm.video.frame import VideoError
from sact_mm.video.pyav_reader import open_safely
from sact_mm.video.stream_address import StreamAddress, is_address

CAMERA = re.compile(r"(?:camera:|/dev/video)(\d+)")
# FFmpeg would listen for five seconds or more before it gave the first frame.
QUICK_START = {"analyzeduration": "1000000", "fpsprobesize": "0"}
# FFmpeg checks that an HTTP body came whole only if it may reconnect. With no retries, a break is then an error.
REPORT_BREAKS = {"reconnect": "1", "reconnect_streamed": "1", "reconnect_max_retries": "0"}
# ``httpproxy`` is the tunnel that carries an encrypted stream through a proxy.
NETWORK_PROTOCOLS = "http,https,tcp,tls,httpproxy"
# A wait for a pipe notices within this time that the connection was closed.
POLL_SECONDS = 0.1


def is_live(text: object) -> bool:
    """Whether what the user typed names a pipe, a camera or an address. Never ask it of a line from a file.

    An address of any protocol counts, so that none is taken for a file. ``LiveSource`` refuses those it cannot read.
    """
    return isinstance(text, str) and (text.strip() == "-" or bool(CAMERA.fullmatch(text.strip())) or is_address(text))


class Connection:
    """Opens one live source, and explains its failures. Its subclasses are the kinds of source.

    Attributes:
        name: What messages call the source.
        real_time: Whether this kind of source always sends frames as they happen.
        closed: Set it to stop waiting for a pipe.
        first_heard: When the source began to send, as nearly as is known, by ``time.monotonic``.
        wait: Seconds for which the source kept the reader waiting for the latest packet.
    """

    real_time = False
    # What to try when the source sends something other than video.
    format_advice = ""

    def __init__(self, name: str, timeout: float) -> None:
        if not 0 < timeout < math.inf:
            raise UserError(f"timeout must be a number of seconds above 0; got {timeout!r}.")
        self.name, self.timeout = name, timeout
        self.closed = threading.Event()
        self.first_heard = self.wait = 0.0
        self._stalled = False
        self._error: Exception | None = None

    def open(self) -> InputContainer:
        raise NotImplementedError

    def packets(self, container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
        """Yield the stream's packets as they come, and keep ``wait`` up to date."""
        asked = time.monotonic()
        for packet in container.demux(stream):
            if packet.size:
                self.wait = time.monotonic() - asked
                yield packet
                asked = time.monotonic()

    def advice(self) -> str:
        """Say what to try when nothing could be read."""
        unreadable = self._error is None or isinstance(self._error, ValueError | EOFError)
        return self.format_advice if unreadable and not (self.real_time or self._stalled) else ""

    def why_ended(self, container: InputContainer | None) -> str | None:
        """Say what is wrong with an end that FFmpeg took for a clean one, if anything is."""
        if self._stalled:
            return f"{self.name} has stalled: no video came for {self.timeout:g} s."
        if self.real_time and container is not None and not container.duration:
            return f"{self.name} broke off: it stopped sending."
        return None

    def why_failed(self, error: Exception, *, opened: bool) -> str:
        """Put an error into words. Only FFmpeg's fixed phrase is used, since its full text repeats the address."""
        # A traceback would keep a camera's last packet until after the camera has closed.
        self._error = error.with_traceback(None)
        self._stalled |= isinstance(error, av.ExitError | TimeoutError)
        if stall := self.why_ended(None):
            return stall
        if isinstance(error, VideoError):
            return str(error)
        reason = getattr(error, "strerror", None) or type(error).__name__
        return f"{self.name} {'broke off' if opened else 'cannot be opened'}: {reason}."


class CameraConnection(Connection):
    """A camera that is plugged into this computer."""

    real_time = True

    def __init__(self, name: str, number: str, timeout: float) -> None:
        super().__init__(name, timeout)
        self._number = number

    def open(self) -> InputContainer:
        if sys.platform == "darwin":
            return av.open(self._number, "r", format="avfoundation", options={"framerate": "30"}, timeout=self.timeout)
        if sys.platform != "linux":
            raise VideoError(f"{self.name} cannot be opened on this system. Pipe it in with the ffmpeg command.")
        return av.open(f"/dev/video{self._number}", "r", format="v4l2", timeout=self.timeout)

    def packets(self, container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
        """Yield copies. A packet, and a raw frame decoded from it, lie in memory that goes when the camera closes."""
        for packet in super().packets(container, stream):
            copy = av.Packet(packet.size)
            copy.update(packet)  # type: ignore[arg-type]  # It takes any buffer.
            copy.pts, copy.dts, copy.duration = packet.pts, packet.dts, packet.duration
            yield copy


class NetworkConnection(Connection):
    """An RTSP or HTTP address."""

    format_advice = " The address must give the video itself, not a page or a playlist."

    def __init__(self, address: StreamAddress, timeout: float) -> None:
        super().__init__(address.name, timeout)
        self._address = address
        self.real_time = address.scheme in ("rtsp", "rtsps")

    def open(self) -> InputContainer:
        options = {"rtsp_transport": "tcp", "tls_verify": "1", **QUICK_START, **REPORT_BREAKS}
        if trusted := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = trusted
        if self._address.scheme == "https":
            # Left alone, FFmpeg would use http_proxy. It connects directly if this is not an http:// address.
            options["http_proxy"] = urllib.request.getproxies_environment().get("https", "none")
        self.first_heard = time.monotonic()
        return open_safely(self._address.url, NETWORK_PROTOCOLS, self.timeout, **options)

    def advice(self) -> str:
        encrypted = self._address.scheme in ("https", "rtsps")
        if encrypted and isinstance(self._error, OSError) and self._error.errno == errno.EIO:
            return " If it has a certificate of its own, set SSL_CERT_FILE to that."
        return super().advice()


class PipeConnection(Connection):
    """Standard input."""

    format_advice = " A pipe needs a format that plays from its start, such as ffmpeg's -f mpegts or -f nut."

    def __init__(self, timeout: float) -> None:
        super().__init__("standard input", timeout)
        self._seconds_empty = 0.0

    def open(self) -> InputContainer:
        if sys.stdin is None or sys.stdin.isatty():
            raise VideoError("Nothing is piped to standard input.")
        self._descriptor = sys.stdin.fileno()
        self._wait_for_data()
        self.first_heard = time.monotonic()
        return open_safely(SimpleNamespace(read=self._read), "none", None, **QUICK_START)

    def packets(self, container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
        """Count only the time at an empty pipe as waiting, so that a busy computer is not taken for a slow source."""
        self._seconds_empty = 0.0
        for packet in super().packets(container, stream):
            self.wait, self._seconds_empty = self._seconds_empty, 0.0
            yield packet

    def _read(self, size: int) -> bytes:
        """Read what has come. A stall reads as the end, so that FFmpeg gives up the frames that it holds."""
        return os.read(self._descriptor, size) if self._wait_for_data() else b""

    def _wait_for_data(self) -> bool:
        """Wait until the pipe can be read. Return False if it stalls, or the connection is closed."""
        if self.closed.is_set() or self._stalled:
            return False
        if self._has_data(0):
            return True
        began = time.monotonic()
        while not self._has_data(POLL_SECONDS):
            self._stalled = time.monotonic() - began > self.timeout
            if self.closed.is_set() or self._stalled:
                return False
        self._seconds_empty += time.monotonic() - began
        return True

    def _has_data(self, seconds: float) -> bool:
        return os.name == "nt" or bool(select.select([self._descriptor], [], [], seconds)[0])  # Windows cannot poll.


def connection_for(text: str, timeout: float) -> Connection:
    """Choose the kind of connection for what the user typed. Nothing is opened yet."""
    text = text.strip() if is_live(text) else ""
    if text == "-":
        return PipeConnection(timeout)
    if camera := CAMERA.fullmatch(text):
        return CameraConnection(text, camera[1], timeout)
    return NetworkConnection(StreamAddress.parse(text), timeout)
