"""From what a user passes to a list of clips."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sact_mm.datasets.prepared import clip_digest
from sact_mm.errors import UserError
from sact_mm.utils.addresses import hide_passwords
from sact_mm.utils.files import pixels_digest
from sact_mm.video import Source, VideoError, find_clips
from sact_mm.video.finding import describe

Inputs = Source | Iterable[Source]


def is_single(inputs: Inputs) -> bool:
    return isinstance(inputs, str | os.PathLike) or (isinstance(inputs, np.ndarray) and inputs.ndim != 5)


def list_clips(inputs: Inputs) -> list[tuple[str, Source]]:
    """Name each clip of some files, folders of videos, folders of frames and arrays.

    A network address is no clip. Its password is dropped here, so that no answer and no error can repeat it.
    """
    clips: list[tuple[str, Source]] = []
    for at, item in enumerate([inputs] if is_single(inputs) else inputs):  # type: ignore[arg-type]
        if isinstance(item, np.ndarray):
            clips.append((f"array {at}", item))
        elif not isinstance(item, str | os.PathLike):
            raise UserError(f"A clip must be a path or a NumPy array; got {type(item).__name__}.")
        elif not os.path.exists(item):
            name = hide_passwords(os.fspath(item))
            clips.append((name, Path(name)))
        elif not Path(item).is_dir():
            clips.append((os.fspath(item), Path(item)))
        elif found := find_clips(Path(item)):
            clips += [(str(path), path) for path in found]
        else:
            raise UserError(f"Expected videos or numbered frames, but {describe(Path(item))}.")
    return clips


def source_digest(source: Source) -> str:
    """Return a digest of a clip's content."""
    if isinstance(source, np.ndarray):
        return pixels_digest(np.ascontiguousarray(source))
    try:
        return clip_digest(Path(source))
    except OSError as error:
        raise VideoError(f"{source} cannot be read: {error.strerror}.") from error
