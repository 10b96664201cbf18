"""A checksum inside the file that it covers: the SHA-256 of all its bytes, with zeros in the checksum's own place."""

import hashlib
import mmap
import re
from pathlib import Path

from sact_mm.errors import UserError

LABEL = "sact_mm.sha256="
# A writer puts this text anywhere in the file, and ``seal`` fills it in.
BLANK = LABEL + 64 * "0"
PATTERN = re.compile(re.escape(LABEL).encode() + rb"([0-9a-f]{64})")


def _checksum(data: mmap.mmap, start: int, stop: int) -> bytes:
    with memoryview(data) as view:
        digest = hashlib.sha256(view[:start])
        digest.update(b"0" * (stop - start))
        digest.update(view[stop:])
    return digest.hexdigest().encode()


def seal(path: Path) -> None:
    """Fill in the ``BLANK`` of a file that has just been written."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        start = data.find(BLANK.encode()) + len(LABEL)
        data[start : start + 64] = _checksum(data, start, start + 64)


def verify(path: str | Path) -> str | None:
    """Return a file's checksum, or None if it has none. A file that no longer matches it is refused."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (found := PATTERN.search(data)) is None:
            return None
        stated, span = found[1], found.span(1)
        del found  # It holds on to the mapping.
        if stated != _checksum(data, *span):
            raise UserError(f"{path} is damaged or was edited: it does not match its checksum. Copy or make it again.")
    return stated.decode()
