"""A prepared data set: three ``path label`` lists, the class names and an index of the clips."""

import hashlib
import json
import os
import shlex
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sact_mm.datasets.lists import (
    GROUPS,
    SPLITS,
    Places,
    match_group,
    read_groups,
    read_names,
    read_pairs,
    refuse_missing,
)
from sact_mm.datasets.store import FOLDER, StoredClip
from sact_mm.errors import UserError
from sact_mm.utils.files import file_digest, value_digest
from sact_mm.video import READER_VERSION
from sact_mm.video.finding import as_stored, frame_files
from sact_mm.video.reading import misread_by_version_1

DATASETS = (
    *("ucf101", "hmdb51", "kinetics100", "ssv2_small", "ssv2_full", "gym99", "epic_kitchens", "diving48"),
    *("demo", "custom"),
)
INDEX = "index.json"
FORMAT = 1
UCF_GROUP = r"^v_.+_g\d+(?=_c\d+)"


def clip_stamp(path: Path) -> list[int]:
    """Return what changes whenever a clip does: its size and the times of its last change."""
    stats = [file.stat() for file in ([path, *frame_files(path)] if path.is_dir() else [path])]
    return [sum(s.st_size for s in stats), max(s.st_mtime_ns for s in stats), max(s.st_ctime_ns for s in stats)]


def clip_digest(path: Path) -> str:
    """Return a digest of a clip's content."""
    return value_digest([file_digest(file) for file in frame_files(path)]) if path.is_dir() else file_digest(path)


def clip_id(path: str, dataset: str | None) -> str:
    """Return a clip's name in the published lists."""
    name = os.path.basename(path)
    return name[:11] if dataset == "kinetics100" else name if os.path.isdir(path) else os.path.splitext(name)[0]


def ids_digest(ids: list[str]) -> str:
    """Return the digest by which a published split is checked."""
    return hashlib.sha256("".join(f"{name}\n" for name in sorted(ids)).encode()).hexdigest()[:12]


def is_published(ids: list[str], published: dict[str, Any]) -> bool:
    """Whether some clips are a whole published split: by their digest, or where none is known by their number."""
    return ids_digest(ids) == published["digest"] if published["digest"] else len(ids) == published["clips"]


@dataclass
class ListedClip:
    """A line of a list, with what the index recorded of its clip."""

    path: str
    label: int
    record: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """The content as it is now. The file is read only if it was touched since it was prepared."""
        path = Path(self.path)
        try:
            return self.record["digest"] if self.record.get("stamp") == clip_stamp(path) else clip_digest(path)
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error

    @cached_property
    def unchanged(self) -> bool:
        """Whether the index still describes this clip, as it is read today."""
        if self.record.get("digest") != self.digest:
            return False
        reader = self.record.get("reader", 1)
        return reader == READER_VERSION or (reader == 1 and not misread_by_version_1(Path(self.path)))


class Row(NamedTuple):
    """A line of a list."""

    number: int
    name: str
    path: str
    label: int


class PreparedData:
    """The folder that ``prepare_data`` writes. Lists written by hand work too; the index is optional.

    Attributes:
        held_out: What no two splits share: ``classes``, or for a user's few classes ``groups``.
    """

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.index = read_index(self.root)
        self.held_out: str = self.index.get("held_out", "classes")
        # Paths are relative to the lists, so they hold when both move. If only the lists moved, they
        # are relative to where the lists were written.
        self._bases = list(dict.fromkeys([os.path.realpath(self.root), *filter(None, [self.index.get("origin")])]))
        self._place = Places()
        names = self.root / "classes.txt"
        self.names = read_names(names) if names.is_file() else None

    def class_name(self, label: int) -> str:
        return str(label) if self.names is None else self.names[label]

    def clips(self, split: str) -> list[ListedClip]:
        """Read a split. Every file must exist, and neither it nor what is held out may be in another split too."""
        listing = self.root / f"{split}.txt"
        if not listing.is_file():
            name = self.root.name if self.root.name in DATASETS else "custom"
            arguments = name if name == "demo" else f"{name} SOURCE"
            command = f"sact prepare_data {arguments} --out {shlex.quote(str(self.root))}"
            raise UserError(
                f"No prepared data: {listing} does not exist. Run `{command}`, "
                f"or set SACT_DATA to the folder that holds {self.root.name}/."
            )
        rows = self.rows(listing)
        for other in (self.root / f"{name}.txt" for name in SPLITS if name != split):
            if other.is_file():
                self._check_apart(listing, rows, other)
        missing = [(row.number, Path(row.path)) for row in rows.values() if not os.path.exists(row.path)]
        refuse_missing(listing, missing, len(rows))
        return self._listed(rows)

    def _listed(self, rows: dict[str, Row]) -> list[ListedClip]:
        named = self.index.get("clips", {})
        return [
            ListedClip(row.path, row.label, named.get(row.name) or self.records.get(place, {}))
            for place, row in rows.items()
        ]

    def locate(self, name: str) -> str:
        """Return the path of a clip that a list or the index names."""
        paths = [os.path.normpath(os.path.join(base, name)) for base in self._bases]
        if not name.isascii():
            paths = [str(as_stored(Path(path))) for path in paths]
        return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])

    @cached_property
    def records(self) -> dict[str, dict[str, Any]]:
        """What the index holds of each clip, by its place."""
        return {self._place(self.locate(name)): record for name, record in self.index.get("clips", {}).items()}

    def stored(self, clip: ListedClip) -> StoredClip | None:
        """Find a clip in the frame store."""
        if "shard" not in clip.record or not clip.unchanged:
            return None
        side = self.index["store"]["short_side"]
        return StoredClip(self.root / FOLDER / clip.record["shard"], clip.record["key"], side)

    def groups(self, clips: list[ListedClip]) -> list[str | None]:
        """Name the recording that each clip was cut from, as the pattern and the ``groups.txt`` files say now."""
        folders = [self.root, self._source()]
        own, beside = (read_groups(folder, strict=False) for folder in folders)
        pattern, ucf = self.index.get("group_pattern"), self.index.get("dataset") == "ucf101"

        def group(clip: ListedClip) -> str | None:
            place, name = self._place(clip.path), os.path.basename(clip.path)
            if "recording" in clip.record:  # The pattern and the source's list name recordings, not cut clips.
                return own.get(place) or clip.record["group"]
            stated = own.get(place) or (pattern and match_group(pattern, name)) or beside.get(place)
            return stated or clip.record.get("group") or (match_group(UCF_GROUP, name) if ucf else None)

        groups = list(map(group, clips))
        added = [clip for clip, group in zip(clips, groups, strict=True) if not group and not clip.record]
        if added:
            for folder in folders:  # A line that names no file may be meant for one of these.
                read_groups(folder)
            if any(groups) and not (own or beside or ucf or "group_pattern" in self.index):
                warnings.warn(
                    f"No groups are used, because that of {added[0].path} is unknown. "
                    "Run prepare_data again with --group-pattern and --keep-lists.",
                    stacklevel=2,
                )
                return [None] * len(clips)
        return groups

    def _source(self) -> Path:
        """Return the folder that was prepared. An index that does not name it has its clips below it."""
        if "source" in self.index:
            return Path(self.locate(self.index["source"]))
        folders = {os.path.dirname(name) for name in self.index.get("clips", {})}
        above = Path(os.path.commonpath([self.locate(folder) for folder in folders] or [str(self.root)]))
        return above.parent if len(folders) == 1 and not (above / GROUPS).exists() else above

    def ids_digest(self, clips: list[ListedClip]) -> str:
        """Return the digest of some clips' names."""
        return ids_digest(self._ids(clips))

    def _ids(self, clips: list[ListedClip]) -> list[str]:
        return [clip_id(clip.path, self.index.get("dataset")) for clip in clips]

    def describe(self, split: str, clips: list[ListedClip]) -> dict[str, Any]:
        """Say what a split holds, and whether that is the whole published set."""
        name = self.index.get("dataset")
        ids = self._ids(clips)
        published = self.index.get("published", {}).get(split)
        description = {
            "name": name or self.root.name,
            "split": split,
            "classes": len({clip.label for clip in clips}),
            "clips": len(clips),
            "ids_digest": ids_digest(ids),
            "digest": value_digest([(self.class_name(clip.label), clip.digest) for clip in clips])[:16],
            "published": published,
            "complete": None if published is None else is_published(ids, published),
            "left_out": self.index.get("left_out", {}).get(split, []),
            "frame_store": self.index.get("store"),
        }
        if self.held_out == "groups":
            description["held_out"] = "groups"
        return description

    def rows(self, listing: Path) -> dict[str, Row]:
        """Read a list, by each clip's place."""
        rows: dict[str, Row] = {}
        for number, name, label in read_pairs(listing, "label"):
            where = f"{listing}, line {number}"
            if not label.isdecimal():
                raise UserError(f"{where}: the label must be a whole number from 0; found {label!r}.")
            if self.names is not None and int(label) >= len(self.names):
                raise UserError(f"{where}: label {label} has no name; classes.txt lists {len(self.names)} classes.")
            row = Row(number, os.path.normpath(name), self.locate(name), int(label))
            if (first := rows.setdefault(self._place(row.path), row)) is not row:
                raise UserError(f"{where}: {row.name} already stands on line {first.number}.")
        return rows

    def _kept_apart(self, rows: dict[str, Row]) -> list[str | None]:
        """Name, for each row, the class or the group that no other split may have."""
        if self.held_out == "groups":
            return [group and f"Group {group!r}" for group in self.groups(self._listed(rows))]
        return [f"Class {self.class_name(row.label)!r}" for row in rows.values()]

    def _check_apart(self, listing: Path, rows: dict[str, Row], other: Path) -> None:
        others = self.rows(other)
        taken = set(self._kept_apart(rows)) - {None}
        for (place, row), unit in zip(others.items(), self._kept_apart(others), strict=True):
            if unit in taken or place in rows:
                what = unit if unit in taken else row.name
                raise UserError(f"{what} is in two splits: {listing}, and {other} at line {row.number}.")


def read_index(root: Path) -> dict[str, Any]:
    """Read a prepared folder's index; it is empty if there is none."""
    path = root / INDEX
    if not path.is_file():
        return {}
    try:
        index = json.loads(path.read_bytes())
    except ValueError:
        index = None
    version = index.get("format") if isinstance(index, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise UserError(f"{path} has format {version}; this sact_mm reads format {FORMAT}. Upgrade sact_mm.")
    if version != FORMAT or "dataset" not in index or not isinstance(index.get("clips"), dict):
        raise UserError(f"{path} is damaged, or was not written by prepare_data. Move it away, and run that again.")
    return index
