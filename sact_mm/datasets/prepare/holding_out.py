"""Choosing what of a user's own data is for validation and test: classes, or with few of them, groups."""

import zlib
from collections import Counter
from pathlib import Path

from sact_mm.datasets.lists import SPLITS
from sact_mm.datasets.prepare.found import ClassLists, Found

WAY = 5
# Each of the three splits must fill a 5-way episode.
FEWEST_CLASSES = 3 * WAY
# Validation and test each get a fifth.
PARTS = 5
# Of each class, a test episode takes five shots and a query, and a small training episode two shots and two queries.
FEWEST_HELD_OUT, FEWEST_FOR_TRAINING = 6, 4
FEWEST_CLIPS = 2 * FEWEST_HELD_OUT + FEWEST_FOR_TRAINING
# Groups of unequal sizes may divide in one order and not in another.
ORDERS_TRIED = 50


def _hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def split_classes(names: list[str]) -> ClassLists:
    """Give a fifth of the classes to validation and a fifth to test; with too few, test on all."""
    if len(names) < FEWEST_CLASSES:
        return {"train": [], "val": [], "test": names}
    mixed = sorted(names, key=_hash)
    held = max(WAY, len(names) // PARTS)
    return {"train": sorted(mixed[2 * held :]), "val": sorted(mixed[held : 2 * held]), "test": sorted(mixed[:held])}


def hold_out_groups(found: Found) -> None:
    """Put every class in every split, and each group in one, if the groups can be divided so.

    A clip with no group is a group of its own.
    """
    members: dict[tuple[str, ...], list[tuple[str, Path]]] = {}
    for _, name, clip in found.entries():
        group = (found.groups[clip],) if clip in found.groups else (clip.name, name, str(clip.parent))
        members.setdefault(group, []).append((name, clip))
    counts = {group: Counter(name for name, _ in clips) for group, clips in members.items()}
    for attempt in range(ORDERS_TRIED):
        # Only names go into the order, so that it is the same wherever the videos lie.
        order = sorted(counts, key=lambda group: _hash(f"{group[0]} {attempt} {group[0]}"))
        if splits := _divide([counts[group] for group in order]):
            names = found.class_names()
            found.splits = {split: list(names) for split in SPLITS}
            found.held_out = {
                clip: split for group, split in zip(order, splits, strict=True) for _, clip in members[group]
            }
            return


def _divide(groups: list[Counter[str]]) -> list[str] | None:
    """Return the split of each group, given its clips of each class, or None if a split would have too few."""
    splits = ["train"] * len(groups)
    left: Counter[str] = Counter()
    for counts in groups:
        left.update(counts)
    wanted = {name: max(FEWEST_HELD_OUT, count // PARTS) for name, count in left.items()}
    for split, reserve in (("test", FEWEST_HELD_OUT + FEWEST_FOR_TRAINING), ("val", FEWEST_FOR_TRAINING)):
        taken: Counter[str] = Counter()
        for at, counts in enumerate(groups):
            needed = splits[at] == "train" and any(taken[name] < wanted[name] for name in counts)
            if needed and all(left[name] - count >= reserve for name, count in counts.items()):
                splits[at] = split
                taken.update(counts)
                left.subtract(counts)
        if any(taken[name] < FEWEST_HELD_OUT for name in wanted):
            return None
    return splits
