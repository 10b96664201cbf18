"""Finding events in long and live video, and learning them from marked time ranges. Nothing here needs torch.

Frames become ticks with a measure of their motion (``motion``). The model sees windows of those that move
(``scoring``), and labelled ticks are joined into events (``joining``), all by the examples' timing (``habits``).
"""

from sact_mm.classify.events.finder import EventFinder
from sact_mm.classify.events.habits import BACKGROUND
from sact_mm.classify.events.recordings import ExampleClip
from sact_mm.classify.events.teaching import misfits, split_ranges, teach

__all__ = ["BACKGROUND", "EventFinder", "ExampleClip", "misfits", "split_ranges", "teach"]
