"""What a fitted classifier of clips can do, whichever engine runs its model. Nothing here needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sact_mm.classify.answers import Clip
from sact_mm.classify.examples.example import Example
from sact_mm.video import Source


class Verdict(NamedTuple):
    """A clip's score for each class, and its familiarity: 1 or more if it shows its top class."""

    scores: np.ndarray
    familiarity: float
    embedding: Any = None


class ClipScorer(ABC):
    """Reads clips and scores them.

    Attributes:
        classes: The class names, in the order of the scores.
        background: Those that mean that nothing happens.
        examples: What is known of each example.
        check: The accuracy on left-out examples, the classes that get confused, and doubtful examples.
        rejects: Whether it answers unknown by default.
    """

    classes: list[str]
    background: list[str]
    examples: list[Example]
    check: dict[str, Any]
    rejects = True

    @property
    def batch_size(self) -> int:
        """The clips that are scored at once."""
        return 1

    @abstractmethod
    def read(self, source: Source, fps: float | None = None, *, trim: bool = True) -> Clip:
        """Decode and prepare a clip. ``trim`` allows dropping its idle ends."""

    @abstractmethod
    def score(self, clips: Sequence[Clip]) -> list[Verdict]:
        """Run the model on clips."""

    def nearest(self, embedding: Any, count: int = 3) -> list[Example]:
        """Return the examples that are most like a clip, if their embeddings are at hand."""
        return []

    def source_of(self, example: Example) -> tuple[Source, float | None] | None:
        """Return an example's clip and its frame rate, if it is still where it was and unchanged."""
        return None

    def settle(self, verdict: Verdict, moves: bool) -> Verdict:
        """A still clip shows no class whose examples all move."""
        best = self.classes[verdict.scores.argmax()]
        if moves or not self.rejects or any(each.label == best and not each.moves for each in self.examples):
            return verdict
        return verdict._replace(familiarity=0.0)
