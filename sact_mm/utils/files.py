"""Writing files whole or not at all, and telling files apart by content."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from sact_mm.errors import UserError
from sact_mm.utils.addresses import hide_passwords

# The configs, tools and benchmarks that ship with the package.
RESOURCES = Path(__file__).parents[1] / ".mim"
PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` once the block has succeeded.

    A kill, a full disk or a second writer leaves ``path`` either as it was or whole. A replaced file keeps
    its mode, and a link its target. A device or a pipe, such as ``/dev/stdout``, is written to directly.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        if _is_stream(path):
            yield Path(path)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(0o600 if target.exists() else 0o666)  # A private file is never readable on the way.
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def _is_stream(path: str | Path) -> bool:
    return Path(path).is_char_device() or Path(path).is_fifo()


def check_writable(path: str | Path, folder: bool = False) -> None:
    """Refuse, before the work, an output file or folder that could not be written after it. Nothing is created."""
    if os.fspath(path) == "-":
        raise UserError("This output cannot go to standard output (-). Give it a name.")
    if hide_passwords(os.fspath(path)) != os.fspath(path):
        raise UserError(f"Cannot write {path}: it is a network address.")
    target = Path(os.path.realpath(path))
    try:
        if not folder and _is_stream(path):
            return
        if not folder and (target.is_dir() or os.fspath(path).endswith(os.sep)):
            raise UserError(f"Cannot write {path}: it is a folder.")
        if not folder and target.exists() and not os.access(target, os.W_OK):
            raise UserError(f"Cannot write {path}: it is read-only.")
        places = [target, *target.parents] if folder else target.parents
        nearest = next(each for each in places if each.exists())
        if not nearest.is_dir():
            raise UserError(f"Cannot write {path}: {nearest} is not a folder.")
        with tempfile.TemporaryDirectory(prefix=".", dir=nearest) as trial:
            Path(trial, target.relative_to(nearest)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def place_for(content: bytes, path: Path, first: int = 0) -> Path:
    """Return the first of ``path``, ``NAME.1.EXT``, ``NAME.2.EXT``... that is free or holds ``content`` already.

    Args:
        first: The first number to try; 0 stands for ``path`` itself.
    """
    paths = (path.with_suffix(f".{number}{path.suffix}") if number else path for number in count(first))
    return next(
        each for each in paths if not os.path.lexists(each) or (each.is_file() and each.read_bytes() == content)
    )


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left in a folder. The caller must be its only writer."""
    for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
        path.unlink(missing_ok=True)


def encode_text(text: str) -> bytes:
    """Return text as UTF-8. The bytes of a file's name that are no text are spelt out."""
    return text.encode(errors="backslashreplace")


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(encode_text(text))


def json_text(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def write_json(path: str | Path, value: Any) -> None:
    """Write indented JSON atomically."""
    write_text(path, json_text(value))


def file_digest(path: str | Path) -> str:
    """Return the SHA-256 of a file's content, in hex."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def text_digest(text: str) -> str:
    """Return the ``file_digest`` of the file that ``write_text`` makes of a text."""
    return hashlib.sha256(encode_text(text)).hexdigest()


def value_digest(value: Any) -> str:
    """Return the SHA-256 of a JSON-like value, in hex. The order of keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def pixels_digest(pixels: Any) -> str:
    """Return the SHA-256 of a contiguous NumPy array's shape and content, in hex."""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.data)
    return digest.hexdigest()
