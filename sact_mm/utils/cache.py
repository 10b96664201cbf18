"""Bytes on disk by key, within a limit: one file an entry, the least recently used evicted."""

import os
import time
from pathlib import Path

from filelock import FileLock

from sact_mm.errors import UserError
from sact_mm.utils.files import atomic_path, remove_partials, value_digest

DEFAULT_LIMIT_GIB = 20


class DiskCache:
    """Several processes, and caches of several identities, may share one folder and its limit.

    Args:
        identity: Everything but the key that decides an entry: weights, code, settings and precision.
        folder: By default ``$SACT_CACHE``, or else ``~/.cache/sact_mm``.
        limit_gib: The most that it holds. Entries in use by this run are not evicted; when they
            fill it, the rest are not stored.
    """

    def __init__(self, identity: object, folder: str | None = None, limit_gib: float = DEFAULT_LIMIT_GIB) -> None:
        self.folder = Path(folder or os.environ.get("SACT_CACHE") or "~/.cache/sact_mm").expanduser() / "features"
        self.identity = value_digest(identity)
        self.limit = int(limit_gib * 2**30)
        self.opened = time.time_ns()
        self.full = False

    def _path(self, key: str) -> Path:
        return self.folder / f"{value_digest([self.identity, key])}.features"

    def touch(self, key: str) -> bool:
        """Mark an entry as in use, and say whether it is there."""
        try:
            os.utime(self._path(key), ns=(time.time_ns(),) * 2)
        except OSError:
            return os.access(self._path(key), os.R_OK)
        return True

    def read(self, key: str) -> bytes | None:
        """Return an entry, or None if it is absent."""
        try:
            return self._path(key).read_bytes()
        except OSError:
            return None

    def write(self, key: str, data: bytes) -> None:
        """Store an entry if there is room. A cache that cannot be written never fails a run."""
        if self.full:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                self.full = not self._reserve(len(data))
                if not self.full:
                    with atomic_path(self._path(key)) as partial:
                        partial.write_bytes(data)
                    self.touch(key)
        except (OSError, UserError):
            self.full = True

    def _reserve(self, size: int) -> bool:
        """Count ``size`` as used. The count may run high, and is made exact whenever it passes the limit."""
        counter = self.folder / "used"
        text = counter.read_text() if counter.exists() else ""
        used = int(text) if text.isdecimal() else self.limit
        if used + size > self.limit:
            remove_partials(self.folder)
            entries = sorted(
                (path.stat().st_mtime_ns, path.stat().st_size, path) for path in self.folder.glob("*.features")
            )
            used = sum(length for _, length, _ in entries)
            # Free a tenth, so that the next entries need no new scan.
            target = 0.9 * self.limit if used + size > self.limit else self.limit
            for last_use, length, path in entries:
                if used + size <= target or last_use >= self.opened:
                    break
                path.unlink(missing_ok=True)
                used -= length
        fits = used + size <= self.limit
        counter.write_text(str(used + size * fits))
        return fits
