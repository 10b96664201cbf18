"""Acting on the signals by which a scheduler or a user stops a run."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sact_mm.engine.loading import STOP_SIGNALS

# The exit status of a process that SIGTERM ended, as shells report it.
STOPPED = 128 + signal.SIGTERM


@contextmanager
def on_stop_signal(action: Callable[[], None]) -> Iterator[None]:
    """Call ``action`` on a stop signal within a block. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = [signal.signal(sign, lambda *_: action()) for sign in STOP_SIGNALS]
    try:
        yield
    finally:
        for sign, handler in zip(STOP_SIGNALS, before, strict=True):
            signal.signal(sign, handler)
