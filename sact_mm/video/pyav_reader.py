"""Reading a video in order with PyAV."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from sact_mm.video.clock import Clock
from sact_mm.video.frame import MAX_SIDE, Frame, VideoError, check_size
from sact_mm.video.pictures import DecodedPicture, View
from sact_mm.video.scaling import Size

# FFmpeg also opens playlists, which name other files and addresses, and shows text files as video.
NOT_VIDEO = frozenset(
    {"concat", "dash", "hls", "imf", "lavfi", "rtp", "sdp", "vobsub", "adf", "bin", "idf", "tty", "xbin"}
)
FORMATS = ",".join(av.formats_available - NOT_VIDEO)
PIXEL_LIMIT = {"max_pixels": str((MAX_SIDE + 128) ** 2)}
PYAV_17 = av.__version__.startswith("17.")
THREADED_AREA = 1280 * 720
MAX_DAMAGED_SHARE = 0.1


def open_safely(source: Any, protocols: str, timeout: float | None = None, **options: str) -> InputContainer:
    """Open an input so that it can lead to no other. ``options`` go to FFmpeg."""
    options.update(protocol_whitelist=protocols, format_whitelist=FORMATS)
    options.update(pattern_type="none")  # Else an image called %d.jpg would stand for others.
    # Given options for its decoders here, PyAV 17 crashes on files that declare their streams late, as .mpg does.
    limit = {} if PYAV_17 else PIXEL_LIMIT
    return av.open(source, "r", options=limit, container_options=options, metadata_errors="ignore", timeout=timeout)


def _videos(container: InputContainer) -> list[VideoStream]:
    return [each for each in container.streams.video if not each.disposition & Disposition.attached_pic]


def main_stream(container: InputContainer, name: str) -> VideoStream:
    """Choose the track that a player does: the default one, and among equals the largest."""
    streams = [each for each in _videos(container) if each.codec_context is not None]
    if not streams:
        raise VideoError(
            f"{name} holds no video in a known codec." if _videos(container) else f"{name} holds no video."
        )
    stream = max(streams, key=lambda each: (bool(each.disposition & Disposition.default), each.width * each.height))
    check_size(name, stream.width, stream.height)
    stream.codec_context.options = dict(PIXEL_LIMIT)
    # PyAV 17 leaves a closed decoder to the garbage collector, which in a forked process waits for its threads.
    stream.thread_count = 0 if stream.width * stream.height >= THREADED_AREA and not PYAV_17 else 1
    return stream


@contextmanager
def _open(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        with open_safely(str(path.absolute()), "file") as container:
            yield container, main_stream(container, str(path))
    except VideoError:
        raise
    except PermissionError as error:
        raise VideoError(f"{path} cannot be read: {error.strerror}.") from error
    except Exception as error:  # Not all of PyAV's errors are its own kind.
        raise VideoError(f"{path} is damaged or is not a video: {getattr(error, 'strerror', error)}.") from error


def holds_video(path: Path) -> bool:
    """Whether a file's content, whatever its name, is more than one picture."""
    try:
        return count_packets(path, 2) == 2 and bool(probe(path))
    except VideoError:
        return False


def count_packets(path: Path, limit: int) -> int:
    """Count up to ``limit`` packets without decoding them: nearly always the number of frames."""
    with _open(path) as (container, stream):
        packets = (packet for packet in container.demux(stream) if packet.size and not packet.is_discard)
        return sum(1 for _ in islice(packets, limit))


def decode(stream: VideoStream, packets: Iterable[av.Packet], clock: Clock, name: str) -> Iterator[Frame]:
    """Yield each frame as soon as it is decoded, with the duration that the stream states.

    As in a player, a packet that does not decode is passed over. The error is raised after the last frame if
    the stream ends in such packets, or has many after its first picture.
    """
    view, first_packet, failure = None, None, None
    failed = shown = 0
    mended = True  # Whether a packet has decoded since the last one that did not.
    for packet in packets:
        first_packet = packet.dts if first_packet is None else first_packet
        try:
            decoded = stream.decode(packet)
            mended = mended or bool(packet.size)
        except av.InvalidDataError as error:
            failure, mended = error, False
            if shown:  # A stream that starts between keyframes is not damaged.
                failed += 1
            continue
        for frame in decoded:
            check_size(name, frame.width, frame.height)
            view = view or View.of(name, frame, stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio)
            shown += 1
            yield Frame(*clock.time(frame, first_packet), DecodedPicture(frame, view))
    if failure and (not mended or not shown or failed > MAX_DAMAGED_SHARE * shown):
        raise failure


def frames(path: Path) -> Iterator[Frame]:
    """Decode from start to end. A frame lasts until the next one starts."""
    with _open(path) as (container, stream):
        stream.thread_type = "AUTO"
        held = None
        for frame in decode(stream, container.demux(stream), Clock(container, stream), str(path)):
            if held is not None:
                yield Frame(held.start, frame.start - held.start, held.picture)
            held = frame
        if held is not None:
            yield held


class Probe(NamedTuple):
    """What kind of video a file holds.

    Attributes:
        tracks: The number of video tracks.
        plain: Whether it shows the first track, and that needs only converting to RGB and turning.
    """

    container: str
    codec: str
    tracks: int
    plain: bool
    size: Size


def probe(path: Path) -> Probe:
    """Decode the first frame only."""
    with _open(path) as (container, stream):
        stream.thread_count = 1
        for frame in decode(stream, container.demux(stream), Clock(container, stream), str(path)):
            first, tracks = cast("DecodedPicture", frame.picture), _videos(container)
            plain = first.plain and stream.index == tracks[0].index
            return Probe(container.format.name, stream.codec.canonical_name, len(tracks), plain, first.size)
    raise VideoError(f"{path} holds no frames.")
