"""Drawing episodes. Each is a pure function of the seed, the split and its index."""

import random
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch


class Episode(NamedTuple):
    """An N-way task.

    Attributes:
        classes: Positions in the split's classes, ``(way,)``. Label ``i`` is ``classes[i]``.
        support: Positions in the split's clips, ``(way, shot)``.
        query: Positions in the split's clips, ``(way, query)``.
        seed: Seeds everything else that is random in it: frames, augmentation and dropout.
    """

    classes: np.ndarray
    support: np.ndarray
    query: np.ndarray
    seed: int

    @property
    def clips(self) -> np.ndarray:
        """Support clips, then queries, each class by class."""
        return np.concatenate([self.support.ravel(), self.query.ravel()])


def _sample(rng: random.Random, items: Sequence[int], count: int) -> list[int]:
    """Draw without replacement, from ``random()`` alone: the one stream that Python promises to keep."""
    moved: dict[int, int] = {}
    drawn = []
    for at in range(count):
        pick = at + int(rng.random() * (len(items) - at))
        drawn.append(items[moved.get(pick, pick)])
        moved[pick] = moved.get(at, at)
    return drawn


def draw_episode(
    members: Sequence[Sequence[int]], *, way: int, shot: int, query: int, seed: int, split: str, index: int
) -> Episode:
    """Draw ``way`` classes, then ``shot + query`` distinct clips of each. ``members`` lists each class's clips."""
    rng = random.Random((seed << 96) | (zlib.crc32(split.encode()) << 64) | index)
    classes = _sample(rng, range(len(members)), way)
    clips = np.array([_sample(rng, members[position], shot + query) for position in classes])
    return Episode(np.array(classes), clips[:, :shot], clips[:, shot:], int(rng.random() * 2**32))


def draw_unknown(members: Sequence[Sequence[int]], episode: Episode, count: int) -> list[int]:
    """Draw queries for an open set: each a random clip of a random class that is not the episode's."""
    rng = random.Random(episode.seed)
    others = [clips for position, clips in enumerate(members) if position not in episode.classes]
    classes = [others[int(rng.random() * len(others))] for _ in range(count)]
    return [_sample(rng, clips, 1)[0] for clips in classes]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that MMAction2's transforms draw from, and restore them afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
