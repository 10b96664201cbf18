"""Resizing frames."""

import numpy as np

from sact_mm.utils.opencv import cv2

Size = tuple[int, int]


def with_short_side(size: Size, side: int) -> Size:
    """Scale a width and height so that the smaller is ``side``."""
    scale = side / min(size)
    return round(size[0] * scale), round(size[1] * scale)


def resize(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    """Enlarge bilinearly, or shrink by area, which does not alias on large frames."""
    if frame.shape[:2] == (height, width):
        return frame
    shrinks = width * height < frame.shape[0] * frame.shape[1]
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def resize_quickly(frame: np.ndarray, width: int, height: int, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Halve by area, which is the one quick way to shrink by area, and interpolate the rest, which hardly aliases."""
    while frame.shape[1] >= 2 * width and frame.shape[0] >= 2 * height:
        frame = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(frame, (width, height), interpolation=interpolation)


def resize_short_side(frame: np.ndarray, side: int) -> np.ndarray:
    """Resize, keeping the aspect ratio."""
    return resize(frame, *with_short_side((frame.shape[1], frame.shape[0]), side))
