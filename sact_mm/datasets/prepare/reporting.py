"""Saying what a prepared data set holds, against the published one."""

from pathlib import Path
from typing import Any

from sact_mm.datasets.lists import SPLITS
from sact_mm.datasets.prepare.found import Found
from sact_mm.datasets.prepare.holding_out import FEWEST_CLASSES, FEWEST_CLIPS
from sact_mm.datasets.prepared import clip_id, ids_digest, is_published


def report(dataset: str, found: Found, usable: set[Path], published: dict[str, Any], *, test_only: bool) -> None:
    """Print each split's counts, and the groups'."""
    for split in SPLITS:
        names = found.splits[split]
        clips = {name: [clip for clip in found.clips_of(split, name) if clip in usable] for name in names}
        _report_split(dataset, split, clips, found.expected, published.get(split))
    if found.groups:
        alone = sorted(usable - found.groups.keys())
        rest = f"; {len(alone)} clips are in none, such as {alone[0].name}" if alone else ""
        print(f"{len(set(found.groups.values()))} groups{rest}")
    if found.held_out:
        print(
            f"With under {FEWEST_CLASSES} classes, recordings or people are held out in place of classes, so a trained "
            "model is tested on classes that it has seen. To test on every clip and train on none, pass --test-only."
        )
    elif not found.splits["train"] and not test_only:
        print(
            f"No clip is for training. That takes {FEWEST_CLASSES} classes, or {FEWEST_CLIPS} clips of each class from "
            "at least three recordings or people that can be held apart, or lists of your own in --classes."
        )


def _report_split(
    dataset: str, split: str, clips: dict[str, list[Path]], expected: dict[str, int], published: dict[str, Any] | None
) -> None:
    ids = [clip_id(str(clip), dataset) for paths in clips.values() for clip in paths]
    line = f"{split}: {sum(map(bool, clips.values()))} classes, {len(ids)} clips"
    if published is None:
        print(line)
    elif is_published(ids, published):
        evidence = f"digest {published['digest']}" if published["digest"] else "by the number of clips"
        print(f"{line}: the whole published set ({evidence})")
    else:
        digests = f" (digest {ids_digest(ids)}, expected {published['digest']})" if published["digest"] else ""
        print(
            f"{line}: NOT the published set of {published['classes']} classes and {published['clips']} clips{digests}"
        )
        for name, paths in clips.items():
            least = max(expected.get(name, 0), published["least_per_class"])
            if paths and len(paths) < least:
                print(f"  {name}: {len(paths)} of {'' if expected.get(name) == least else 'at least '}{least}")
        if absent := [name for name, paths in clips.items() if not paths]:
            print(f"  no clips of: {'; '.join(absent)}")
