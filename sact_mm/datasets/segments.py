"""The frames that the recent recipes take from a clip: one of each segment, or a window."""

from collections.abc import Sequence

import numpy as np

# The frames by which a window falls short of its segments, in the recipes for Kinetics.
WINDOW_MARGIN = 35
# The frames of a segment that the store holds for training. The number is odd, so that evaluation's is among them.
STORED_CHOICES = 5
MIDDLE = 0.5


def segment_frames(total: int, draws: Sequence[float]) -> list[int]:
    """Take one frame from each of equal segments, at the fraction of it that its draw gives."""
    length = total // len(draws)
    if not length:
        return [at * total // len(draws) for at in range(len(draws))]
    return [at * length + int(draw * length) for at, draw in enumerate(draws)]


def window_frames(total: int, draws: Sequence[float]) -> list[int]:
    """Space frames evenly over a window that the first draw places. A clip too short for one gives segments."""
    count = len(draws)
    span = total - total % count - WINDOW_MARGIN
    if span < count:
        return segment_frames(total, draws)
    return (draws[0] * (total % count + 1) + np.linspace(0, span, count)).astype(int).tolist()


def nearest_choice(draw: float, choices: int) -> float:
    """Move a draw from 0 to 1 to the middle of the one of ``choices`` equal parts in which it lies."""
    return (int(draw * choices) + MIDDLE) / choices


def recipe_frames(total: int, count: int, *, train: bool, windows: bool) -> set[int]:
    """Return every frame that the recipes take in evaluation and, if asked, in training with ``STORED_CHOICES``."""
    draws = [(part + MIDDLE) / STORED_CHOICES for part in range(STORED_CHOICES)] if train else [MIDDLE]
    samplers = [segment_frames, window_frames] if windows else [segment_frames]
    return {frame for sample in samplers for draw in draws for frame in sample(total, [draw] * count)}
