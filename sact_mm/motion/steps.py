"""A recording of any length as time steps of equal length, each with the motion in it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sact_mm.motion.change import changed, small_grey
from sact_mm.motion.subject import Subject
from sact_mm.video import Frame
from sact_mm.video.scaling import with_short_side

# Frames are shrunk to this, which leaves 60 pixels to a person an eighth of the picture's height.
SHORT_SIDE = 480
# A frame that is shown for more seconds than this is a picture that stands, and not one of a slow camera.
LONGEST_FRAME = 1.05
# However long a picture stands, this many steps say so. The last of them takes the remaining time.
MOST_STANDING_STEPS = 2400
# Times that differ by less than this are equal but for rounding.
INSTANT = 1e-6


@dataclass
class MotionStep:
    """The motion from ``start`` to ``end``, in seconds.

    Attributes:
        frames: The RGB frames that were looked at: the last one before the step ends, and any earlier one in it.
        grey: The last of them as ``small_grey``.
        change: How much each of its pixels has changed during the step.
        flow: The means of ``Subject.describe`` over the step. It is empty if nothing moves.
        window: ``Subject.window`` at the step's end.
        size: ``Subject.size`` then.
        gap: The seconds between the frames that were compared.
    """

    start: float
    end: float
    frames: list[np.ndarray]
    grey: np.ndarray
    change: np.ndarray
    flow: dict[str, np.ndarray] = field(default_factory=dict)
    window: np.ndarray = field(default_factory=lambda: np.array([[0.0, 0.0], [1.0, 1.0]]))
    size: float = 1.0
    gap: float = 0.0

    @property
    def moving(self) -> bool:
        return bool(self.change.any())


def sample_frames(frames: Iterable[Frame], interval: float) -> Iterator[tuple[float, np.ndarray | None]]:
    """Yield the time and the pixels of the frame nearest to each multiple of ``interval``, and then the end's time."""
    frame = size = None
    due = origin = 0.0
    for frame in frames:
        if size is None:
            size, origin = with_short_side(frame.size, min(SHORT_SIDE, *frame.size)), frame.start
        middle = frame.start - origin + min(frame.duration, interval) / 2
        if middle >= due:
            due = (math.floor(middle / interval + INSTANT) + 1) * interval
            yield frame.start, frame.pixels(size=size)
    if frame is not None:
        yield frame.start + frame.duration, None


def motion_steps(frames: Iterable[Frame], seconds: float, *, flow: bool = True) -> Iterator[MotionStep]:
    """Yield each step of ``seconds`` as soon as a frame at or after its end has come. The last may be shorter.

    Two frames a step are compared. What moved between two frames is shared among the steps that this time falls in,
    so a video gives about the same steps at any frame rate.
    """
    samples = sample_frames(frames, seconds / 2)
    before, pixels = next(samples, (0.0, None))
    if pixels is None:
        return
    grey = small_grey(pixels)
    subject, still = Subject(grey.shape[1], grey.shape[0]), np.zeros_like(grey)
    step = MotionStep(before, before + seconds, [pixels], grey, still)
    for now, new in samples:
        gap, change, described = now - before, still, {}
        new_grey = grey if new is None else small_grey(new)
        if new is not None and INSTANT < gap <= LONGEST_FRAME:
            change = changed(grey, new_grey)
        subject.follow(change, gap)
        if flow and new is not None and change.any():
            described = subject.describe(pixels, new, change, gap)
        if gap > MOST_STANDING_STEPS * seconds:
            step.end += gap - MOST_STANDING_STEPS * seconds
        while before < now - INSTANT:
            share = (min(now, step.end) - before) / seconds
            step.change = step.change + np.float32(share) * change
            for name, counts in described.items():
                step.flow[name] = step.flow.get(name, 0) + share * counts
            step.window, step.size, step.gap = subject.window, subject.size, max(step.gap, gap)
            before = min(now, step.end)
            if before >= step.end - INSTANT:
                yield step
                step = MotionStep(step.end, step.end + seconds, [pixels], grey, still)
        if new is not None:
            earlier = step.frames[-1:] if step.gap else []
            pixels, grey = new, new_grey
            step.frames, step.grey = [*earlier, pixels], grey
    if step.gap:
        step.end = before
        yield step
