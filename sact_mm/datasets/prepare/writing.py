"""Writing a prepared data set."""

import json
import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from sact_mm.datasets.images import MAX_SHORT_SIDE
from sact_mm.datasets.prepare import demo, guards
from sact_mm.datasets.prepare.packing import Job, Record, check_and_pack
from sact_mm.datasets.prepare.reporting import report
from sact_mm.datasets.prepare.sources import LISTS, Found, find_listed, find_source
from sact_mm.datasets.prepared import DATASETS, FORMAT, INDEX, PreparedData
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
    if keep_lists and (classes or skip_bad):
        raise UserError("--keep-lists leaves the lists as they are, so it takes neither --classes nor --skip-bad.")
    check_writable(out, folder=True)
    out = Path(out).resolve()
    guards.check_folder(out, dataset, keep_lists=keep_lists)
    if source is None:
        source, own_classes = demo.draw(out)
        classes, short_side = classes or own_classes, short_side or demo.SIZE
    elif dataset == "custom" and out.is_relative_to(Path(source).resolve()):
        raise UserError(f"{out} would be taken for clips of {source}. Choose an --out outside it.")
    source = Path(source).resolve()
    if keep_lists:
        found = find_listed(PreparedData(out), dataset, source, group_pattern)
    else:
        found = find_source(dataset, source, Path(classes) if classes else None, group_pattern)
    settings = StoreSettings(short_side or StoreSettings().short_side) if store else None

    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        before = guards.check_folder(out, dataset, keep_lists=keep_lists)
        if not keep_lists:
            guards.check_lists(out, source, found)
        remove_partials(out / FOLDER)
        records = _check_clips(found, out, settings, workers, skip_bad=skip_bad, windows=dataset == "kinetics100")
        published = json.loads((LISTS / "published.json").read_bytes()).get(dataset, {})
        index: dict[str, Any] = {"format": FORMAT, "dataset": dataset, "origin": str(out), "published": published}
        index.update(source=_name(source, out), group_pattern=group_pattern, store=settings and settings._asdict())
        index.update(_index_clips(found, records, out))
        if keep_lists:
            write_json(out / INDEX, {**index, "lists": before.get("lists", []), "left_out": before.get("left_out", {})})
        else:
            _write(out, index, _lists(found, records, out))
        if settings is not None:
            used = {record.get("shard") for record in records.values()}
            for shard in shards(out):
                if shard.name not in used:
                    shard.unlink()
    report(dataset, found, {clip for clip, record in records.items() if "error" not in record}, published)
    print(f"Wrote {out}")


def _name(path: Path, out: Path) -> str:
    return Path(os.path.relpath(path, out)).as_posix()


def _listable(name: str) -> bool:
    """Whether a name reads back from a list as it was written."""
    return name == name.strip() and not any(c in "\n\r\\\ufffd" or "\ud800" <= c <= "\udfff" for c in name)


def _check_clips(
    found: Found, out: Path, store: StoreSettings | None, workers: int | None, *, skip_bad: bool, windows: bool
) -> dict[Path, Record]:
    jobs = [Job(clip, split == "train", windows) for split, name in found.classes() for clip in found.clips[name]]
    records = dict(zip((job.path for job in jobs), check_and_pack(jobs, out, store, workers), strict=True))
    for clip, record in records.items():
        if not _listable(_name(clip, out)):
            record["error"] = f"{str(clip)!r} has a name that a list cannot hold. Rename it."
    errors = [record["error"] for record in records.values() if "error" in record]
    if errors and not skip_bad:
        advice = "Replace them, or pass --skip-bad to leave them out; results will record that."
        raise UserError("\n  ".join([f"{len(errors)} of {len(jobs)} clips are unusable:", *errors]) + f"\n{advice}")
    for error in errors:
        print(f"Left out: {error}")
    return records


def _index_clips(found: Found, records: dict[Path, Record], out: Path) -> dict[str, Any]:
    left_out: dict[str, list[str]] = {}
    clips = {}
    for split, name in found.classes():
        for clip in found.clips[name]:
            if "error" in records[clip]:
                left_out.setdefault(split, []).append(_name(clip, out))
            else:
                clips[_name(clip, out)] = {**records[clip], "group": found.groups.get(clip)}
    return {"left_out": left_out, "clips": clips}


def _lists(found: Found, records: dict[Path, Record], out: Path) -> dict[str, str]:
    texts = dict.fromkeys(guards.LIST_FILES, "")
    for label, (split, name) in enumerate(found.classes()):
        usable = (clip for clip in found.clips[name] if "error" not in records[clip])
        texts["classes.txt"] += f"{name}\n"
        texts[f"{split}.txt"] += "".join(f"{_name(clip, out)} {label}\n" for clip in usable)
    return texts


def _write(out: Path, index: dict[str, Any], texts: dict[str, str]) -> None:
    """Write the index first. It vouches for the lists being replaced too, in case the run is stopped in between."""
    marks = {guards.mark(name, text) for name, text in texts.items()}
    write_json(out / INDEX, {**index, "lists": sorted(marks | set(guards.present_marks(out).values()))})
    for name, text in texts.items():
        write_text(out / name, text)
