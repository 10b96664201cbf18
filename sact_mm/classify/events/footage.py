"""What a video is like, so that an answer can say where it is unlike every example."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# A frame rate or a subject's size counts as unlike the examples' beyond this factor. Within it, no event was lost.
UNLIKE = 2.0
# The least cosine with an example's scene. Other rooms and days of one study stay above it, and other studies below.
SAME_SCENE = 0.4


class Footage:
    """Means over a video's steps, as they come."""

    def __init__(self) -> None:
        self.steps, self.moving, self.seconds_moving = 0, 0, 0.0
        self.log_gap, self.log_size, self.scene = 0.0, 0.0, np.zeros(())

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
        self.scene = self.scene + steps["scene"].sum(0, float)
        return steps

    def summary(self) -> dict[str, Any]:
        """Return the ``rate`` of the frames looked at, the subject's ``size`` if any moves, and the ``scene``."""
        return {
            "rate": float(np.exp(-self.log_gap / self.steps)),
            "size": float(np.exp(self.log_size / self.moving)) if self.moving else None,
            "scene": np.round(self.scene / (np.linalg.norm(self.scene) + 1e-9), 4).tolist(),
        }

    def differences(self, examples: Sequence[dict[str, Any]]) -> list[str]:
        """Say in which ways the video is unlike every one of some examples' summaries."""
        own, notes = self.summary(), []
        sizes = [each["size"] for each in examples if each.get("size")]
        scenes = [each["scene"] for each in examples if each.get("scene")]
        if UNLIKE * own["rate"] < min(each["rate"] for each in examples):
            notes.append(f"Its frame rate, {own['rate']:.1f} a second, is far below the examples'.")
        if sizes and own["size"] and not min(sizes) / UNLIKE <= own["size"] <= UNLIKE * max(sizes):
            notes.append(f"What moves is {own['size'] / np.median(sizes):.1f} times as large as in the examples.")
        if scenes and np.max(np.dot(scenes, own["scene"])) < SAME_SCENE:
            notes.append("Its scene is unlike every example's.")
        return [*notes, "Events may be missed: mark some in footage like this."] if notes else []
