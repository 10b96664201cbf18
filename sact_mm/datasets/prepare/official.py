"""Reading the official annotations of FineGym, EPIC-Kitchens-100 and Diving48.

The class names of the last two may not be passed on, so their splits are by number, and the names are read here.
"""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sact_mm.datasets.annotations.ranges import Range, make_range, read_time
from sact_mm.datasets.lists import SPLITS, read_lines, read_pairs, read_text
from sact_mm.datasets.prepare.found import ClassLists
from sact_mm.errors import UserError
from sact_mm.video.finding import describe, visible

LISTS = Path(__file__).with_name("splits")
# TAMT's split of Diving48: of every eight labels, the second is for validation and the last for test.
DIVING_PERIOD, DIVING_HELD_OUT = 8, {1: "val", 7: "test"}


class Marked(NamedTuple):
    """A data set of time ranges. A range's ``video`` is only the id of its recording."""

    splits: ClassLists
    ranges: list[Range]


def _find(source: Path, *names: str) -> Path:
    """Find the first of some files that is in the source, up to two folders below it, or beside it."""
    below = [path for path in visible(source) if path.is_dir()]
    folders = [source, *below, *(path for folder in below for path in visible(folder) if path.is_dir()), source.parent]
    for name in names:
        for folder in folders:
            if (folder / name).is_file():
                return folder / name
    raise UserError(f"Expected the annotation file {names[0]} in or beside the source, but {describe(source)}.")


@contextmanager
def _official(where: object) -> Iterator[None]:
    """Name the place at which a file is not in its official format."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, csv.Error) as error:
        raise UserError(f"{where} is not as in the official annotations: {error!r}.") from error


def _numbered_splits(dataset: str, names: dict[int, str]) -> ClassLists:
    """Read a shipped split of class numbers. It has no validation classes."""
    splits: ClassLists = {"val": []}
    for split in ("train", "test"):
        splits[split] = [names[int(line)] for _, line in read_lines(LISTS / dataset / f"{split}_labels.txt")]
    return splits


def read_gym99(source: Path) -> Marked:
    """Read FineGym's elements. A class is named by its number, since one description stands for two classes."""
    events_file = _find(source, "finegym_annotation_info_v1.1.json", "finegym_annotation_info_v1.0.json")
    version = events_file.stem.rpartition("_")[2]
    with _official(events_file):
        events = json.loads(events_file.read_bytes())
    names = {label: f"{label:02}" for label in range(99)}
    ranges = []
    for listing in (_find(source, f"gym99_train_element_{version}.txt"), _find(source, "gym99_val_element.txt")):
        for number, element, label in read_pairs(listing, "label"):
            where = f"{listing}, line {number}"
            with _official(f"{where}, or its entry in {events_file.name},"):
                # A line is VIDEO_E_FROM_TO_A_FROM_TO, and the video's id may hold underscores.
                video, *parts = element.rsplit("_", 6)
                event = events[video]["_".join(parts[:3])]
                stages = event["segments"]["_".join(parts[3:])]["timestamps"]
                origin = event["timestamps"][0][0]  # An element's times count from the start of its event.
                start, end = origin + stages[0][0], origin + stages[-1][1]
                ranges.append(make_range(Path(video), start, end, names[int(label)], where))
    return Marked(_numbered_splits("gym99", names), ranges)


def _csv_rows(path: Path) -> list[tuple[str, dict[str, str]]]:
    reader = csv.DictReader(read_text(path).splitlines())
    with _official(path):
        return [(f"{path}, line {reader.line_num}", row) for row in reader]


def read_epic_kitchens(source: Path) -> Marked:
    """Read the actions of EPIC-Kitchens-100. A class is a verb."""
    verbs = _find(source, "EPIC_100_verb_classes.csv")
    with _official(verbs):
        names = {int(row["id"]): row["key"] for _, row in _csv_rows(verbs)}
        splits = _numbered_splits("epic_kitchens", names)
    ranges = []
    for table in (_find(source, "EPIC_100_train.csv"), _find(source, "EPIC_100_validation.csv")):
        for where, row in _csv_rows(table):
            with _official(where):
                start, end = (read_time(row[f"{side}_timestamp"], side, where) for side in ("start", "stop"))
                ranges.append(make_range(Path(row["video_id"]), start, end, names[int(row["verb_class"])], where))
    return Marked(splits, ranges)


def read_diving48(source: Path) -> tuple[ClassLists, dict[str, list[str]]]:
    """Return Diving48's split, and the ids of each class's clips. The corrected labels, V2, are preferred."""
    vocabulary = _find(source, "Diving48_vocab.json")
    with _official(vocabulary):
        names = dict(enumerate("+".join(words) for words in json.loads(vocabulary.read_bytes())))
    splits: ClassLists = {split: [] for split in SPLITS}
    for label, name in names.items():
        splits[DIVING_HELD_OUT.get(label % DIVING_PERIOD, "train")].append(name)
    train = _find(source, "Diving48_V2_train.json", "Diving48_train.json")
    videos: dict[str, list[str]] = {}
    for listing in (train, _find(source, train.name.replace("train", "test"))):
        with _official(listing):
            for entry in json.loads(listing.read_bytes()):
                videos.setdefault(names[entry["label"]], []).append(str(entry["vid_name"]))
    return splits, {name: sorted(set(ids)) for name, ids in videos.items()}
