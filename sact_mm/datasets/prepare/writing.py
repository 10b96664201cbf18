"""Writing a prepared data set."""

import json
import math
import multiprocessing
import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from sact_mm.datasets.images import MAX_SHORT_SIDE
from sact_mm.datasets.prepare import cutting, demo, guards
from sact_mm.datasets.prepare.found import Found
from sact_mm.datasets.prepare.official import LISTS
from sact_mm.datasets.prepare.packing import Job, Record, check_and_pack
from sact_mm.datasets.prepare.reporting import report
from sact_mm.datasets.prepare.sources import find_listed, find_source, source_folder
from sact_mm.datasets.prepared import DATASETS, FORMAT, INDEX, PreparedData, clip_stamp
from sact_mm.datasets.store import FOLDER, StoreSettings, shards
from sact_mm.errors import UserError
from sact_mm.utils.files import check_writable, remove_partials, write_json, write_text


def prepare_data(
    dataset: str,
    source: str | Path | None,
    out: str | Path,
    *,
    classes: str | Path | None = None,
    group_pattern: str | None = None,
    fps: float | None = None,
    test_only: bool = False,
    skip_bad: bool = False,
    keep_lists: bool = False,
    store: bool = True,
    short_side: int | None = None,
    workers: int | None = None,
) -> None:
    """Check every clip of a data set, and write its lists and frame store to ``out``.

    The arguments are those of the ``prepare_data`` command. A run that was stopped goes on where it was.
    """
    if dataset not in DATASETS:
        raise UserError(f"The data set must be one of {', '.join(DATASETS)}; got {dataset!r}.")
    if (source is None) != (dataset == "demo"):
        raise UserError("demo draws its own clips: give no SOURCE." if source else f"{dataset} needs a SOURCE folder.")
    if short_side is not None and not 1 <= short_side <= MAX_SHORT_SIDE:
        raise UserError(f"--short-side must be from 1 to the limit, {MAX_SHORT_SIDE}; got {short_side}.")
    if keep_lists and (classes or skip_bad or test_only):
        raise UserError("--keep-lists leaves the lists as they are: it takes no --classes, --skip-bad or --test-only.")
    if test_only and (classes or dataset != "custom"):
        raise UserError("--test-only is for custom data, and takes no --classes.")
    if fps is not None and not 0 < fps < math.inf:
        raise UserError(f"--fps must be a number above 0; got {fps}.")
    check_writable(out, folder=True)
    out = Path(out).resolve()
    guards.check_folder(out, dataset, keep_lists=keep_lists)
    if source is None:
        source, own_classes = demo.draw(out)
        classes, short_side = classes or own_classes, short_side or demo.SIZE
    elif dataset == "custom" and out.is_relative_to(Path(source).resolve()):
        raise UserError(f"{out} would be taken for clips of {source}. Choose an --out outside it.")
    source = Path(source).resolve()
    short_side, workers = short_side or StoreSettings().short_side, workers or multiprocessing.cpu_count()
    how_to_cut = cutting.Cutting(out / cutting.FOLDER, short_side, fps, workers)
    if keep_lists:
        found = find_listed(PreparedData(out), dataset, source, group_pattern)
    else:
        lists = Path(classes) if classes else None
        found = find_source(dataset, source, lists, group_pattern, how_to_cut, test_only=test_only)
    settings = StoreSettings(short_side) if store else None

    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        before = guards.check_folder(out, dataset, keep_lists=keep_lists)
        if not keep_lists:
            guards.check_lists(out, source, found)
        remove_partials(out / FOLDER)
        records = _check_clips(found, out, settings, how_to_cut, windows=dataset == "kinetics100")
        _refuse_unusable(records, skip_bad=skip_bad)
        published = json.loads((LISTS / "published.json").read_bytes()).get(dataset, {})
        index: dict[str, Any] = {"format": FORMAT, "dataset": dataset, "origin": str(out), "published": published}
        index.update(source=_name(source_folder(source), out), group_pattern=group_pattern)
        index.update(store=settings and settings._asdict(), held_out="groups" if found.held_out else "classes")
        index.update(_index_clips(found, records, before, out))
        if keep_lists:
            # A cut clip that is off the lists may be put back, and only the index knows its recording.
            cut = {name: record for name, record in before.get("clips", {}).items() if "recording" in record}
            index["clips"] = {**cut, **index["clips"]}
            write_json(out / INDEX, {**index, "lists": before.get("lists", []), "left_out": before.get("left_out", {})})
        else:
            _write(out, index, _lists(found, records, out))
            _remove_old_cuts(before, index, out)
        if settings is not None:
            used = {record.get("shard") for record in records.values()}
            for shard in shards(out):
                if shard.name not in used:
                    shard.unlink()
    usable = {clip for clip, record in records.items() if "error" not in record}
    report(dataset, found, usable, published, test_only=test_only)
    print(f"Wrote {out}")


def _name(path: Path, out: Path) -> str:
    return Path(os.path.relpath(path, out)).as_posix()


def _listable(name: str) -> bool:
    """Whether a name reads back from a list as it was written."""
    return name == name.strip() and not any(c in "\n\r\\\ufffd" or "\ud800" <= c <= "\udfff" for c in name)


def _check_clips(
    found: Found, out: Path, store: StoreSettings | None, how_to_cut: cutting.Cutting, *, windows: bool
) -> dict[Path, Record]:
    """Cut the clips that are time ranges, check and store all, and return each one's record, or its ``error``."""
    if found.cuts:
        remove_partials(how_to_cut.folder)
    not_cut = cutting.cut_clips(found.cuts, how_to_cut)
    jobs = [Job(clip, split == "train", windows) for split, _, clip in found.entries()]
    records = dict(zip((job.path for job in jobs), check_and_pack(jobs, out, store, how_to_cut.workers), strict=True))
    for clip, record in records.items():
        if clip in not_cut:
            record["error"] = not_cut[clip]
        elif not _listable(_name(clip, out)):
            record["error"] = f"{str(clip)!r} has a name that a list cannot hold. Rename it."
    return records


def _refuse_unusable(records: dict[Path, Record], *, skip_bad: bool) -> None:
    errors = [record["error"] for record in records.values() if "error" in record]
    if errors and not skip_bad:
        advice = "Replace them, or pass --skip-bad to leave them out; results will record that."
        raise UserError("\n  ".join([f"{len(errors)} of {len(records)} clips are unusable:", *errors]) + f"\n{advice}")
    for error in errors:
        print(f"Left out: {error}")


def _index_clips(found: Found, records: dict[Path, Record], before: dict[str, Any], out: Path) -> dict[str, Any]:
    sizes = {recording: clip_stamp(recording)[0] for recording in {cut.mark.video for cut in found.cuts.values()}}
    left_out: dict[str, list[str]] = {}
    clips = {}
    for split, _, clip in found.entries():
        name = _name(clip, out)
        if "error" in records[clip]:
            left_out.setdefault(split, []).append(name)
            continue
        clips[name] = {**records[clip], "group": found.groups.get(clip)}
        if recording := found.recordings.get(clip):
            # Under --keep-lists nothing is cut, and the recordings may be gone.
            size = sizes.get(recording) or before["clips"].get(name, {}).get("recording_bytes")
            clips[name].update(recording=_name(recording, out), recording_bytes=size)
    return {"left_out": left_out, "clips": clips}


def _remove_old_cuts(before: dict[str, Any], index: dict[str, Any], out: Path) -> None:
    """Delete the clips that an earlier run cut for marks that have since changed."""
    for name, record in before.get("clips", {}).items():
        if "recording" in record and name not in index["clips"] and (out / name).parent == out / cutting.FOLDER:
            (out / name).unlink(missing_ok=True)


def _lists(found: Found, records: dict[Path, Record], out: Path) -> dict[str, str]:
    labels = {name: label for label, name in enumerate(found.class_names())}
    lines: dict[str, list[str]] = {name: [] for name in guards.LIST_FILES}
    lines["classes.txt"] = [f"{name}\n" for name in labels]
    for split, name, clip in found.entries():
        if "error" not in records[clip]:
            lines[f"{split}.txt"].append(f"{_name(clip, out)} {labels[name]}\n")
    return {name: "".join(own) for name, own in lines.items()}


def _write(out: Path, index: dict[str, Any], texts: dict[str, str]) -> None:
    """Write the index first. It vouches for the lists being replaced too, in case the run is stopped in between."""
    marks = {guards.mark(name, text) for name, text in texts.items()}
    write_json(out / INDEX, {**index, "lists": sorted(marks | set(guards.present_marks(out).values()))})
    for name, text in texts.items():
        write_text(out / name, text)
