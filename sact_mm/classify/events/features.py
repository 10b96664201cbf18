"""Step features: what a video shows and how it moves, for each time step. They are computed once, and stored.

Steps travel in blocks. A block is a NumPy array with a record for each step, whose fields ``step_type`` lists.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from sact_mm.classify.inputs import source_digest
from sact_mm.motion.change import changed
from sact_mm.motion.histograms import MIRRORED, MIRRORED_OUTLINE
from sact_mm.motion.steps import MotionStep, motion_steps
from sact_mm.motion.subject import crop
from sact_mm.utils.cache import DiskCache
from sact_mm.utils.files import value_digest
from sact_mm.utils.parallel import batches, map_ahead
from sact_mm.video import READER_VERSION, Frame, Source, iter_frames
from sact_mm.video.frame import Guarded
from sact_mm.video.scaling import resize, resize_quickly

# Rises whenever some video's step features change. A classifier of another version is refused.
STEP_VERSION = 1
# The backbone looks at every second step. Looks change more slowly than flow, and it costs twice as much as the rest.
LOOK_EVERY = 2
# Patches are weighed by recent change, of which this share is left after a step: enough to cover a whole body.
TRAIL = 0.7
# A file's steps go to the backbone this many at a time, which fills a CPU, and to the cache a minute at a time.
BATCH, STORED_TOGETHER = 16, 240
# The fields of a ``MotionStep`` that a step's record keeps.
FACTS = {"start": "<f8", "end": "<f8", "moving": "?", "size": "<f2", "gap": "<f2"}
# From uint8 images to their patches ``(image, row, col, dim)`` and pooled features ``(image, dim)``.
Backbone = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class StepSettings:
    """All that shapes step features, apart from rounding.

    Attributes:
        seconds: The length of a step.
        weights: The digest of the backbone's weights, or None for flow alone.
        image_size: The side of the backbone's images, and ``width`` the channels of its features.
    """

    seconds: float
    weights: str | None = None
    image_size: int = 0
    width: int = 0
    version: int = STEP_VERSION


def step_type(width: int) -> np.dtype:
    """Return the record of a step. It starts with ``FACTS``.

    ``place`` is the flow over the whole picture. ``flow`` and ``outline`` are the flow and the edges around the
    subject. ``whole`` and ``subject`` are the backbone's moving patches, of the picture and of the subject's window,
    and ``scene`` is its feature of the picture.
    """
    cues = {"place": 168, "flow": 240, "outline": 288, "whole": width, "subject": width, "scene": width}
    return np.dtype([*FACTS.items(), *((name, "<f2", (size,)) for name, size in cues.items())])


def _flow_cues(counts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Flatten a step's histograms. Roots keep the largest counts from drowning the rest."""
    place, total = counts["place"], counts["direction"].sum()
    grids = place, place.reshape(2, 2, 2, 2, -1).sum((1, 3)), place.sum((0, 1))

    def joined(names: Iterable[str]) -> np.ndarray:
        return np.concatenate([counts[name].ravel() * total / (counts[name].sum() + 1e-12) for name in names])

    cues = {"place": np.concatenate(grids, None), "flow": joined(MIRRORED), "outline": joined(MIRRORED_OUTLINE)}
    return {name: np.sqrt(cue) for name, cue in cues.items()}


class _Look(NamedTuple):
    """What the backbone is to see at a step: the picture and the subject's window, and where each has changed."""

    images: list[np.ndarray]
    changes: list[np.ndarray]


class StepReader:
    """Gives the step features of videos.

    Args:
        cache: Keeps them by the video's content, so that no video is decoded twice.
    """

    def __init__(self, settings: StepSettings, backbone: Backbone | None, cache: DiskCache | None = None) -> None:
        self.settings, self.backbone, self.cache = settings, backbone, cache
        self.type = step_type(settings.width)

    def read(self, source: Source, fps: float | None = None) -> Iterator[np.ndarray]:
        """Yield the steps of a file, a folder of frames or an array. The memory does not grow with its length."""
        frames = iter_frames(source, fps)
        if self.cache is None:
            yield from self.compute(frames)
            return
        key, given = value_digest([asdict(self.settings), READER_VERSION, source_digest(source), fps]), 0
        # An empty block marks the end. Where one is missing, the video is read again from its start.
        while (block := self._stored(f"{key} {given}")) is not None:
            if not len(block):
                return
            yield block
            given += 1
        numbers, waiting = count(), np.zeros(0, self.type)
        for block in self.compute(frames):
            waiting = np.concatenate([waiting, block])
            if not given:
                yield block
            if len(waiting) == STORED_TOGETHER:
                self._store(f"{key} {next(numbers)}", waiting)
                waiting, given = waiting[:0], max(given - 1, 0)
        if len(waiting):
            self._store(f"{key} {next(numbers)}", waiting)
        self._store(f"{key} {next(numbers)}", waiting[:0])

    def _stored(self, key: str) -> np.ndarray | None:
        assert self.cache is not None
        try:
            block = np.load(io.BytesIO((self.cache.touch(key) and self.cache.read(key)) or b""))
        except (EOFError, ValueError):
            return None
        return block if block.dtype == self.type else None

    def _store(self, key: str, block: np.ndarray) -> None:
        assert self.cache is not None
        np.save(data := io.BytesIO(), block)
        self.cache.write(key, data.getvalue())

    def compute(self, frames: Iterable[Frame], *, live: bool = False) -> Iterator[np.ndarray]:
        """Yield the steps of some frames: each at once if ``live``, and otherwise in batches, decoding ahead."""
        steps = self._describe(motion_steps(frames := Guarded(frames), self.settings.seconds))
        blocks = (self._embed([step]) for step in steps) if live else map_ahead(self._embed, batches(steps, BATCH), 1)
        latest = np.zeros(1, self.type)[0]
        for block, looked in blocks:
            for step, is_new in zip(block, looked, strict=True):
                latest = step if is_new else latest
                step["whole"], step["subject"], step["scene"] = latest["whole"], latest["subject"], latest["scene"]
            yield block
        frames.check()

    def _describe(self, steps: Iterable[MotionStep]) -> Iterator[tuple[dict[str, Any], _Look | None]]:
        """Yield each step's motion, and a look for the backbone if the picture has changed since the last one."""
        side, seen, trail = self.settings.image_size, None, np.zeros((), np.float32)
        for number, step in enumerate(steps):
            fields = {name: getattr(step, name) for name in FACTS}
            # After a long rest the trail would round to nothing, so it fades only while something moves.
            trail = TRAIL * trail + step.change if step.moving or not number else trail
            look = None
            if self.backbone and not number % LOOK_EVERY and (seen is None or changed(seen, step.grey).any()):
                seen, views = step.grey, (step.frames[-1], crop(step.frames[-1], step.window))
                look = _Look([resize_quickly(view, side, side) for view in views], [trail, crop(trail, step.window)])
            yield {**fields, **(_flow_cues(step.flow) if step.flow else {})}, look

    def _embed(self, steps: list[tuple[dict[str, Any], _Look | None]]) -> tuple[np.ndarray, list[bool]]:
        block = np.zeros(len(steps), self.type)
        for record, (fields, _) in zip(block, steps, strict=True):
            for name, value in fields.items():
                record[name] = value
        looked, looks = [look is not None for _, look in steps], [look for _, look in steps if look]
        if looks and self.backbone:
            patches, pooled = self.backbone(np.stack([image for look in looks for image in look.images]))
            rows, cols = patches.shape[1:3]
            weights = np.stack([resize(change, cols, rows) for look in looks for change in look.changes])
            # Where nothing has moved yet, all patches count alike.
            weights += 1e-3 * weights.max((1, 2), keepdims=True) + 1e-20
            moving = np.einsum("irc,ircd->id", weights / weights.sum((1, 2), keepdims=True), patches)
            block["whole"][looked], block["subject"][looked] = moving[::2], moving[1::2]
            block["scene"][looked] = pooled[::2]
        return block, looked
