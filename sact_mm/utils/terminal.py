"""Standard output and standard error as a command uses them: they show no password, and losing one stops no work."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from sact_mm.errors import UserError
from sact_mm.utils.addresses import hide_passwords


class ReaderLeftError(Exception):
    """Nobody reads standard output any more, as after ``| head``."""


class GuardedStream:
    """A text stream that masks passwords, and that discards its text once it is closed or full.

    Attributes:
        failure: Why it could not be written to, if so.
        needed: Whether the command has failed if this stream has.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None
        self.needed = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._noting_failure():
            self._stream.write(hide_passwords(text))
        return len(text)

    def write_bytes(self, content: bytes) -> None:
        """Write a file's content exactly."""
        with self._noting_failure():
            self._stream.flush()
            self._stream.buffer.write(content)

    def flush(self) -> None:
        with self._noting_failure():
            self._stream.flush()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = self.failure or error
            # Python flushes the stream at exit, and would complain of the text that is still waiting.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Pass all that the block prints, also through argparse, logging and warnings, through a ``GuardedStream``."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            # Python has no stream for one that was closed before the start.
            guarded = GuardedStream(stream or stack.enter_context(open(os.devnull, "w", encoding="utf-8")))
            stack.callback(guarded.flush)
            stack.enter_context(redirect(guarded))  # type: ignore[type-var]
        yield


def standard_output() -> GuardedStream:
    """Return standard output, with the guard that it has inside ``guarded_streams``."""
    stream: Any = sys.stdout
    return stream if isinstance(stream, GuardedStream) else GuardedStream(stream)


def check_standard_output() -> None:
    """Raise if text that the user needs could not be printed."""
    stream = standard_output()
    stream.flush()
    if stream.failure is None or not stream.needed:
        return
    if stream.failure.errno == errno.EPIPE:
        raise ReaderLeftError
    raise UserError(f"Cannot write to standard output: {stream.failure.strerror}.")
