"""A video's answer, with what the report shows of it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sact_mm.datasets.images import encode_jpeg

Prediction = dict[str, Any]


def strip(frames: Sequence[np.ndarray]) -> str:
    """Put frames of one height side by side, as the address of a JPEG picture."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(np.hstack(frames), 75).data).decode()


class Trace(NamedTuple):
    """How a timeline came about.

    Attributes:
        origin: The time of the first score.
        step: The seconds from each to the next.
        scores: By class; 0 where the model did not look.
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
