"""The user's examples, and the check of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from sact_mm.datasets.images import resize

# Sketches that differ in this few bits have motions that correlate at about 0.95.
SKETCH_BITS, DUPLICATE_BITS = 512, 48
# A clip that scores its own class this many times lower than another looks misfiled.
MISFILED_RATIO = 4


@dataclass
class Example:
    """An example clip.

    Attributes:
        name: Its class and file name.
        label: Its class.
        digest: Of its content.
        seconds: Its length.
        sketch: Its ``motion_sketch``.
        group: The recording that it was cut from, if stated.
    """

    name: str
    label: str
    digest: str
    seconds: float
    sketch: str | None
    group: str | None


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


def find_duplicates(examples: Sequence[Example]) -> list[tuple[int, int]]:
    """List the pairs of examples that are the same file, or the same clip saved twice."""

    def same(one: Example, other: Example) -> bool:
        if one.sketch is None or other.sketch is None:
            return one.digest == other.digest
        return (int(one.sketch, 16) ^ int(other.sketch, 16)).bit_count() <= DUPLICATE_BITS

    return [(i, j) for (i, one), (j, other) in combinations(enumerate(examples), 2) if same(one, other)]


def number_groups(examples: Sequence[Example], duplicates: Sequence[tuple[int, int]]) -> list[int]:
    """Give one number to the examples of a stated group, and to duplicates."""
    first: dict[str, int] = {}
    numbers = np.array(
        [at if each.group is None else first.setdefault(each.group, at) for at, each in enumerate(examples)]
    )
    for one, other in duplicates:
        numbers[numbers == numbers[other]] = numbers[one]
    return numbers.tolist()


def check_examples(
    examples: Sequence[Example], classes: Sequence[str], scores: np.ndarray, duplicates: Sequence[tuple[int, int]]
) -> dict[str, Any]:
    """Summarise the scores ``(example, class)`` that the examples got when left out; NaN where one could not be."""
    right: dict[str, list[bool]] = {name: [] for name in classes}
    confused: Counter[tuple[str, str]] = Counter()
    misfiled = []
    for example, row in zip(examples, scores, strict=True):
        if np.isnan(row[0]):
            continue
        given = classes[row.argmax()]
        right[example.label].append(given == example.label)
        if given != example.label:
            confused[example.label, given] += 1
            if row.max() > MISFILED_RATIO * row[classes.index(example.label)]:
                misfiled.append({"example": example.name, "looks_like": given, "score": float(row.max())})
    sizes = Counter(example.label for example in examples)

    def summary(results: list[bool], count: int) -> dict[str, Any]:
        accuracy = 100 * sum(results) / len(results) if results else None
        return {"examples": count, "checked": len(results), "accuracy": accuracy}

    return {
        **summary([result for results in right.values() for result in results], len(examples)),
        "by_group": any(example.group is not None for example in examples),
        "per_class": {name: summary(right[name], sizes[name]) for name in classes},
        "confused": [{"class": own, "taken_for": given, "count": n} for (own, given), n in confused.most_common()],
        "misfiled": misfiled,
        "duplicates": [[examples[one].name, examples[other].name] for one, other in duplicates],
    }


def describe_check(check: dict[str, Any]) -> list[str]:
    """Put a check's findings in sentences."""
    lines = [f"{check['examples']} examples of {len(check['per_class'])} classes."]
    if check["checked"]:
        unit = "group" if check["by_group"] else "clip"
        lines[0] += f" Leaving one {unit} out: {check['accuracy']:.1f}% of {check['checked']} are right."
    else:
        lines[0] += " None can be left out, so the scores are not calibrated: add a second recording to each class."
    lines += [f"{each['class']} is taken for {each['taken_for']}: {each['count']}" for each in check["confused"]]
    lines += [f"Misfiled? {each['example']} looks like {each['looks_like']}" for each in check["misfiled"]]
    return lines + [f"Duplicates? {one} and {other}" for one, other in check["duplicates"]]
