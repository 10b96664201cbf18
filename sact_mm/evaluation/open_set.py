"""Telling queries of an episode's classes from those of others. Known queries are the positive class."""

from typing import Any

import numpy as np

from sact_mm.evaluation.outcomes import mean_and_ci95


def _area(x: np.ndarray, y: np.ndarray, start: float) -> float:
    """Return the trapezoid area under a curve that begins at ``(0, start)``."""
    x, y = np.append(0, x), np.append(start, y)
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)


def open_set_areas(known: np.ndarray, unknown: np.ndarray, correct: np.ndarray) -> dict[str, float]:
    """Return one episode's ``auroc``, ``aupr`` and ``oscr``, from 0 to 1.

    Args:
        known: The scores of the queries of the episode's classes. Higher means more surely known.
        unknown: The scores of the other queries.
        correct: Whether each known query was given its class.
    """
    thresholds = np.unique(np.concatenate([known, unknown]))[::-1, None]
    accepted, false_alarms = (known >= thresholds).sum(1), (unknown >= thresholds).sum(1)
    recall, false_rate = accepted / len(known), false_alarms / len(unknown)
    return {
        "auroc": _area(false_rate, recall, 0),
        "aupr": _area(recall, accepted / (accepted + false_alarms), 1),
        "oscr": _area(false_rate, ((known >= thresholds) & correct).mean(1), 0),
    }


def open_set_figures(known_logits: np.ndarray, unknown_logits: np.ndarray, correct: np.ndarray) -> dict[str, Any]:
    """Give each area's ``mean``, ``ci95`` and ``per_episode`` values in percent. A query's score is its top logit.

    Args:
        known_logits: ``(episode, query, way)``, as is ``unknown_logits``.
        correct: ``(episode, query)``, for the known queries.
    """
    areas = list(map(open_set_areas, known_logits.max(-1), unknown_logits.max(-1), correct))
    figures = {}
    for name in areas[0]:
        values = [100 * episode[name] for episode in areas]
        mean, ci95 = mean_and_ci95(values)
        figures[name] = {"mean": mean, "ci95": ci95, "per_episode": values}
    return figures
