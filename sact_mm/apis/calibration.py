"""Turning logits into probabilities, with a temperature fitted on the examples."""

from collections.abc import Callable, Sequence

import numpy as np

MOST_FOLDS = 64
# From the positions of queries and of support clips, and the support's labels 0..way-1, to logits.
Match = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def held_out_logits(match: Match, labels: np.ndarray, groups: Sequence[int]) -> np.ndarray:
    """Score each example with its whole group left out of the support, ``(example, way)``.

    Past ``MOST_FOLDS`` groups, several are left out at once. A class with no clip left scores minus
    infinity, and the row of an example whose own class has none left is NaN.
    """
    logits = np.full((len(labels), labels.max() + 1), np.nan)
    folds = np.unique(groups, return_inverse=True)[1] % MOST_FOLDS
    for fold in np.unique(folds):
        support = np.flatnonzero(folds != fold)
        classes, own_labels = np.unique(labels[support], return_inverse=True)
        query = np.flatnonzero((folds == fold) & np.isin(labels, classes))
        if len(query) and len(classes) > 1:
            logits[query] = -np.inf
            logits[np.ix_(query, classes)] = match(query, support, own_labels)
    return logits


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


def calibrate(match: Match, labels: np.ndarray, held_out: np.ndarray) -> float:
    """Fit the factor on the examples that could be left out, with Laplace's rule for the doubt.

    If none could, as with one clip a class, it is set so that an example itself scores about 2/3.
    """
    scored = ~np.isnan(held_out[:, 0])
    if scored.any():
        return fit_scale(held_out[scored], labels[scored], 1 / (int(scored.sum()) + 2))
    everything = np.arange(len(labels))
    return fit_scale(match(everything, everything, labels), labels, 1 / 3)
