"""Which examples come from one recording: as stated, as copies, or by their scene.

A clip is easy to label while its twin is among the examples, so each group is left out as a whole.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sact_mm.classify.examples.example import Example, Grouping
from sact_mm.utils.opencv import cv2
from sact_mm.video.scaling import resize

# Sketches that differ in this few bits have motions that correlate at about 0.95.
SKETCH_BITS, DUPLICATE_BITS = 512, 48
# Two scenes' likeness is the cosine of their colours, plus this much of the cosine of their layouts.
COLOUR_BINS, LAYOUT_SHARE = 512, 0.2
# The likeness of clips of one scene, and then of one sitting before a camera that films everything.
SAME_SCENE, SAME_SITTING = 0.98, 1.16


def motion_sketch(frames: Sequence[np.ndarray]) -> str | None:
    """Hash where and when a clip changes, so that a re-encoded copy gets nearly the same bits. None if it is still.

    Embeddings cannot serve: compression moves them almost as far as another take of the action does.
    """
    small = np.array([resize(frame, 16, 16) for frame in frames], float)
    small = 0.3 * small + 0.7 * small.mean(-1, keepdims=True)  # Compression is hardest on colour.
    motion = (small - small.mean(0)).ravel()
    if np.abs(motion).max() < 2:
        return None
    return np.packbits(_directions(motion.size) @ motion > 0).tobytes().hex()


@cache
def _directions(size: int) -> np.ndarray:
    return np.random.RandomState(0).standard_normal((SKETCH_BITS, size))  # A stream that NumPy never changes.


def scene_sketch(frames: Sequence[np.ndarray]) -> str:
    """Describe a clip's colours, and the coarse layout of its background. The picture cannot be had back from it."""
    colours = np.sqrt(cv2.calcHist([np.vstack(frames)], [0, 1, 2], None, [8] * 3, [0, 256] * 3).ravel())
    grey = resize(np.median(frames, axis=0).mean(-1).astype(np.float32), 16, 12)
    layout = (grey - cv2.GaussianBlur(grey, (0, 0), 2)).ravel()
    layout = _directions(layout.size)[:128] @ (layout - layout.mean())
    return (
        np.concatenate([127 * each / (np.abs(each).max() + 1e-3) for each in (colours, layout)])
        .astype(np.int8)
        .tobytes()
        .hex()
    )


def _rows(sketches: Sequence[str | None], kind: type) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the sketches that exist, and those as a matrix."""
    at = np.flatnonzero([sketch is not None for sketch in sketches])
    rows: list[np.ndarray] = [np.frombuffer(bytes.fromhex(sketch), kind) for sketch in sketches if sketch is not None]
    return at, np.array(rows, kind).reshape(len(at), -1 if rows else 0)


def _links(at: np.ndarray, rows: np.ndarray, least: float) -> np.ndarray:
    """Return ``(link, 2)``: the pairs whose product is at least ``least``, each row with its first few only."""
    found = [np.empty((0, 2), int)]
    for one in range(0, len(rows), 256):
        alike = np.tril(rows[one : one + 256] @ rows[: one + 256].T >= least, one - 1)
        found.append(np.argwhere(alike & (alike.cumsum(1) <= 32))[:, ::-1] + (0, one))
    return at[np.concatenate(found)]


def _equal(keys: Sequence[str | None]) -> np.ndarray:
    """Link each key that is not None to its first occurrence."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(key, at), at) for at, key in enumerate(keys) if key is not None]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2)


def find_duplicates(examples: Sequence[Example]) -> np.ndarray:
    """List the pairs of examples that are the same file, or the same clip saved twice."""
    at, packed = _rows([example.sketch for example in examples], np.uint8)
    signs = 2 * np.unpackbits(packed, axis=1).astype(np.float32) - 1
    stills = _equal([None if example.sketch else example.digest for example in examples])
    return np.concatenate([_links(at, signs, SKETCH_BITS - 2 * DUPLICATE_BITS), stills])


def _scene_links(examples: Sequence[Example], least: float) -> np.ndarray:
    """Link examples of like scenes, unless the groups of both are stated."""
    at, rows = _rows([example.scene for example in examples], np.int8)
    parts = np.split(rows.astype(np.float32), [COLOUR_BINS], axis=1)
    colours, layout = (part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-6) for part in parts)
    links = _links(at, np.hstack([colours, LAYOUT_SHARE**0.5 * layout]), least)
    return links[~np.array([example.group is not None for example in examples])[links].all(1)]


def _join(count: int, *links: np.ndarray) -> np.ndarray:
    pairs = np.concatenate(links)
    return connected_components(coo_array((np.ones(len(pairs)), pairs.T), (count, count)), directed=False)[1]


def _too_large(numbers: np.ndarray, labels: np.ndarray, most_whole: int, share: float) -> np.ndarray:
    """Mark the groups with over ``most_whole`` whole classes, or with several classes and over ``share`` of all."""
    pairs = np.unique(np.stack([numbers, labels], 1), axis=0)
    whole = Counter(pairs[np.bincount(pairs[:, 1])[pairs[:, 1]] == 1, 0].tolist())
    large = (np.bincount(numbers) > share * len(numbers)) & (np.bincount(pairs[:, 0]) > 1)
    return large[numbers] | np.isin(numbers, [group for group, count in whole.items() if count > most_whole])


def group_examples(examples: Sequence[Example]) -> Grouping:
    """Join examples into groups.

    A scene in which everything was filmed tells no classes apart and cannot be left out. It is split into sittings
    if every class then has several, and otherwise into clips.
    """
    count, labels = len(examples), np.unique([example.label for example in examples], return_inverse=True)[1]
    duplicates, stated = find_duplicates(examples), _equal([example.group for example in examples])
    numbers = _join(count, duplicates, stated, _scene_links(examples, SAME_SCENE))
    shared = _too_large(numbers, labels, 1, 0.75)
    if shared.any():
        sittings = _join(count, duplicates, stated, _scene_links(examples, SAME_SITTING))
        split = np.where(_too_large(sittings, labels, 0, 0.5), count + _join(count, duplicates), sittings)
        numbers = np.where(shared, count + split, numbers)
    members: dict[int, list[int]] = {}
    for at, number in enumerate(numbers.tolist()):
        members.setdefault(number, []).append(at)
    known = _join(count, duplicates, stated)
    scenes = [each for each in members.values() if len(set(known[each])) > 1]
    return Grouping(numbers.tolist(), sorted(map(tuple, duplicates.tolist())), scenes, bool(shared.mean() > 0.5))
