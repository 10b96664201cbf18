"""A video's answer, with what the report shows of it."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sact_mm.datasets.images import encode_jpeg
from sact_mm.video import Frame

# An event is shown by this many frames, with a short side of this many pixels.
PICTURES, PICTURE_SIDE = 4, 96
Prediction = dict[str, Any]
# What reading a clip gives: ``imgs``, ``extras``, ``seconds``, ``moves`` and ``views``.
Clip = dict[str, Any]


def strip(frames: Sequence[np.ndarray]) -> str:
    """Put frames of one height side by side, as the address of a JPEG picture."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(np.hstack(frames), 75).data).decode()


def event_strips(frames: Iterable[Frame], events: Sequence[Prediction]) -> list[str | None]:
    """Return a ``strip`` of each event. The frames are read once, and only as far as needed."""
    shares = (np.arange(PICTURES) + 0.5) / PICTURES
    times = (
        (each["start"] + share * (each["end"] - each["start"]), at)
        for at, each in enumerate(events)
        for share in shares
    )
    wanted, taken = sorted(times, reverse=True), dict[int, list[np.ndarray]]()
    strips: list[str | None] = [None] * len(events)
    for frame in frames if events else ():
        while wanted and wanted[-1][0] < frame.start + frame.duration:
            taken.setdefault(at := wanted.pop()[1], []).append(frame.pixels(PICTURE_SIDE))
            if len(taken[at]) == PICTURES:
                strips[at] = strip(taken.pop(at))
        if not wanted:
            break
    for at, some in taken.items():  # These events go on beyond the frames.
        strips[at] = strip(some)
    return strips


class Trace(NamedTuple):
    """How a timeline came about.

    Attributes:
        origin: The time of the first score.
        step: The seconds from each to the next.
        scores: By action.
        pictures: A ``strip`` for each event, if asked for.
    """

    origin: float
    step: float
    scores: dict[str, np.ndarray]
    pictures: list[str | None]


@dataclass
class Answer:
    """A classified clip has the frames that the model saw and its embedding, and a timeline has its trace."""

    prediction: Prediction
    frames: list[np.ndarray] | None = None
    embedding: Any = None
    trace: Trace | None = None
