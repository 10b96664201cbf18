"""The step model: kernel ridge regression from a step's cues to the action that it shows."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from sact_mm.classify.clips.calibration import softmax
from sact_mm.classify.events.context import Scaling, in_context, scaled
from sact_mm.classify.events.decoder import Timing
from sact_mm.classify.events.features import STEP_VERSION, StepReader, StepSettings
from sact_mm.errors import UserError

# The factor from the regression's outputs to logits. From 3 to 12 all tasks were within a few points, and fitting it
# on left-out recordings failed where few recordings show a class.
SCALE = 5.0
# The weight of a step's progress through its action, beside that of its class. 0.3 to 0.6 did equally well.
PROGRESS_WEIGHT = 0.5
# Added to idle time's logit. The fit counts rare classes for more than their share, which would stretch each event.
IDLE_LEAD = 0.4


class Scores(NamedTuple):
    """What a scorer says of some steps, ``(step, action)``. ``Decoder.add`` explains ``progress``."""

    start: np.ndarray
    end: np.ndarray
    probabilities: np.ndarray
    progress: np.ndarray


class Track(NamedTuple):
    """Actions that exclude each other, by their numbers. Each track is decoded by itself, so tracks can overlap."""

    actions: list[int]
    timing: Timing


def kernel(products: np.ndarray) -> np.ndarray:
    """Turn the weighted mean of the cues' cosines into the likeness of two steps."""
    return 2 * np.exp(products - 1)


def likeness_to_rows(
    cues: dict[str, np.ndarray], scalings: dict[str, Scaling], weights: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return the kernel ``(step, row)``. ``StepModel`` explains the arguments."""
    inputs = scaled(cues, scalings) * weights
    return kernel(inputs.reshape(len(inputs), -1) @ rows.T)


@dataclass
class StepModel:
    """A fitted step model. Its classes are the sets of actions that were marked together, the first being none.

    Attributes:
        members: ``(class, action)``: 1 where the class holds the action.
        weights: ``(cue, span, 1)``: the root of each one's share in the kernel.
        rows: The weighted cues of the example steps, and ``duals`` their coefficients for each class, and then for
            each action's progress.
        at_rest: Added to each class's logit at a step where nothing moves. It is low for a class that seldom rests.
        least: The output that an action needs, even where idle time gets less.
        footage: What the examples were like, as ``Footage.summary`` gives it for each recording.
    """

    settings: StepSettings
    actions: list[str]
    tracks: list[Track]
    scalings: dict[str, Scaling]
    members: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    duals: np.ndarray
    at_rest: np.ndarray
    least: float
    footage: list[dict[str, Any]]

    def interpret(self, steps: np.ndarray, outputs: np.ndarray) -> Scores:
        """Turn the regression's outputs into probabilities."""
        logits, progress = np.split(outputs.astype(float), [len(self.members)], axis=1)
        # Where several actions share a step's score, that must not make idle time the winner.
        shares = logits[:, 1:].clip(0)
        logits[:, 0] = np.maximum(logits[:, 0] - (shares.sum(1) - shares.max(1)), self.least)
        logits = SCALE * logits + np.where(steps["moving"][:, None], 0, self.at_rest)
        logits[:, 0] += IDLE_LEAD
        probabilities = softmax(logits) @ self.members
        return Scores(steps["start"], steps["end"], probabilities, PROGRESS_WEIGHT * SCALE * progress)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the model as JSON and arrays."""
        arrays = {
            f"{cue}.{part}": array for cue, each in self.scalings.items() for part, array in each._asdict().items()
        }
        arrays.update(
            members=self.members,
            weights=self.weights,
            rows=self.rows.astype(np.float16),
            duals=self.duals,
            at_rest=self.at_rest,
        )
        described = {name: getattr(self, name) for name in ("actions", "tracks", "least", "footage")}
        return {**described, "settings": asdict(self.settings), "cues": list(self.scalings)}, arrays

    @classmethod
    def restore(cls, stored: dict[str, Any], arrays: dict[str, np.ndarray], name: object) -> "StepModel":
        """Undo ``stored``, for the file ``name``."""
        if (version := stored["settings"]["version"]) != STEP_VERSION:
            raise UserError(f"{name} has step features of version {version}, and this sact_mm gives {STEP_VERSION}.")
        tracks = [Track(actions, Timing(*timing)) for actions, timing in stored["tracks"]]
        scalings = {cue: Scaling(*(arrays[f"{cue}.{part}"] for part in Scaling._fields)) for cue in stored["cues"]}
        fitted = [arrays[part].astype(np.float32) for part in ("members", "weights", "rows", "duals", "at_rest")]
        settings = StepSettings(**stored["settings"])
        return cls(settings, stored["actions"], tracks, scalings, *fitted, stored["least"], stored["footage"])  # type: ignore[call-arg, arg-type]


class StepScorer:
    """A step model with the reader of its features."""

    def __init__(self, model: StepModel, reader: StepReader) -> None:
        self.model, self.read, self.compute = model, reader.read, reader.compute
        self.actions, self.tracks, self.footage = model.actions, model.tracks, model.footage
        self.seconds = model.settings.seconds

    def score(self, blocks: Iterable[np.ndarray]) -> Iterator[Scores]:
        """Score the steps of one recording as they come."""
        model = self.model
        for steps, cues in in_context(blocks):
            yield model.interpret(
                steps, likeness_to_rows(cues, model.scalings, model.weights, model.rows) @ model.duals
            )
