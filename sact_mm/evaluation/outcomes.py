"""What was predicted in each episode, and the figures that follow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Z95 = 1.96
# Fills up the support of a class that has fewer shots than the others.
NO_CLIP = -1


def mean_and_ci95(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """Return the mean, and 1.96 population deviations over the root of the count."""
    return float(np.mean(values)), float(Z95 * np.std(values) / len(values) ** 0.5)


class Outcomes(NamedTuple):
    """Episodes and their predictions.

    Attributes:
        classes: Positions in the split's classes, ``(episode, way)``.
        support: Positions in the split's clips, ``(episode, way, shot)``, or ``NO_CLIP``.
        query: Likewise, ``(episode, way, query)``.
        predicted: The label given to each query, ``(episode, way, query)``. The right one is its row.
    """

    classes: np.ndarray
    support: np.ndarray
    query: np.ndarray
    predicted: np.ndarray

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == np.arange(self.classes.shape[1])[:, None]

    @property
    def per_episode(self) -> np.ndarray:
        """Each episode's accuracy in percent."""
        return 100 * self.correct.sum((1, 2)) / self.predicted[0].size

    def confusion(self, count: int) -> np.ndarray:
        """Count the queries of each class (row) that were given each class (column)."""
        given = np.take_along_axis(self.classes[:, None], self.predicted, axis=2)
        return np.bincount((self.classes[..., None] * count + given).ravel(), minlength=count**2).reshape(count, count)

    def per_class(self, names: Sequence[str]) -> dict[str, float]:
        """Return the accuracy in percent of each class that was drawn."""
        rows = enumerate(zip(names, self.confusion(len(names)), strict=True))
        return {name: float(100 * row[at] / row.sum()) for at, (name, row) in rows if row.any()}

    def unshared(self, groups: np.ndarray) -> dict[str, Any] | None:
        """Score only the queries whose source recording gave no support clip of their episode.

        Args:
            groups: A number for each clip's recording.

        Returns:
            ``accuracy``, ``ci95`` and the ``share`` of all queries, in percent; None if no query counts.
        """
        support = self.support.reshape(len(self.support), 1, 1, -1)
        clean = ((groups[self.query][..., None] != groups[support]) | (support == NO_CLIP)).all(-1)
        if not clean.any():
            return None
        right, counts = (self.correct & clean).sum((1, 2)), clean.sum((1, 2))
        accuracy = right.sum() / counts.sum()
        # Queries of one episode share their support, so the interval is over episodes.
        error = np.linalg.norm(right - accuracy * counts) / counts.sum()
        return {"accuracy": float(100 * accuracy), "ci95": float(100 * Z95 * error), "share": float(100 * clean.mean())}
