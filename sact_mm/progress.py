"""Progress bars that stay out of the way of short work and of log files."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, label: str, **options: Any) -> tqdm:
    """Show a bar on stderr once the work has lasted two seconds. ``options`` go to tqdm."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, desc=label, delay=2, mininterval=interval, maxinterval=60, **options)
