"""Histograms of optical flow around a subject, in the subject's own size."""

from typing import NamedTuple

import numpy as np

from sact_mm.utils.opencv import cv2

ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.array([np.cos(ANGLES), np.sin(ANGLES)], np.float32)
ROWS, COLS, SPEEDS = (-1.35, -0.45, 0.45, 1.35), (-1, 0, 1), range(-6, 0)
# Where a mirror takes each bin, if it negates a vector's x, or its y.
X_NEGATED, Y_NEGATED = (4 - np.arange(8)) % 8, -np.arange(8) % 8
MIRRORED = {"direction": X_NEGATED, "relative": X_NEGATED, "speed": X_NEGATED}
MIRRORED_OUTLINE = {"edges": Y_NEGATED, "x_boundaries": Y_NEGATED, "y_boundaries": X_NEGATED}
# Flow of fewer pixels than this is within the error of the matching.
LEAST_FLOW = 0.15


class Field(NamedTuple):
    """One pair of frames: ``flow`` and ``gradient`` are ``(row, col, (x, y))``, and ``weight`` marks what moves."""

    flow: np.ndarray
    gradient: np.ndarray
    weight: np.ndarray


def new_matcher() -> cv2.DISOpticalFlow:
    """Return OpenCV's DIS flow, set for small pictures: down to single pixels, and without its slow refinement."""
    matcher = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    matcher.setFinestScale(0)
    matcher.setGradientDescentIterations(8)
    matcher.setVariationalRefinementIterations(0)
    return matcher


def length_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2)


def nearness(values: np.ndarray, centres: object, width: float) -> np.ndarray:
    """Share each value among bins by a Gaussian, as ``(bin, value)``."""
    return np.exp(-0.5 * np.square((values - np.array(centres, np.float32)[:, None]) / width))


def direction_bins(vectors: np.ndarray, power: float = 0.5) -> np.ndarray:
    """Share each vector, counted as its length to a power, among eight directions."""
    length = length_of(vectors)
    shares = np.exp(DIRECTIONS.T @ (vectors.T * (4 / (length + 1e-6))))
    return (shares * (length**power / shares.sum(0))).T


def histograms(field: Field, x: np.ndarray, y: np.ndarray, size: float) -> dict[str, np.ndarray]:
    """Return each histogram of one pair as ``(row, col, direction)``. ``x`` and ``y`` are the pixels' positions."""
    moving = field.weight > 0
    weight, flow = field.weight[moving], field.flow[moving]
    cells = (weight * nearness(y[moving], ROWS, 0.45))[:, None] * nearness(x[moving], COLS, 0.5)
    speeds = weight * nearness(np.log2(length_of(flow) / size), SPEEDS, 0.6)
    slopes = np.stack(np.gradient(field.flow, axis=(1, 0)), -1)[moving]
    # Doubling an edge's angle makes dark on light and light on dark the same.
    across, down = field.gradient[moving].T
    edges = np.stack([across**2 - down**2, 2 * across * down], -1) / (np.hypot(across, down)[:, None] + 1e-6)
    directions = direction_bins(flow, 0)
    return {
        "direction": cells @ directions,
        "relative": cells @ direction_bins(flow - weight @ flow / (weight.sum() + 1e-6)),
        "speed": speeds[:, None] @ directions,
        "edges": cells @ direction_bins(edges),
        "x_boundaries": cells @ direction_bins(slopes[:, 0]),
        "y_boundaries": cells @ direction_bins(slopes[:, 1]),
    }
