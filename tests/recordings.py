"""Drawn recordings of a textured block before a wall, with their marks."""

import numpy as np
import pytest

from benchmarks.events import write_marks
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.utils.opencv import cv2

FPS = 12
# Where each action puts the block, in pixels from its place, when a share of it is done and after so many seconds.
PATHS = {
    None: lambda done, seconds: (0, 0),
    "wave": lambda done, seconds: (7 * np.sin(2 * np.pi * seconds), 0),
    "bob": lambda done, seconds: (0, 5 * np.sin(3 * np.pi * seconds)),
    "dip": lambda done, seconds: (0, 16 * np.sin(np.pi * done)),
    "reach": lambda done, seconds: (20 * np.sin(np.pi * done), 0),
    "slant": lambda done, seconds: (6 * np.sin(2 * np.pi * seconds),) * 2,
}
BUSY = ("wave", "bob", "dip", "reach")
TAUGHT = [(None, 2), ("wave", 2.5), (None, 2), ("dip", 2), ("dip", 2), (None, 2), ("wave", 3), ("dip", 2), (None, 1)]


def record(parts, seed=0, noise=2):
    """Return the frames of some ``(action, seconds)``, and their marks. The action None is a rest."""
    rng, frames, marks = np.random.default_rng(seed), [], []
    wall = cv2.resize(rng.integers(130, 190, (4, 5, 3), np.uint8), (80, 64)).astype(np.float32)
    block = np.zeros((64, 80, 4), np.float32)
    block[16:36, 24:36] = np.dstack([rng.integers(0, 90, (5, 3, 3)), np.ones((5, 3))]).repeat(4, 0).repeat(4, 1)
    for action, seconds in parts:
        count = max(round(seconds * FPS), 1)
        if action:
            marks.append((len(frames) / FPS, (len(frames) + count) / FPS, action))
        for at in range(count):
            x, y = PATHS[action](at / count, at / FPS)
            moved = cv2.warpAffine(block, np.array([[1, 0, x], [0, 1, y]], float), (80, 64))
            frames.append(wall * (1 - moved[..., 3:]) + moved[..., :3])
    frames = np.array(frames) + noise * rng.standard_normal((len(frames), 64, 80, 3), np.float32)
    return frames.round().clip(0, 255).astype(np.uint8), marks


def ranges(*recordings):
    """Put recordings with their marks as ``fit`` takes them."""
    examples = {}
    for frames, marks in recordings:
        for start, end, action in marks:
            examples.setdefault(action, []).append((frames, start, end))
    return examples


def write_task(folder, actions):
    """Write ``marks.csv`` of three recordings and ``truth.csv`` of two. Actions last 1 to 4 s, and seldom rest."""
    rows = []
    for seed in range(5):
        rng, parts = np.random.default_rng([seed]), [(None, 1)]
        for action in [*rng.permutation(actions), *rng.permutation(actions)]:
            if action != parts[-1][0]:
                parts.append((str(action), np.exp(rng.uniform(0, np.log(4)))))
            if rng.random() < 0.2:
                parts.append((None, 1.5))
        frames, marks = record(parts, seed)
        write_video(folder / f"{seed}.mp4", frames, codec="libx264", rate=FPS)
        rows.append([(f"{seed}.mp4", *mark) for mark in marks])
    write_marks(folder / "marks.csv", [row for own in rows[:3] for row in own])
    write_marks(folder / "truth.csv", [row for own in rows[3:] for row in own])


def events(classifier, frames, **options):
    """Return the events of some frames in the form of marks."""
    (found,) = classifier.timeline(frames, **{"fps": FPS, **options})["predictions"]
    return [(each["start"], each["end"], each["pred_class"]) for each in found["events"]]


def near(marks, by=0.5):
    return [(pytest.approx(start, abs=by), pytest.approx(end, abs=by), action) for start, end, action in marks]
