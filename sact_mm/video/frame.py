"""What every reader yields, and the limits that all of them keep."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sact_mm.errors import UserError

MAX_SIDE = 8192
MAX_ASPECT = 16
DEFAULT_RATE = 25.0


class VideoError(UserError):
    """A clip cannot be read. The message names it."""


class Frame(NamedTuple):
    """A decoded frame, not yet converted.

    Attributes:
        start: Seconds from the first frame.
        duration: Seconds for which it is shown.
        pixels: Converts it to upright uint8 ``(height, width, RGB)``.
    """

    start: float
    duration: float
    pixels: Callable[[], np.ndarray]


def check_size(name: object, width: int, height: int) -> None:
    """Refuse frames beyond the stated limit."""
    if max(width, height) > MAX_SIDE:
        raise VideoError(f"{name} has frames of {width} x {height}; the limit is {MAX_SIDE} pixels a side.")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise VideoError(f"{name} has frames of {width} x {height}; one side may be {MAX_ASPECT} times the other.")
