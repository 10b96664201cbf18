"""Reading chosen frames from a video file, a folder of frames or an array."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sact_mm.errors import UserError
from sact_mm.utils.addresses import hide_passwords
from sact_mm.video.finding import frame_files
from sact_mm.video.frame import DEFAULT_RATE, ArrayPicture, Frame, VideoError, check_size
from sact_mm.video.stills import ImagePicture, is_deep
from sact_mm.video.stream_address import is_address

Source = str | Path | np.ndarray

DECODERS = ("pyav", "decord")
MAX_FRAMES = 500_000


class Clip(NamedTuple):
    """Frames taken from a clip.

    Attributes:
        frames: One array for each index, none shared, so that each can be changed in place.
        indices: Their numbers in the clip.
        total: The number of frames that decode.
        seconds: From the start of its first frame to the end of its last.
    """

    frames: list[np.ndarray]
    indices: list[int]
    total: int
    seconds: float


def _name(source: Source) -> str:
    return "The array" if isinstance(source, np.ndarray) else str(source)


def _stills(source: Source) -> np.ndarray | list[Path] | None:
    """Return the frames of an array or the images of a folder, and None for a video file."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 4 or source.shape[3] != 3 or not source.size:
            raise VideoError(f"An array must be uint8 (frame, height, width, RGB); got {source.dtype} {source.shape}.")
        check_size(_name(source), source.shape[2], source.shape[1])
        return source
    if is_address(str(source)):
        raise VideoError(f"{hide_passwords(str(source))} is an address, not a file. Read it with LiveSource.")
    path = Path(source)
    try:
        if path.is_dir():
            return frame_files(path)
        if not path.is_file():
            raise VideoError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
        if not path.stat().st_size:
            raise VideoError(f"{path} is empty.")
    except OSError as error:
        raise VideoError(f"{path} cannot be read: {error.strerror}.") from error
    return None


def iter_frames(source: Source, fps: float | None = None) -> Iterator[Frame]:
    """Stream a clip of any length from start to end. Files are read with PyAV.

    Args:
        fps: The frame rate of an array or a folder of frames, 25 by default. A video file keeps its own.
    """
    from sact_mm.video import pyav_reader

    rate = DEFAULT_RATE if fps is None else fps
    if not isinstance(rate, Real) or not 0 < float(rate) < math.inf:
        raise UserError(f"fps must be a number above 0; got {fps!r}.")
    stills = _stills(source)
    if stills is None:
        return pyav_reader.frames(Path(str(source)))
    pictures = map(ArrayPicture, stills) if isinstance(stills, np.ndarray) else map(ImagePicture, stills)
    return (Frame(index / float(rate), 1 / float(rate), picture) for index, picture in enumerate(pictures))


def misread_by_version_1(path: Path) -> bool:
    """Whether frames stored under ``READER_VERSION`` 1 show another picture than the clip gives now."""
    from sact_mm.video import pyav_reader

    return any(map(is_deep, frame_files(path)[:1])) if path.is_dir() else not pyav_reader.probe(path).plain


def _check_length(source: Source, total: int) -> int:
    if not total:
        raise VideoError(f"{_name(source)} holds no frames.")
    if total > MAX_FRAMES:
        raise VideoError(f"{_name(source)} is longer than the limit for one clip, {MAX_FRAMES:,} frames.")
    return total


def _estimate_length(source: Source) -> int:
    from sact_mm.video import pyav_reader

    stills = _stills(source)
    total = pyav_reader.count_packets(Path(str(source)), MAX_FRAMES + 1) if stills is None else len(stills)
    return _check_length(source, total)


def _take(
    frames: Iterator[Frame], indices: Sequence[int], short_side: int | None
) -> tuple[dict[int, np.ndarray], int, float]:
    wanted, kept, total, first, seconds = set(indices), {}, 0, 0.0, 0.0
    for total, frame in enumerate(frames, 1):
        first = frame.start if total == 1 else first
        seconds = frame.start + frame.duration - first
        if total - 1 in wanted:
            kept[total - 1] = frame.pixels(short_side)
    return kept, total, seconds


def read_clip(
    source: Source,
    choose: Callable[[int], Sequence[int]],
    *,
    decoder: str = "pyav",
    total: int | None = None,
    short_side: int | None = None,
    fps: float | None = None,
) -> Clip:
    """Decode a clip in order, and keep only the frames that ``choose`` picks.

    Args:
        choose: Maps the number of frames to the indices wanted. Counts in a file are only hints, so it
            is called again if the count proves wrong.
        decoder: ``pyav`` or ``decord``; it matters for video files only.
        total: The number of frames that decode, if known from an earlier read.
        short_side: Scale each kept frame's shorter side to this.
        fps: The frame rate of an array or a folder of frames.
    """
    if decoder not in DECODERS:
        raise UserError(f"decoder must be one of {DECODERS}; got {decoder!r}.")
    stream, timed = partial(iter_frames, source, fps), None
    if decoder == "decord" and _stills(source) is None:
        from sact_mm.video import decord_reader

        if not total:  # decord trusts headers, so it must be told where the clip ends.
            _, _, total, timed = read_clip(source, lambda _: [])
        stream = partial(decord_reader.frames, Path(str(source)), total)
    expected = total or _estimate_length(source)
    indices = list(choose(expected))
    kept, total, seconds = _take(stream(), indices, short_side)
    if _check_length(source, total) != expected:
        indices = list(choose(total))
        kept, total, seconds = _take(stream(), indices, short_side)
    if outside := [index for index in indices if index not in kept]:
        raise VideoError(f"{_name(source)} has {total} frames, so it has no frame {outside[0]}.")
    if len({frame.shape for frame in kept.values()}) > 1:
        raise VideoError(f"{_name(source)} changes the size of its frames part of the way through.")
    last_use = {index: at for at, index in enumerate(indices)}
    frames = [kept[index] if last_use[index] == at else kept[index].copy() for at, index in enumerate(indices)]
    return Clip(frames, indices, total, timed or seconds)


def read_frames(source: Source, indices: Sequence[int], decoder: str = "pyav") -> np.ndarray:
    """Return the given frames as upright uint8 ``(frame, height, width, RGB)``.

    Indices start at 0, and may repeat and come in any order.
    """
    if not len(indices):
        raise UserError(f"No frames were asked of {_name(source)}.")
    return np.stack(read_clip(source, lambda _: indices, decoder=decoder).frames)
