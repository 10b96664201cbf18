"""What every reader yields, and the limits that all of them keep."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from sact_mm.errors import UserError
from sact_mm.video.scaling import Size, resize, with_short_side

# Rises whenever some file's frames change. Whatever stores pixels, or features made from them, keys them by it.
READER_VERSION = 2
MAX_SIDE = 8192
MAX_ASPECT = 16
DEFAULT_RATE = 25.0


class VideoError(UserError):
    """A clip cannot be read. The message names it."""


class Picture(Protocol):
    """An image that costs nothing more until it is rendered."""

    @property
    def size(self) -> Size:
        """Width and height, as shown."""

    def render(self, size: Size) -> np.ndarray:
        """Return a new upright uint8 ``(height, width, RGB)`` array."""


class ArrayPicture(NamedTuple):
    """A picture that is already uint8 RGB."""

    array: np.ndarray

    @property
    def size(self) -> Size:
        return self.array.shape[1], self.array.shape[0]

    def render(self, size: Size) -> np.ndarray:
        return self.array.copy() if size == self.size else resize(self.array, *size)


class Frame(NamedTuple):
    """A decoded frame, not yet converted.

    Attributes:
        start: Seconds on a player's clock. The first frame is later than 0 if the sound starts before it.
        duration: Seconds for which it is shown.
    """

    start: float
    duration: float
    picture: Picture

    @classmethod
    def of(cls, array: np.ndarray, start: float, duration: float) -> "Frame":
        """Wrap a uint8 ``(height, width, RGB)`` array."""
        return cls(start, duration, ArrayPicture(array))

    @property
    def size(self) -> Size:
        """Width and height, as shown."""
        return self.picture.size

    def pixels(self, short_side: int | None = None, size: Size | None = None) -> np.ndarray:
        """Convert to upright uint8 ``(height, width, RGB)``. Asking for a small picture makes a large one cheap.

        Args:
            short_side: Scale the shorter side to this, keeping the shape.
            size: Or scale to this width and height.
        """
        return self.picture.render(size or (with_short_side(self.size, short_side) if short_side else self.size))


class Guarded:
    """Frames that end where reading them fails, so that work in progress is finished before ``check`` raises."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self.frames = frames
        self.error: VideoError | None = None

    def __iter__(self) -> Iterator[Frame]:
        try:
            yield from self.frames
        except VideoError as error:
            self.error = error

    def check(self) -> None:
        if self.error is not None:
            raise self.error


def check_size(name: object, width: int, height: int) -> None:
    """Refuse frames beyond the stated limit."""
    if max(width, height) > MAX_SIDE:
        raise VideoError(f"{name} has frames of {width} x {height}; the limit is {MAX_SIDE} pixels a side.")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise VideoError(f"{name} has frames of {width} x {height}; one side may be {MAX_ASPECT} times the other.")
