"""What a source holds, before any of it is checked or stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sact_mm.datasets.lists import SPLITS
from sact_mm.datasets.prepare.cutting import Cut

ClassLists = dict[str, list[str]]


@dataclass
class Found:
    """A source's clips, by class and split.

    Attributes:
        splits: The class names of each split. Where groups are held out, each class is in all three.
        clips: The clips of each class.
        expected: How many clips each class should have, where a list says so.
        groups: The recording or person that each clip comes from, where known.
        held_out: The split of each clip, if groups are held out in place of classes.
        recordings: For each clip that ``prepare_data`` cuts, the recording that it is cut from.
        cuts: For each of those clips, what to cut, unless the clips are taken from lists.
    """

    splits: ClassLists
    clips: dict[str, list[Path]]
    expected: dict[str, int] = field(default_factory=dict)
    groups: dict[Path, str] = field(default_factory=dict)
    held_out: dict[Path, str] = field(default_factory=dict)
    recordings: dict[Path, Path] = field(default_factory=dict)
    cuts: dict[Path, Cut] = field(default_factory=dict)

    def class_names(self) -> list[str]:
        """List the classes in the order of their labels."""
        return list(dict.fromkeys(name for split in SPLITS for name in self.splits[split]))

    def clips_of(self, split: str, name: str) -> list[Path]:
        """List the clips of one of a split's classes."""
        return [clip for clip in self.clips[name] if self.held_out.get(clip, split) == split]

    def entries(self) -> Iterator[tuple[str, str, Path]]:
        """Yield the split, the class and the path of each clip."""
        for split in SPLITS:
            for name in self.splits[split]:
                for clip in self.clips_of(split, name):
                    yield split, name, clip
