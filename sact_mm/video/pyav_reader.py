"""Reading a video in order with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from sact_mm.video.frame import DEFAULT_RATE, MAX_SIDE, Frame, VideoError, check_size

# FFmpeg also opens playlists, which name other files and addresses, and shows text files as video.
NOT_VIDEO = frozenset({"concat", "dash", "hls", "tty"})
THREADED_AREA = 1280 * 720


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        with av.open(
            str(path.absolute()),
            metadata_errors="ignore",
            options={"protocol_whitelist": "file", "max_pixels": str((MAX_SIDE + 128) ** 2)},
        ) as container:
            streams = [each for each in container.streams.video if not each.disposition & Disposition.attached_pic]
            if not streams or container.format.name in NOT_VIDEO or streams[0].codec_context is None:
                raise VideoError(f"{path} holds no video.")
            check_size(path, streams[0].width, streams[0].height)
            yield container, streams[0]
    except av.FFmpegError as error:
        raise VideoError(f"{path} is damaged or is not a video: {error.strerror}.") from error


def _pixels(frame: av.VideoFrame) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


def count_packets(path: Path, limit: int) -> int:
    """Count up to ``limit`` packets without decoding them: nearly always the number of frames."""
    with _open(path) as (container, stream):
        packets = (packet for packet in container.demux(stream) if packet.size and not packet.is_discard)
        return sum(1 for _ in islice(packets, limit))


def frames(path: Path) -> Iterator[Frame]:
    """Decode from start to end."""
    with _open(path) as (container, stream):
        large = stream.width * stream.height >= THREADED_AREA
        stream.thread_type = "AUTO"
        stream.thread_count = 0 if large else 1
        period = 1 / float(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
        # AVI has no presentation times; its frames are evenly spaced.
        timed = container.format.name != "avi"
        origin, start = None, -period
        for frame in container.decode(stream):
            check_size(path, frame.width, frame.height)
            if timed and frame.time is not None:
                origin = frame.time if origin is None else origin
                start = max(start, frame.time - origin)
            else:
                start += period
            duration = (
                float(frame.duration * frame.time_base) if timed and frame.duration and frame.time_base else period
            )
            yield Frame(start, duration, partial(_pixels, frame))
