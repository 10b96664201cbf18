"""What a fitted classifier does with videos, whichever engine scores them. Nothing here needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sact_mm.classify.answers import Answer, Prediction
from sact_mm.classify.events import EventFinder
from sact_mm.classify.examples.example import Example
from sact_mm.classify.inputs import Inputs, is_single, list_clips
from sact_mm.errors import UserError
from sact_mm.utils.parallel import map_ahead
from sact_mm.utils.progress import progress
from sact_mm.video import Source, VideoError

# A video this many times as long as the longest example probably holds several actions.
LONG_VIDEO = 3
# What reading gives: ``imgs``, ``extras``, ``seconds``, ``moves`` and ``views``.
Clip = dict[str, Any]
Item = TypeVar("Item")


class Verdict(NamedTuple):
    """A clip's score for each class, and its familiarity: 1 or more if it shows its top class."""

    scores: np.ndarray
    familiarity: float
    embedding: Any = None


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


class Predictor(EventFinder, ABC):
    """Labels clips and finds events, given a way to read a clip and a way to score it.

    Attributes:
        classes: The class names, in the order of ``pred_scores``.
        examples: What is known of each example.
        sources: The example clips by name, where they are still at hand.
        batch_size: The clips that are scored at once.
        rejects: Whether it answers unknown by default.
    """

    examples: list[Example]
    sources: dict[str, Source]
    batch_size = 1
    rejects = True

    @abstractmethod
    def read(self, source: Source, fps: float | None = None, *, trim: bool = True) -> Clip:
        """Decode and prepare a clip. ``trim`` allows dropping its idle ends."""

    @abstractmethod
    def score(self, clips: Sequence[Clip]) -> list[Verdict]:
        """Run the model on clips."""

    @abstractmethod
    def check(self) -> dict[str, Any]:
        """Return the accuracy on left-out examples, the classes that get confused, and doubtful examples."""

    def shown(self, items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
        return progress(items, label, total=total, unit="clip") if self.show_progress else items

    def require_examples(self) -> None:
        if not self.examples:
            raise UserError("This classifier has no examples yet. Call fit first.")

    def settle(self, verdict: Verdict, moves: bool) -> Verdict:
        """A still clip shows no class whose examples all move."""
        best = self.classes[verdict.scores.argmax()]
        if moves or not self.rejects or any(each.label == best and not each.moves for each in self.examples):
            return verdict
        return verdict._replace(familiarity=0.0)

    def judge(self, frames: np.ndarray, fps: float) -> tuple[np.ndarray, float]:
        clip = self.read(frames, fps, trim=False)
        return self.settle(self.score([clip])[0], clip["moves"])[:2]

    def answer(self, verdict: Verdict, min_score: float | None) -> Prediction:
        """Put a verdict as ``pred_class``, ``pred_score`` and ``pred_scores``."""
        scores = dict(zip(self.classes, verdict.scores.tolist(), strict=True))
        best = max((name for name in scores if name not in self.background), key=scores.__getitem__)
        if min_score is None:
            known = verdict.familiarity >= 1 and scores[best] == max(scores.values())
        else:
            known = scores[best] >= min_score
        return {"pred_class": best if known else None, "pred_score": scores[best], "pred_scores": scores}

    def __call__(
        self, videos: Inputs, *, min_score: float | None = None, fps: float | None = None
    ) -> dict[str, list[Prediction]]:
        """Classify files, folders, frame folders or arrays. ``pred_class`` is None for a clip of no known action.

        In a batch, a clip that cannot be read gets an ``error``. A single one raises ``VideoError``.

        Args:
            min_score: Replaces the fitted bar: a clip is unknown if it scores less. 0 forces a label.
            fps: The frame rate of arrays and folders of frames.
        """
        predictions = [seen.prediction for seen in self.classify_each(videos, min_score=min_score, fps=fps)]
        if is_single(videos) and len(predictions) == 1 and "error" in predictions[0]:
            raise VideoError(predictions[0]["error"])
        return {"predictions": predictions}

    def classify_each(
        self, videos: Inputs, *, min_score: float | None = None, fps: float | None = None
    ) -> Iterator[Answer]:
        """Classify clip by clip, decoding the next while the model runs."""
        self.require_examples()
        if min_score is not None and not 0 <= min_score <= 1:
            raise UserError(f"The least score must be from 0 to 1; got {min_score}.")
        named, longest = list_clips(videos), max(example.seconds for example in self.examples)

        def read(item: tuple[str, Source]) -> tuple[str, Clip]:
            try:
                return item[0], self.read(item[1], fps)
            except VideoError as error:
                return item[0], {"error": str(error)}

        for batch in batches(self.shown(map_ahead(read, named, 2), "Classifying", len(named)), self.batch_size):
            readable = [clip for _, clip in batch if "error" not in clip]
            verdicts = iter(self.score(readable) if readable else [])
            for name, clip in batch:
                if "error" in clip:
                    yield Answer({"video": name, "pred_class": None, "pred_score": None, "pred_scores": {}, **clip})
                    continue
                verdict = self.settle(next(verdicts), clip["moves"])
                prediction = {"video": name, **self.answer(verdict, min_score)}
                if clip["seconds"] > LONG_VIDEO * longest:
                    prediction["note"] = (
                        f"It lasts {clip['seconds']:.0f} s and the longest example {longest:.1f} s. "
                        "If it holds several actions, use --timeline."
                    )
                yield Answer(prediction, clip["imgs"], verdict.embedding)
