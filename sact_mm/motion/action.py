"""From footage as it comes to the action in it."""

from typing import NamedTuple

import numpy as np

from sact_mm.motion import framing, light
from sact_mm.motion.footage import GAP, Footage, Moment, spread
from sact_mm.utils.opencv import cv2
from sact_mm.video.scaling import resize_quickly

# The pixels of the grey frames in which motion is looked for.
SEARCH_AREA = 240 * 180
# A clip in which fewer of them ever change at once is still.
LEAST_CHANGE = 6
# From this deviation, in grey levels after blurring, noise alone can look like change.
NOISY = 0.2
# What changes more than this from frame to frame, all over, is a moving camera.
MOST_NOISE = 5.0
VIEW = 64, 48


class Action(NamedTuple):
    """The part of a clip that shows its action.

    Attributes:
        moments: Cropped to the subject, and without the idle time at either end.
        table: The brightened value of each of the 256 levels.
        seconds: How long the moments last.
        moves: Whether anything moves at all.
        views: Eight brightened thumbnails of the whole scene.
        fixed: Whether the camera stands still.
    """

    moments: list[Moment]
    table: np.ndarray
    seconds: float
    moves: bool
    views: list[np.ndarray]
    fixed: bool = True

    def frames(self, count: int, size: int) -> list[np.ndarray]:
        """Return brightened squares, spread over the action."""
        chosen = (self.moments[at].frame for at in spread(len(self.moments), count))
        return [scaled(cv2.LUT(frame, self.table), size, size) for frame in chosen]

    def grey(self, frame: np.ndarray, area: int) -> np.ndarray:
        """Return a brightened grey frame of about ``area`` pixels."""
        height, width = frame.shape[:2]
        scale = (area / (height * width)) ** 0.5
        grey = cv2.LUT(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), self.table)
        size = max(round(width * scale), 16), max(round(height * scale), 16)
        return resize_quickly(grey, *size, cv2.INTER_LINEAR if scale < 1 else cv2.INTER_CUBIC)


def scaled(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    shrinks = width * height < frame.shape[0] * frame.shape[1]
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def _cut(moment: Moment, rows: slice, cols: slice) -> Moment:
    return moment._replace(frame=moment.frame[rows, cols], after=moment.after[rows, cols])


def _moves(changed: np.ndarray) -> bool:
    return any(np.count_nonzero(each) >= LEAST_CHANGE for each in changed)


def _moves_beyond_noise(greys: np.ndarray, table: np.ndarray) -> bool:
    """Look again, more strictly, and without the curve that raises the noise of shadows above that of the rest."""
    white = table.argmax()
    linear = np.interp(np.arange(256), table[: white + 1], np.linspace(0, 255, white + 1)).astype(np.float32)

    def straightened(levels: np.ndarray) -> np.ndarray:
        return linear.take(levels.round().astype(np.uint8))

    noise = min(framing.noise_level(straightened(greys[framing.SPARSE])), MOST_NOISE)
    return _moves(framing.foreground(straightened(framing.some_frames(greys)), 1.4 * noise))


def find_action(footage: Footage, *, trim: bool = True, crop: bool = True) -> Action:
    """Remove black bars, brighten, drop idle ends if ``trim``, and follow the subject if ``crop``."""
    some = spread(len(footage.moments), 8)
    area = light.picture_area([footage.moments[at].frame for at in some])
    moments = [_cut(moment, *area) for moment in footage.moments]
    table = light.brightening([moments[at].frame for at in some])
    views = [cv2.LUT(scaled(moments[at].frame, *VIEW), table) for at in some]
    whole = Action(moments, table, footage.seconds, moves=False, views=views)
    shape = moments[0].frame.shape[:2]

    greys = np.stack(
        [cv2.GaussianBlur(whole.grey(each.frame, SEARCH_AREA).astype(np.float32), (0, 0), 1.2) for each in moments]
    )
    noise = framing.noise_level(greys[framing.SPARSE])
    changed = framing.foreground(greys, noise)
    if not _moves(changed) or (noise > NOISY and not _moves_beyond_noise(greys, table)):
        return whole
    span = framing.active_span(greys, noise, np.array([moment.time for moment in moments])) if trim else slice(None)
    if len(moments[span]) < len(moments):
        moments, changed = moments[span], framing.foreground(greys[span], noise)
        whole = whole._replace(seconds=moments[-1].time - moments[0].time + GAP)
    if crop:
        bounds = framing.windows(changed) * np.array(shape)[:, None]
        height, width = np.diff(bounds[0])[:, 0].round().astype(int).clip(1)
        corners = np.minimum(bounds[..., 0].round().astype(int), np.subtract(shape, (height, width)))
        moments = [
            _cut(moment, slice(top, top + height), slice(left, left + width))
            for moment, (top, left) in zip(moments, corners, strict=True)
        ]
    return whole._replace(moments=moments, moves=True, fixed=framing.camera_is_fixed(changed))
