"""The frames that the episodic protocol takes from a clip."""

from collections.abc import Callable
from itertools import product

MAX_TRIM = 5


def _spread(first: int, last: int, total: int, count: int) -> list[int]:
    if last - first < count:
        first, last = 0, total - 1
    if count == 1:
        return [(first + last) // 2]
    return [first + step * (last - first) // (count - 1) for step in range(count)]


def _trims(total: int, count: int) -> int:
    return max(0, min(MAX_TRIM, (total - count) // 2)) + 1


def choose_frames(total: int, count: int, draw: Callable[[int], int] | None = None) -> list[int]:
    """Spread ``count`` frame numbers evenly over a clip of ``total`` frames. A short clip repeats frames.

    Args:
        draw: In training, returns a random whole number below its argument; up to five frames are
            then trimmed from each end. Without it, one is.
    """
    if draw is None:
        return _spread(1, total - 2, total, count)
    trims = _trims(total, count)
    return _spread(int(draw(trims)), total - 1 - int(draw(trims)), total, count)


def possible_frames(total: int, count: int, *, train: bool) -> list[int]:
    """List every frame that ``choose_frames`` can return in evaluation and, if asked, in training."""
    frames = set(choose_frames(total, count))
    if train:
        for head, tail in product(range(_trims(total, count)), repeat=2):
            frames.update(_spread(head, total - 1 - tail, total, count))
    return sorted(frames)
