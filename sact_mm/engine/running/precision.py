"""Checking scores in bfloat16 against float32, so that a figure does not depend on the processor."""

from typing import NamedTuple

import numpy as np

# Two 5-way 5-shot episodes. Rounding that drowns a model's scores does so in every episode, so few will show it.
CHECKED_CLIPS = 60
# ResNet-50 and DINOv2 err by 0.6% to 1.7% of the deviation across classes. That changes only predictions that were
# all but ties, about one in 500, and moves their accuracy by less than 0.1 points.
LARGEST_ERROR = 0.02


class PrecisionCheck(NamedTuple):
    """How far the scores of some episodes in bfloat16 are from those in float32.

    Attributes:
        error: The deviation of the difference between the scores, over that of the scores across classes.
            None if the scores in bfloat16 are not finite.
        changed_predictions: The queries that got another class.
    """

    episodes: int
    error: float | None
    changed_predictions: int

    @property
    def agrees(self) -> bool:
        return self.error is not None and self.error <= LARGEST_ERROR and not self.changed_predictions


def episodes_to_check(clips_per_episode: int) -> int:
    return max(1, CHECKED_CLIPS // clips_per_episode)


def compare_logits(reduced: np.ndarray, exact: np.ndarray, open_set: bool = False) -> PrecisionCheck:
    """Compare two sets of logits, ``(episode, query, way)``. An open set also ranks queries by their top logits."""
    changed = int((reduced.argmax(-1) != exact.argmax(-1)).sum())
    if not (np.isfinite(reduced).all() and np.isfinite(exact).all()):
        return PrecisionCheck(len(exact), None, changed)
    # Deviations across classes leave out what a query's scores share, which decides no prediction.
    error = _relative_error(reduced, exact)
    if open_set:
        error = max(error, _relative_error(reduced.max(-1), exact.max(-1)))
    return PrecisionCheck(len(exact), error, changed)


def _relative_error(reduced: np.ndarray, exact: np.ndarray) -> float:
    """Divide the deviation of the difference along the last axis by that of the exact values."""
    difference, spread = (np.sqrt(each.astype(float).var(-1).mean()) for each in (reduced - exact, exact))
    return float(difference / max(spread, np.finfo(np.float32).tiny))
