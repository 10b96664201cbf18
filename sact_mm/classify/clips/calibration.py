"""What the examples' own scores, each left out in turn, say about later ones: a temperature, and bars for unknown."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# Past this many examples, fewer and larger parts are left out.
MANY_EXAMPLES, MOST_FOLDS, FEWEST_FOLDS = 1000, 10, 4
# The share of the examples that may fall below the bar on scores, and below each bar on likeness.
SCORE_LOSS, LIKENESS_LOSS = 0.08, 0.01


class Bar(NamedTuple):
    """A scale for some measure of a clip: 0 at ``nothing``, and 1 at the ``least`` that counts as known."""

    nothing: float
    least: float


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def folds(labels: np.ndarray, groups: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the examples to score, and those to score them by. A group stays together, and classes shrink alike.

    An example is not scored if its class has no other left.
    """
    numbers = np.unique(groups, return_inverse=True)[1]
    pairs = np.unique(np.stack([labels, numbers], 1), axis=0)
    spread = np.bincount(pairs[:, 0])
    count = min(spread.max(), MOST_FOLDS if len(labels) <= MANY_EXAMPLES else FEWEST_FOLDS)
    held, fold_of = np.zeros((count, len(spread)), int), np.full(len(labels), -1)
    for group in dict.fromkeys(numbers[spread[labels] > 1].tolist()):
        own = labels[numbers == group]
        fold = fold_of[numbers == group] = held[:, own].sum(1).argmin()
        np.add.at(held[fold], own, 1)
    for fold in range(count):
        support = np.flatnonzero(fold_of != fold)
        query = np.flatnonzero((fold_of == fold) & np.isin(labels, labels[support]))
        if len(query) and len(set(labels[support])) >= min(2, len(spread)):
            yield query, support


def fit_scale(logits: np.ndarray, labels: np.ndarray, doubt: float) -> float:
    """Return the factor on the logits that minimises cross-entropy.

    Args:
        doubt: The share of each target that goes to the other classes. Without it, examples that are
            all classified correctly would give every later clip a score of 1.
    """
    possible = np.isfinite(logits)
    values = np.where(possible, logits, 0.0)
    targets = possible * doubt / (possible.sum(1, keepdims=True) - 1)
    targets[np.arange(len(labels)), labels] = 1 - doubt
    spread = float(np.nanstd(np.where(possible, logits, np.nan), axis=1).mean()) or 1.0
    low, high = 1e-3 / spread, 1e3 / spread
    for _ in range(40):  # The loss is convex in the factor, so bisect on its slope.
        middle = (low * high) ** 0.5
        slope = ((softmax(middle * logits) - targets) * values).sum()
        low, high = (low, middle) if slope > 0 else (middle, high)
    return (low * high) ** 0.5


def score_bar(logits: np.ndarray, one_scene: bool) -> Bar | None:
    """Set the bar for the top logit from those of left-out examples.

    It keeps well below their median, since examples agree more than new clips do: the more so if they are few, or
    of ``one_scene``.
    """
    finite = np.where(np.isfinite(logits), logits, np.nan)
    nothing, tops = float(np.median(np.nanmean(finite, 1))), np.nanmax(finite, 1)
    most = (0.55 if one_scene else 0.75) * len(tops) / (len(tops) + 5) * (np.median(tops) - nothing)
    least = float(min(np.quantile(tops, SCORE_LOSS), nothing + most))
    return Bar(nothing, least) if least > nothing else None


def likeness_bar(cosines: np.ndarray, tolerated: float) -> Bar:
    """Set the bar for a clip's cosine with the nearest class's mean, from the examples' own.

    It is loose, so that other light or another place passes, and other footage does not.
    """
    worst, usual = np.quantile(cosines, [LIKENESS_LOSS, 0.5]).tolist()
    # Where cosines are high, the distance from 1 says more than their size.
    by_size, by_distance = min(0.62 * usual, worst), 1 - max(3 * (1 - usual), 1.5 * (1 - worst))
    least = min(max(by_size, by_distance), 1 - tolerated, usual - 1e-3)
    return Bar(2 * least - usual, least)
