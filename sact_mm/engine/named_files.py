"""The files and folders that settings name, such as class descriptions. Their content counts as a setting."""

import os
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from sact_mm.errors import UserError
from sact_mm.utils.files import file_digest, value_digest

# These are words, even where a folder has the same name. The clips in `data_root` have digests of their own.
NOT_PATHS = ("type", "split", "decoder", "data_root")
# A folder that one of these names is where it writes.
WRITERS = ("custom_hooks", "default_hooks", "val_evaluator")


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield each text within some settings, after its dotted key."""
    if isinstance(value, str | Path):
        yield key, str(value)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if name not in NOT_PATHS:
                yield from _texts(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _texts(item, f"{key}.{position}")


def named_paths(settings: Mapping[str, Any], unchecked: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the key and the value of each setting that names a file or a folder on this machine."""
    skipped = set(map(os.path.normpath, unchecked))
    for key, text in _texts(settings, ""):
        if os.path.normpath(text) in skipped:
            continue
        path = os.path.expanduser(text)
        # Text such as "/" or "." names a folder that holds everything, the run's own output included.
        is_input_folder = os.path.isdir(path) and not Path.cwd().is_relative_to(os.path.realpath(path))
        if os.path.isfile(path) or (is_input_folder and not key.startswith(WRITERS)):
            yield key, text


@cache
def _digest_as_stamped(path: Path, stamp: tuple[int, ...]) -> str:
    return file_digest(path)


def _file_digest(path: Path) -> str:
    """Digest a file. A grid's cells share their weights, so it is read again only once it was touched."""
    status = path.stat()
    return _digest_as_stamped(path.absolute(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files that are not hidden. Links are followed, unless they lead back to a folder ``above``."""
    if folder.resolve() in above:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files_below(path, above | {folder.resolve()})
        elif path.is_file():
            yield path


def content_digest(name: str) -> str:
    """Digest a file's content, or the names and contents of a folder's files."""
    path = Path(os.path.expanduser(name))
    if path.is_file():
        return _file_digest(path)
    return value_digest({file.relative_to(path).as_posix(): _file_digest(file) for file in _files_below(path)})


def digest_named_files(settings: Mapping[str, Any], unchecked: Collection[str]) -> dict[str, str]:
    """Map each file or folder that some settings name, as they write it, to its ``content_digest``."""
    return {name: content_digest(name) for _, name in named_paths(settings, unchecked)}


def check_unchanged(meta: Mapping[str, Any], files: Mapping[str, str], checkpoint: str | Path) -> None:
    """Refuse a checkpoint if one of ``files`` was read in its training, and had another content then."""
    for name, digest in meta.get("files", {}).items():
        if files.get(name, digest) != digest:
            raise UserError(
                f"{name} has changed since {checkpoint} was trained with it. Put it back as it was, or give the new "
                "one another name. If its content decides no result, list it in the config's unchecked_paths."
            )
