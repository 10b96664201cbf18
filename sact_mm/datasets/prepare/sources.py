"""Finding each class's clips in a raw download, or in a user's own videos."""

import json
import os
import re
from pathlib import Path

from sact_mm.datasets.lists import SPLITS, find_groups, match_group, read_lines, read_names
from sact_mm.datasets.prepare.cutting import Cutting
from sact_mm.datasets.prepare.found import ClassLists, Found
from sact_mm.datasets.prepare.holding_out import hold_out_groups, split_classes
from sact_mm.datasets.prepare.marked import find_annotated, find_recordings
from sact_mm.datasets.prepare.official import LISTS, read_diving48, read_epic_kitchens, read_gym99
from sact_mm.datasets.prepared import UCF_GROUP, PreparedData, clip_id
from sact_mm.errors import UserError
from sact_mm.video.finding import canonical, describe, find_classes, find_clips, visible

MARKED = {"gym99": read_gym99, "epic_kitchens": read_epic_kitchens}
# Data sets whose clips' names say which recording they come from.
GROUP_PATTERNS = {"ucf101": UCF_GROUP, "diving48": r"^.+(?=_\d+(?:\.|$))"}


def read_class_lists(folder: Path) -> ClassLists:
    """Read ``{train,val,test}_classes.txt``. No class may be in two."""
    splits: ClassLists = {}
    for split in SPLITS:
        path = folder / f"{split}_classes.txt"
        if not path.is_file():
            raise UserError(f"{path} does not exist. --classes takes a folder with {{train,val,test}}_classes.txt.")
        names = read_names(path)
        for other, taken in splits.items():
            if shared := set(names) & set(taken):
                raise UserError(f"Class {min(shared)!r} is in two splits: {other}_classes.txt and {path}.")
        splits[split] = names
    if not any(splits.values()):
        raise UserError(f"The class lists in {folder} are empty.")
    return splits


def _loose(name: str) -> str:
    """Copies of a data set differ in case and underscores, and macOS spells accents in its own way."""
    return canonical(name).casefold().replace("_", " ")


def _wrong_level(source: Path, expected: str, wanted: set[str]) -> UserError:
    nearby = [source.resolve().parent, *(path for path in visible(source) if path.is_dir())]
    better = next((path for path in nearby if wanted & {_loose(entry.name) for entry in visible(path)}), None)
    return UserError(f"Expected {expected}, but {describe(source)}." + (f" Did you mean {better}?" if better else ""))


def _class_folders(source: Path, splits: ClassLists) -> dict[str, list[Path]]:
    names = [name for split in SPLITS for name in splits[split]]
    # Frame folders from other code bases often lie under train/, val/ and test/.
    parents = [source, *(source / split for split in SPLITS if (source / split).is_dir() and split not in names)]
    folders = [path for parent in parents for path in visible(parent) if path.is_dir()]
    clips = {}
    for name in names:
        own = [path for path in folders if canonical(path.name) == name] or [
            path for path in folders if _loose(path.name) == _loose(name) and canonical(path.name) not in names
        ]
        clips[name] = [clip for folder in own for clip in find_clips(folder) if clip != folder]
    if not any(clips.values()):
        expected = f"a folder of clips for each class, such as {names[0]}/"
        if any(path.suffix == ".rar" for path in visible(source)):
            expected += " (unpack the .rar files first)"
        raise _wrong_level(source, expected, set(map(_loose, names)))
    return clips


def _published_videos(dataset: str) -> dict[str, list[str]]:
    videos: dict[str, list[str]] = {}
    for split in SPLITS:
        for _, line in read_lines(LISTS / dataset / f"{split}_videos.txt"):
            name, video = line.split("/")
            videos.setdefault(name, []).append(clip_id(video, dataset))
    return videos


def _ssv2_labels(source: Path, name: str) -> dict[str, list[str]]:
    folders = [source, *(path for path in visible(source) if path.is_dir()), source.resolve().parent]
    folders += sorted(path for path in folders[-1].iterdir() if re.search("label|annotation", path.name))
    files = (folder / f"{prefix}{name}" for folder in folders for prefix in ("", "something-something-v2-"))
    path = next((file for file in files if file.is_file()), None)
    if path is None:
        raise UserError(f"Expected the label file {name} in or beside the source, but {describe(source)}.")
    videos: dict[str, list[str]] = {}
    try:
        for entry in json.loads(path.read_bytes()):
            videos.setdefault(re.sub(r"[\[\]]", "", entry["template"]), []).append(str(entry["id"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a JSON list of objects with 'id' and 'template': {error!r}.") from error
    return videos


def _ssv2_full_videos(source: Path, splits: ClassLists) -> dict[str, list[str]]:
    train, held = _ssv2_labels(source, "train.json"), _ssv2_labels(source, "validation.json")
    return {name: (train if split == "train" else held).get(name, []) for split in SPLITS for name in splits[split]}


def _by_id(dataset: str, source: Path, splits: ClassLists, videos: dict[str, list[str]]) -> Found:
    # The repaired clips of the CVDF's Kinetics come last, so that they win.
    clips = sorted(find_clips(source), key=lambda path: "replacement" in path.relative_to(source).parts)
    index = {clip_id(str(path), dataset): path for path in clips}
    wanted = {name: videos.get(name, []) for split in SPLITS for name in splits[split]}
    found = {name: [index[video] for video in sorted(ids) if video in index] for name, ids in wanted.items()}
    if not any(found.values()):
        example = next((ids[0] for ids in wanted.values() if ids), "the listed ones")
        raise UserError(
            f"Expected videos named by their ids, such as {example}, but none of the {len(clips)} clips "
            f"found matches: {describe(source)}."
        )
    return Found(splits, found, {name: len(ids) for name, ids in wanted.items()})


def _find_clips(dataset: str, source: Path, splits: ClassLists | None, cutting: Cutting) -> Found:
    if dataset == "custom" and source.is_file():
        return find_annotated(source, splits, cutting)
    if not source.is_dir():
        raise UserError(f"{source} is not a folder. Give the folder that the download unpacks to.")
    if dataset in ("custom", "demo") and splits is None:
        clips = find_classes(source)
        return Found(split_classes(list(clips)), clips)
    if dataset in MARKED:
        marked = MARKED[dataset](source)
        return find_recordings(source, marked.ranges, splits or marked.splits, cutting)
    if dataset == "diving48":
        published, videos = read_diving48(source)
        return _by_id(dataset, source, splits or published, videos)
    splits = splits or read_class_lists(LISTS / dataset)
    if dataset in ("kinetics100", "ssv2_small"):
        return _by_id(dataset, source, splits, _published_videos(dataset))
    if dataset == "ssv2_full":
        return _by_id(dataset, source, splits, _ssv2_full_videos(source, splits))
    return Found(splits, _class_folders(source, splits))


def find_source(
    dataset: str, source: Path, classes: Path | None, group_pattern: str | None, cutting: Cutting, *, test_only: bool
) -> Found:
    """Find a data set's clips in a folder or an annotation file. ``classes`` replaces the published class lists."""
    if dataset == "custom" and not source.exists():
        raise UserError(f"{source} does not exist. Give a folder with a folder per class, or an annotation file.")
    found = _find_clips(dataset, source, read_class_lists(classes) if classes else None, cutting)
    if classes is not None:
        _check_listed(classes, source, found)
    _add_groups(found, dataset, source, group_pattern)
    if test_only:
        found.splits = {"train": [], "val": [], "test": sorted(found.class_names())}
    elif dataset == "custom" and classes is None and not found.splits["train"]:
        hold_out_groups(found)
    return found


def find_listed(data: PreparedData, dataset: str, source: Path, group_pattern: str | None) -> Found:
    """Take the clips from a prepared folder's own lists."""
    found = Found({split: [] for split in SPLITS}, {})
    for split in SPLITS:
        for clip in data.clips(split) if (data.root / f"{split}.txt").is_file() else ():
            name, path = data.class_name(clip.label), Path(clip.path)
            if name not in found.splits[split]:
                found.splits[split].append(name)
            found.clips.setdefault(name, []).append(path)
            if data.held_out == "groups":
                found.held_out[path] = split
            if "recording" in clip.record:
                found.recordings[path] = Path(data.locate(clip.record["recording"]))
    if not found.clips:
        raise UserError(f"--keep-lists needs train.txt, val.txt or test.txt in {data.root}, with some clips.")
    _add_groups(found, dataset, source, group_pattern)
    return found


def source_folder(source: Path) -> Path:
    """Return the source, or the folder of an annotation file."""
    return source.parent if source.is_file() else source


def _add_groups(found: Found, dataset: str, source: Path, pattern: str | None) -> None:
    """A clip that is cut from a recording has that recording's stated group, or else the recording as its group."""
    folder = source_folder(source)
    videos = {clip: found.recordings.get(clip, clip) for _, _, clip in found.entries()}
    stated = find_groups(folder, list(dict.fromkeys(videos.values())), pattern)
    if dataset in GROUP_PATTERNS and not stated:
        stated = {clip: group for clip in videos if (group := match_group(GROUP_PATTERNS[dataset], clip.name))}
    for clip, video in videos.items():
        if video in stated:
            found.groups[clip] = stated[video]
        elif clip in found.recordings:
            found.groups[clip] = Path(os.path.relpath(video, folder)).as_posix()


def _check_listed(classes: Path, source: Path, found: Found) -> None:
    for split in SPLITS:
        path = classes / f"{split}_classes.txt"
        for number, name in read_lines(path):
            if not found.clips[canonical(name)]:
                place = f"; {describe(source)}" if source.is_dir() else f" in {source}"
                raise UserError(f"{path}, line {number}: no clips of class {name!r} were found{place}.")
