"""What the step model sees at a step: each cue, averaged over a few spans of the time around it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sact_mm.motion.histograms import MIRRORED, MIRRORED_OUTLINE

# The spans in steps from the present one, each with its weight before the examples have had their say. The past
# tells what state a scene is in. Looking further ahead gained little, and would delay live events.
SPANS = {(-32, -12): 0.25, (-12, -4): 0.5, (-4, 0): 1.0, (-1, 2): 1.0, (1, 5): 1.0}
BEHIND, AHEAD = 32, 4
# The spans that lie within a second of the present.
IS_NEAR = np.array([start >= -AHEAD for start, _ in SPANS])
# Flow is divided by its length plus this share of the usual length, so that slight motion stays small.
SOFTNESS = 0.3
# Each cue keeps this many principal components. 160 did no better, and the model's size grows with them.
COMPONENTS = 96
LOOKS = ("whole", "subject")


def _mirror_blind(cue: np.ndarray, mirrored: dict[str, np.ndarray]) -> np.ndarray:
    """Return what a cue shares with that of the mirrored video, and how far the two differ."""
    order, start = [], 0
    for name, bins in mirrored.items():
        places = start + np.arange(48 if name == "speed" else 96).reshape(-1, 1 if name == "speed" else 3, 8)
        order.append(places[:, ::-1, bins].ravel())
        start += places.size
    mirror = cue[:, np.concatenate(order)]
    return np.hstack([cue + mirror, np.abs(cue - mirror)])


def _average(steps: np.ndarray, first: int, stop: int) -> dict[str, np.ndarray]:
    """Return each cue as ``(step, span, dim)`` for ``steps[first:stop]``. The end steps stand for those beyond."""
    shares = np.zeros((stop - first, len(SPANS), len(steps)), np.float32)
    for span, (start, end) in enumerate(SPANS):
        around = (np.arange(first, stop)[:, None] + np.arange(start, end)).clip(0, len(steps) - 1)
        np.add.at(shares[:, span], (np.arange(stop - first)[:, None], around), 1 / (end - start))

    def mean(cue: np.ndarray) -> np.ndarray:
        return np.tensordot(shares, cue, 1)

    stored = {name: steps[name].astype(np.float32) for name in ("place", "flow", "outline", *LOOKS)}
    outline = _mirror_blind(stored.pop("outline"), MIRRORED_OUTLINE)
    cues = {name: mean(cue) for name, cue in stored.items() if cue.size}
    cues["either_way"], cues["outline"] = mean(_mirror_blind(stored["flow"], MIRRORED)), mean(outline)
    # Gaits differ in how the outline varies from step to step.
    cues["rhythm"] = np.sqrt(np.maximum(mean(outline**2) - cues["outline"] ** 2, 0))
    return cues


def in_context(blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Yield a recording's steps with their cues, each as soon as the ``AHEAD`` steps after it have come."""
    held, first = None, 0

    def ready(steps: np.ndarray, stop: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        # The work for a step grows with the steps that are averaged together, so they go a few at a time.
        for start in range(first, stop, 2 * BEHIND):
            low, end = max(start - BEHIND, 0), min(start + 2 * BEHIND, stop)
            yield steps[start:end], _average(steps[low : end + AHEAD], start - low, end - low)

    for block in blocks:
        held = block if held is None else np.concatenate([held, block])
        stop = max(len(held) - AHEAD, first)
        yield from ready(held, stop)
        held, first = held[max(stop - BEHIND, 0) :], min(stop, BEHIND)
    if held is not None:
        yield from ready(held, len(held))


class Scaling(NamedTuple):
    """Brings one cue to about unit length, and to its principal components.

    Attributes:
        centre: ``(span, dim)``. It is 0 for flow, whose origin means rest.
        softness: ``(span, 1)``, added to the length. It is 0 for the backbone's cues.
        basis: ``(dim, COMPONENTS)``.
    """

    centre: np.ndarray
    softness: np.ndarray
    basis: np.ndarray

    @classmethod
    def fit(cls, name: str, cue: np.ndarray) -> "Scaling":
        centre, softness = np.zeros_like(cue[0]), np.zeros((len(SPANS), 1), np.float32)
        if name in LOOKS:
            centre = cue.mean(0)
        else:
            softness = SOFTNESS * np.linalg.norm(cue, axis=2, keepdims=True).mean(0)
        rows = cls(centre, softness, np.empty(0)).unit(cue).reshape(-1, cue.shape[2])
        basis = np.linalg.eigh(rows.T @ rows)[1][:, : -COMPONENTS - 1 : -1]
        return cls(centre, softness, np.pad(basis, [(0, 0), (0, COMPONENTS - basis.shape[1])]))

    def unit(self, cue: np.ndarray) -> np.ndarray:
        centred = cue - self.centre
        # The last term keeps rounding from being blown up where a cue never changes.
        return centred / (np.sqrt(np.einsum("tsd,tsd->ts", centred, centred))[..., None] + self.softness + 1e-3)


def scaled(cues: dict[str, np.ndarray], scalings: dict[str, Scaling]) -> np.ndarray:
    """Return all cues as ``(step, cue, span, COMPONENTS)``."""
    return np.stack([np.tensordot(each.unit(cues[name]), each.basis, 1) for name, each in scalings.items()], 1)
