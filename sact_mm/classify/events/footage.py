"""What a video is like, so that an answer can say where it is unlike every example."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sact_mm.motion.histograms import SPEEDS

# A frame rate, or a subject's size or speed, counts as unlike the examples' beyond this factor. Recordings of one
# study stay within it. Speeds are binned, which shrinks their differences, so they have a factor of their own.
UNLIKE, UNLIKE_SPEED = 2.0, 1.5
# The least cosine with an example's scene. Other people before the same wall stay above it, and a furnished room not.
SAME_SCENE = 0.4


class Footage:
    """Means over a video's steps, as they come."""

    def __init__(self) -> None:
        self.steps, self.moving, self.seconds_moving = 0, 0, 0.0
        self.log_gap, self.log_size, self.speeds, self.scene = 0.0, 0.0, np.zeros(len(SPEEDS)), np.zeros(())

    @classmethod
    def of(cls, steps: np.ndarray) -> "Footage":
        (footage := cls()).add(steps)
        return footage

    def add(self, steps: np.ndarray) -> np.ndarray:
        """Take in a block of steps, and pass it on."""
        moving = steps[steps["moving"]]
        self.steps, self.moving = self.steps + len(steps), self.moving + len(moving)
        self.seconds_moving += float((moving["end"] - moving["start"]).sum())
        self.log_gap += float(np.log(steps["gap"].astype(float).clip(1e-3, 60)).sum())
        self.log_size += float(np.log(moving["size"].astype(float)).sum())
        # The flow cue ends with the roots of a histogram by speed and direction.
        self.speeds += (
            np.square(moving["flow"][:, -8 * len(SPEEDS) :], dtype=float).reshape(-1, len(SPEEDS), 8).sum((0, 2))
        )
        self.scene = self.scene + steps["scene"].sum(0, float)
        return steps

    def summary(self) -> dict[str, Any]:
        """Return the ``rate`` of the frames looked at, the ``scene``, and the ``size`` and ``speed`` of what moves."""
        return {
            "rate": float(np.exp(-self.log_gap / self.steps)),
            "size": float(np.exp(self.log_size / self.moving)) if self.moving else None,
            "speed": float(2 ** np.average(SPEEDS, weights=self.speeds)) if self.speeds.any() else None,
            "scene": np.round(self.scene / (np.linalg.norm(self.scene) + 1e-9), 4).tolist(),
        }

    def differences(self, examples: Sequence[dict[str, Any]]) -> list[str]:
        """Say in which ways the video is unlike every one of some examples' summaries."""
        own, notes = self.summary(), []
        if UNLIKE * own["rate"] < min(each["rate"] for each in examples):
            notes.append(f"Its frame rate, {own['rate']:.1f} a second, is far below the examples'.")
        for key, word, factor in (("size", "large", UNLIKE), ("speed", "fast", UNLIKE_SPEED)):
            values = [each[key] for each in examples if each.get(key)]
            if values and own[key] and not min(values) / factor <= own[key] <= factor * max(values):
                notes.append(f"What moves is {own[key] / np.median(values):.1f} times as {word} as in the examples.")
        scenes = [each["scene"] for each in examples if each.get("scene")]
        if scenes and np.max(np.dot(scenes, own["scene"])) < SAME_SCENE:
            notes.append("Its scene is unlike every example's.")
        return [*notes, "Events may be missed or miscounted: mark some in footage like this."] if notes else []
