"""Checking every clip, and packing its frames into the frame store, in parallel."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sact_mm.datasets.prepared import clip_digest, clip_stamp
from sact_mm.datasets.store import StoreSettings, pack_clip, stored_clips, write_shard
from sact_mm.errors import UserError
from sact_mm.utils.parallel import map_ahead
from sact_mm.utils.progress import progress
from sact_mm.video import READER_VERSION, VideoError, possible_frames, read_clip

SHARD_BYTES = 256 << 20
SIZE_SAMPLE = 16
Record = dict[str, Any]


class Job(NamedTuple):
    """A clip, and which of its frames are wanted, as ``StoreSettings.frames`` takes it."""

    path: Path
    train: bool
    windows: bool


def _check(job: Job, *, store: StoreSettings | None, done: dict[str, tuple[str, int]]) -> tuple[Record, dict]:
    """Return a clip's record, or an ``error``, and its tensors if the store lacks them."""
    try:
        record: Record = {"stamp": clip_stamp(job.path), "digest": clip_digest(job.path), "reader": READER_VERSION}
        if store is None:
            return {**record, "frames": read_clip(job.path, partial(possible_frames, count=2, train=False)).total}, {}
        key = record["key"] = store.key(record["digest"], train=job.train, windows=job.windows)
        if key in done:
            record["shard"], record["frames"] = done[key]
            return record, {}
        wanted = partial(store.frames, train=job.train, windows=job.windows)
        clip = read_clip(job.path, wanted, short_side=store.short_side)
        quality = store.train_quality if job.train else store.eval_quality
        return {**record, "frames": clip.total}, pack_clip(key, clip.frames, clip.indices, quality)
    except VideoError as error:
        return {"error": str(error)}, {}
    except OSError as error:
        return {"error": f"{job.path} cannot be read: {error.strerror}."}, {}


def _size(tensors: dict[str, np.ndarray]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _state_size(check: Callable[[Job], Any], jobs: list[Job], out: Path, workers: int) -> None:
    sample = jobs[:: max(1, len(jobs) // SIZE_SAMPLE)]
    size = sum(_size(tensors) for _, tensors in map_ahead(check, sample, workers)) * len(jobs) / len(sample)
    free = shutil.disk_usage(out).free
    print(f"The frame store needs about {size / 1e6:,.0f} MB more; {free / 1e6:,.0f} MB are free.", flush=True)
    if size > free:
        raise UserError(f"The frame store does not fit in {out}. Choose another --out, or pass --no-store.")


def check_and_pack(jobs: list[Job], out: Path, store: StoreSettings | None, workers: int) -> list[Record]:
    """Decode every clip that the store lacks, and return a record for each job."""
    check = partial(_check, store=store, done=stored_clips(out) if store else {})
    if store is not None:
        _state_size(check, jobs, out, workers)
    records: list[Record] = []
    waiting: list[Record] = []
    tensors: dict[str, np.ndarray] = {}
    size = 0
    for record, packed in progress(map_ahead(check, jobs, workers), "Checking clips", total=len(jobs), unit="clip"):
        records.append(record)
        if packed:
            waiting.append(record)
            tensors.update(packed)
            size += _size(packed)
        if waiting and (size >= SHARD_BYTES or len(records) == len(jobs)):
            shard = write_shard(out, tensors, {each["key"]: each["frames"] for each in waiting})
            for each in waiting:
                each["shard"] = shard
            waiting, tensors, size = [], {}, 0
    return records
