"""The detector of motion in recordings: which pixels differ between two frames because something moved."""

import math

import numpy as np

from sact_mm.motion.framing import median
from sact_mm.utils.opencv import cv2
from sact_mm.video.scaling import resize_quickly

# Frames are compared at about this many pixels, where a person an eighth of the picture's height still has arms.
AREA = 240 * 180
# Light is taken to change evenly within this many pixels. The bands of a flickering lamp are several times as wide.
LIGHT_WIDTH = 15
# A pixel has changed if it differs by this share of the picture's white, which compression noise does not reach ...
LEAST_CONTRAST = 0.035
# ... and by this many times the median difference, which is over four deviations of the sensor's noise.
NOISE_FACTOR = 6.5
# The bounds of that threshold in grey levels: rounding reaches the first, and the second is no sensor's noise.
THRESHOLDS = 2.0, 30.0
# Fewer changed pixels than this are specks.
FEWEST_PIXELS = 6
# Cameras burn their clock into this share of the height, at the top or the bottom.
CAPTION_HEIGHT = 0.13
# A line of text turns from light to dark and back at least this often, by this many grey levels a pixel. A head or a
# foot at the picture's edge gives four turns or fewer.
TEXT_TURNS, TEXT_CONTRAST = 6, 8


def small_grey(pixels: np.ndarray) -> np.ndarray:
    """Return what is compared of an RGB frame: a small, blurred, grey float32 version."""
    height, width = pixels.shape[:2]
    scale = min(1.0, math.sqrt(AREA / (height * width)))
    grey = resize_quickly(to_grey(pixels), math.ceil(width * scale), math.ceil(height * scale))
    return cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1)


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """Average the colours. By brightness, blue on black would hardly show."""
    return cv2.transform(pixels, np.full((1, 3), 1 / 3))


def changed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return how surely each pixel of two ``small_grey`` frames has changed, from 0 to 1.

    Noise, a change of light and a burnt-in clock give 0.
    """
    box = LIGHT_WIDTH, LIGHT_WIDTH
    gain = (cv2.blur(after, box) + 1) / (cv2.blur(before, box) + 1)
    # The gain also changes around whatever moves, so a pixel must differ both with it and without it.
    difference = np.minimum(cv2.absdiff(after, before), cv2.absdiff(after, gain * before))
    noise = float(median(difference[::4, ::4].ravel()))
    threshold = np.clip(max(LEAST_CONTRAST * float(after[::4, ::4].max()), NOISE_FACTOR * noise), *THRESHOLDS)
    change = np.clip(difference / np.float32(threshold) - 1, 0, 1)
    if np.count_nonzero(change) >= FEWEST_PIXELS:
        _erase_clock(change, after)
        _erase_clock(change[::-1], after[::-1])
    return change if np.count_nonzero(change) >= FEWEST_PIXELS else np.zeros_like(change)


def _erase_clock(change: np.ndarray, grey: np.ndarray) -> None:
    """Erase the change at the top of the picture that lies in a line of text and belongs to nothing below it."""
    height, width = change.shape
    band = math.ceil(CAPTION_HEIGHT * height)
    reaching_down = np.asarray(change[band - 1 : band + 2].any(0, keepdims=True), np.uint8)
    apart = cv2.dilate(reaching_down, np.ones((1, 2 * band + 1), np.uint8))[0] == 0
    rows, cols = np.nonzero(change[:band] * apart)
    if len(rows):
        # Only the last digits change, so the text beside them counts too.
        lines = np.diff(grey[np.unique(rows), max(cols.min() - width // 8, 0) : cols.max() + width // 8 + 1])
        turns = (np.count_nonzero(np.diff(line[np.abs(line) > TEXT_CONTRAST] > 0)) for line in lines)
        if max(turns) >= TEXT_TURNS:
            change[:band, apart] = 0
