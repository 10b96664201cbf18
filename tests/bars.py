"""Clips and recordings of coloured bars, which a tiny classifier tells apart."""

import numpy as np

COLOURS = {"red": 0, "green": 1, "blue": 2}


def clip(colour, seed=0, frames=16):
    """A bar of one colour that moves over noise."""
    rng = np.random.default_rng([COLOURS[colour], seed])
    pixels = np.tile(rng.integers(0, 120, (4, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1), (frames, 1, 1, 1))
    start, speed = rng.integers(0, 48), rng.integers(1, 5)
    for index, frame in enumerate(pixels):
        frame[:, (start + speed * index + np.arange(32)) % 64, COLOURS[colour]] = 255
    return pixels


def recording(*parts, seed=9):
    """Each colour's bar for so many frames; None is the bare scene."""
    return np.concatenate([clip(name, seed, n) if name else np.full((n, 64, 64, 3), 60, np.uint8) for name, n in parts])


LONG = recording((None, 25), ("red", 50), (None, 50), ("blue", 25))
