"""The frame store: the frames that the shipped recipes can ask for, as JPEG, in a few safetensors files.

A clip is two tensors of a shard: ``KEY``, its JPEG files end to end, and ``KEY.index``, a row
``(frame number, end offset, CRC-32)`` for each. The key follows from the clip's content, the store's settings
and the reader's version, so an entry is never stale, and shards never change once they are written.
"""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sact_mm.datasets.images import decode_jpeg, encode_jpeg
from sact_mm.datasets.segments import STORED_CHOICES, recipe_frames
from sact_mm.errors import UserError
from sact_mm.utils.files import atomic_path, value_digest
from sact_mm.video import READER_VERSION, possible_frames

FOLDER = "frames"
FORMAT = 1


class StoreSettings(NamedTuple):
    """How a store's frames were made."""

    short_side: int = 256
    num_frames: int = 8
    # Training reads its frames again and again, and small files decode faster. Accuracy is measured on the others.
    train_quality: int = 90
    eval_quality: int = 98

    def key(self, digest: str, *, train: bool, windows: bool) -> str:
        """Name the entry of the clip with this content, as today's reader shows it."""
        return value_digest([FORMAT, READER_VERSION, digest, train, windows, STORED_CHOICES, *self])[:32]

    def frames(self, total: int, *, train: bool, windows: bool) -> list[int]:
        """List the frames to store of a clip of ``total`` frames.

        Args:
            train: Whether training's frames are wanted beside evaluation's.
            windows: Whether those of ``ReadWindow`` are wanted beside those of ``ReadClip`` and ``ReadSegments``.
        """
        protocol = possible_frames(total, self.num_frames, train=train)
        return sorted(recipe_frames(total, self.num_frames, train=train, windows=windows).union(protocol))


class StoredClip(NamedTuple):
    """Where a clip's frames lie."""

    shard: Path
    key: str
    short_side: int

    def read(self, indices: Sequence[int], *, rough: bool = False) -> list[np.ndarray] | None:
        """Decode the given frames, or return None if the store lacks any of them."""
        try:
            shard = _open(self.shard)
            rows = shard.get_tensor(f"{self.key}.index").tolist()
            data = shard.get_slice(self.key)
        except FileNotFoundError:
            return None
        except SafetensorError as error:
            raise self._damaged() from error
        starts = [0, *(end for _, end, _ in rows)]
        spans = {frame: (start, end, crc) for start, (frame, end, crc) in zip(starts, rows, strict=False)}
        if not spans.keys() >= set(indices):
            return None
        frames = []
        for start, end, crc in (spans[index] for index in indices):
            jpeg = data[start:end]
            if zlib.crc32(jpeg) != crc:
                raise self._damaged()
            frames.append(decode_jpeg(jpeg, rough=rough))
        return frames

    def _damaged(self) -> UserError:
        return UserError(f"The frame store file {self.shard} is damaged. Delete it and run prepare_data again.")


@lru_cache(maxsize=1024)
def _open(shard: Path) -> Any:
    return safe_open(shard, framework="numpy")


def pack_clip(key: str, frames: Sequence[np.ndarray], indices: Sequence[int], quality: int) -> dict[str, np.ndarray]:
    """Encode a clip's frames as the tensors of a shard."""
    jpegs = [encode_jpeg(frame, quality) for frame in frames]
    ends = np.cumsum([len(jpeg) for jpeg in jpegs])
    index = np.stack([np.asarray(indices), ends, [zlib.crc32(jpeg.data) for jpeg in jpegs]], axis=1)
    return {key: np.concatenate(jpegs), f"{key}.index": index.astype(np.int64)}


def write_shard(root: Path, tensors: dict[str, np.ndarray], totals: dict[str, int]) -> str:
    """Write packed clips, with each one's number of frames, and return the shard's name."""
    name = f"shard-{value_digest(sorted(totals))[:16]}.safetensors"
    with atomic_path(root / FOLDER / name) as partial:
        partial.write_bytes(save(tensors, metadata={key: str(total) for key, total in totals.items()}))
    return name


def shards(root: Path) -> list[Path]:
    """List the store's files."""
    return sorted((root / FOLDER).glob("shard-*.safetensors"))


def stored_clips(root: Path) -> dict[str, tuple[str, int]]:
    """Map the key of each clip in a whole shard to the shard's name and the clip's number of frames."""
    found = {}
    for path in shards(root):
        try:
            totals = safe_open(path, framework="numpy").metadata() or {}
        except SafetensorError:
            continue
        found.update({key: (path.name, int(total)) for key, total in totals.items()})
    return found
