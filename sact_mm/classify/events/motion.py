"""Cheap analysis of where a video moves, which decides where the model runs."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sact_mm.utils.opencv import cv2
from sact_mm.video.frame import Frame
from sact_mm.video.scaling import resize

# Frames closer than this are passed over, which leaves 12 to 16 a second.
STEP = 0.06
# A frame shown for longer than this is a picture that stands, not a slow camera.
LONGEST_FRAME = 1.05
SHORT_SIDE = 360
SKETCH_AREA = 128 * 96
# Motion is change both since and within this many seconds.
LAG = 0.2
# A smaller share of the picture than this is never motion.
LEAST_ACTIVITY = 4e-4
# A cut is a leap this many times as large as any other within ``LAG``, and this much more.
CUT_RATIO, LEAST_CUT = 3.0, 0.2
NEARBY = np.ones((7, 7), np.uint8)


@dataclass
class Tick:
    """A frame that is looked at, and the time until the next one.

    Attributes:
        pixels: The frame, shrunk to ``SHORT_SIDE``.
        sketch: A small grey version, with little noise left.
        activity: The share of the picture that moves.
        cut: Whether the picture jumps at its start.
    """

    start: float
    end: float
    pixels: np.ndarray
    sketch: np.ndarray
    activity: float = 0.0
    cut: bool = False


def as_clip(ticks: Sequence[Tick]) -> tuple[np.ndarray, float]:
    """Return the frames as one array, and their rate."""
    return np.stack([tick.pixels for tick in ticks]), len(ticks) / max(ticks[-1].end - ticks[0].start, 1e-3)


def _sketch(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    scale = min(1.0, math.sqrt(SKETCH_AREA / (height * width)))
    # The colours count alike: by brightness, blue on black would hardly show.
    grey = cv2.transform(pixels, np.full((1, 3), 1 / 3))
    return cv2.blur(resize(grey, math.ceil(width * scale), math.ceil(height * scale)).astype(np.float32), (3, 3))


def _middle(values: np.ndarray) -> float:
    return float(np.sort(values, axis=None)[values.size // 2])


def _excess(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return how far each pixel changes beyond the sensor's noise and any change of exposure."""
    change = one - other
    change = np.abs(change - _middle(change[::3, ::3]))
    # Where the camera moves, the usual change is no noise; so the bar has a top.
    bar = max(2.0, 0.035 * float(one[::3, ::3].max()), min(6.5 * _middle(change[::3, ::3]), 30.0))
    return np.maximum(change - bar, 0)


def changed(one: np.ndarray, other: np.ndarray) -> float:
    """Return the share of two sketches that differs."""
    return int(np.count_nonzero(_excess(one, other))) / one.size


def distance(one: np.ndarray, other: np.ndarray) -> float:
    """Return how far two sketches are apart, in grey levels a pixel."""
    return float(_excess(one, other).mean())


def _leap(one: np.ndarray, other: np.ndarray) -> float:
    """Return the change, in grey levels a pixel, that no short move explains."""

    def unexplained(sketch: np.ndarray, by: np.ndarray) -> float:
        beyond = np.maximum(sketch - cv2.dilate(by, NEARBY), cv2.erode(by, NEARBY) - sketch)
        return float(np.maximum(beyond - 8, 0).mean())

    other = other + _middle((one - other)[::3, ::3])
    return unexplained(one, other) + unexplained(other, one)


def _spaced(frames: Iterable[Frame], step: float) -> Iterator[Tick]:
    held: Tick | None = None

    def shown_until(tick: Tick, end: float) -> Iterator[Tick]:
        # However long a picture stands, a few ticks say so.
        parts = min(math.ceil((end - tick.start) / max(LONGEST_FRAME, 2 * step)), 64) or 1
        for start, stop in pairwise(np.linspace(tick.start, end, parts + 1).tolist()):
            yield Tick(start, stop, tick.pixels, tick.sketch)

    for frame in frames:
        if held is None:
            scale = min(1.0, SHORT_SIDE / min(frame.size))
            size = round(frame.size[0] * scale), round(frame.size[1] * scale)
        elif frame.start - held.start < step:
            held.end = frame.start + frame.duration
            continue
        else:
            yield from shown_until(held, frame.start)
        pixels = frame.pixels(size=size)
        held = Tick(frame.start, frame.start + frame.duration, pixels, _sketch(pixels))
    if held is not None:
        yield from shown_until(held, held.end)


def watch(frames: Iterable[Frame], step: float = STEP) -> Iterator[Tick]:
    """Yield ticks with their activity and cuts, ``LAG`` or two ticks after their frames came.

    A tick moves only if it differs from both an earlier and a later one. So a single change, such as a cut, a
    key frame or a clock's next second, is no motion.
    """
    recent: deque[tuple[Tick, float]] = deque()  # Each with its leap from the one before.
    at = reach = 0

    def finish() -> Tick:
        tick, leap = recent[at]
        others = [recent[max(at - reach, 0)][0], recent[min(at + reach, len(recent) - 1)][0]]
        tick.activity = min((changed(tick.sketch, each.sketch) for each in others if each is not tick), default=0.0)
        around = [each for index, (_, each) in enumerate(recent) if index != at]
        tick.cut = leap > CUT_RATIO * max(around, default=math.inf) + LEAST_CUT
        return tick

    for tick in _spaced(frames, step):
        recent.append((tick, _leap(tick.sketch, recent[-1][0].sketch) if recent else 0.0))
        reach = reach or max(1, math.ceil(LAG / max(tick.end - tick.start, step)))
        if len(recent) - at > max(reach, 2):
            yield finish()
            at += 1
            if at > max(reach, 2):
                recent.popleft()
                at -= 1
    while at < len(recent):
        yield finish()
        at += 1
