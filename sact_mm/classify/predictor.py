"""What a fitted classifier does with videos, whichever engine runs its models. Nothing here needs torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from sact_mm.classify.answers import Answer, Clip, Prediction, event_strips
from sact_mm.classify.clips.scorer import ClipScorer, Verdict
from sact_mm.classify.events.finder import Given, as_frames, follow
from sact_mm.classify.events.step_model import StepScorer
from sact_mm.classify.events.timeline import Event, Scorer, Timeline
from sact_mm.classify.events.windows import WindowScorer
from sact_mm.classify.examples.check import unchecked_note
from sact_mm.classify.examples.example import Example
from sact_mm.classify.inputs import Inputs, is_single, list_clips
from sact_mm.errors import UserError
from sact_mm.utils.parallel import batches, map_ahead
from sact_mm.utils.progress import progress
from sact_mm.video import Source, VideoError, iter_frames
from sact_mm.video.finding import canonical
from sact_mm.video.frame import DEFAULT_RATE, Guarded

# A video this many times as long as the longest example probably holds several actions.
LONG_VIDEO = 3
# One threshold for every action, or thresholds by name. An action with none has the one that the examples set.
Thresholds = float | Mapping[str, float | None] | None


class Predictor(ABC):
    """Labels clips and finds events.

    Attributes:
        classes: The class names, in the order of ``pred_scores``.
        background: Those that mean that nothing happens.
        min_score: The thresholds of calls that give none. They are saved and exported.
        window: Likewise, the seconds of a sliding window.
    """

    classes: list[str]
    background: list[str]
    min_score: Thresholds = None
    window: float | None = None
    show_progress = False

    @property
    @abstractmethod
    def clips(self) -> ClipScorer:
        """The classifier of whole clips."""

    @abstractmethod
    def step_scorer(self) -> StepScorer | None:
        """Return the step model, if this classifier has one."""

    @abstractmethod
    def check(self) -> dict[str, Any]:
        """Return the accuracy on left-out examples, the classes that get confused, and doubtful examples.

        For marked recordings, ``events`` holds the figures of their own events, with each recording left out.
        """

    @property
    def examples(self) -> list[Example]:
        return self.clips.examples

    @property
    def recordings(self) -> set[str | None]:
        """The names of the recordings that gave examples."""
        return set(self.check().get("recordings") or (each.group for each in self.examples))

    def require_examples(self) -> None:
        if not self.classes:
            raise UserError("This classifier has no examples yet. Call fit first.")

    def thresholds(self, min_score: Thresholds = None) -> dict[str, float]:
        """Return the threshold of each action that has one: from ``min_score``, or else from the classifier's own."""
        self.require_examples()
        actions, found = [name for name in self.classes if name not in self.background], dict[str, float | None]()
        for given in (self.min_score, min_score):
            if isinstance(given, Mapping):
                found.update({canonical(name): value for name, value in given.items()})
            elif given is not None:
                found = dict.fromkeys(actions, given)
        for name, value in found.items():
            if name not in self.classes:
                raise UserError(f"There is no class {name!r} to give a least score. The actions are {actions}.")
            if value is not None and not 0 <= value <= 1:
                raise UserError(f"The least score must be from 0 to 1; got {value}.")
        return {name: float(value) for name, value in found.items() if value is not None}

    # Clips

    def __call__(
        self, videos: Inputs, *, min_score: Thresholds = None, fps: float | None = None
    ) -> dict[str, list[Prediction]]:
        """Classify files, folders, frame folders or arrays. ``pred_class`` is None for a clip of no known action.

        In a batch, a clip that cannot be read gets an ``error``. A single one raises ``VideoError``.

        Args:
            min_score: Replaces the fitted bar: a clip is unknown if it scores less. 0 forces a label.
            fps: The frame rate of arrays and folders of frames.
        """
        return _collected(videos, self.classify_each(videos, min_score=min_score, fps=fps))

    def classify_each(
        self, videos: Inputs, *, min_score: Thresholds = None, fps: float | None = None
    ) -> Iterator[Answer]:
        """Classify clip by clip, decoding the next while the model runs."""
        least, named, clips = self.thresholds(min_score), list_clips(videos), self.clips
        longest = max(example.seconds for example in clips.examples)
        unchecked, batch_size = unchecked_note(clips.check, clips.background), clips.batch_size

        def read(item: tuple[str, Source]) -> tuple[str, Clip]:
            try:
                return item[0], clips.read(item[1], fps)
            except VideoError as error:
                return item[0], {"error": str(error)}

        shown = progress(
            map_ahead(read, named, 2), "Classifying", total=len(named), unit="clip", disable=not self.show_progress
        )
        for batch in batches(shown, batch_size):
            readable = [clip for _, clip in batch if "error" not in clip]
            verdicts = iter(clips.score(readable) if readable else [])
            for name, clip in batch:
                if "error" in clip:
                    yield Answer({"video": name, "pred_class": None, "pred_score": None, "pred_scores": {}, **clip})
                    continue
                verdict = clips.settle(next(verdicts), clip["moves"])
                prediction, notes = {"video": name, **self.answer(verdict, least)}, [unchecked] if unchecked else []
                if clip["seconds"] > LONG_VIDEO * longest:
                    notes.append(
                        f"It lasts {clip['seconds']:.0f} s and the longest example {longest:.1f} s. "
                        "If it holds several actions, use --timeline."
                    )
                if notes:
                    prediction["note"] = " ".join(notes)
                yield Answer(prediction, clip["imgs"], verdict.embedding)

    def answer(self, verdict: Verdict, least: Mapping[str, float]) -> Prediction:
        """Put a verdict as ``pred_class``, ``pred_score`` and ``pred_scores``."""
        scores = dict(zip(self.clips.classes, verdict.scores.tolist(), strict=True))
        best = max((name for name in scores if name not in self.clips.background), key=scores.__getitem__)
        if best in least:
            known = scores[best] >= least[best]
        else:
            known = verdict.familiarity >= 1 and scores[best] == max(scores.values())
        return {"pred_class": best if known else None, "pred_score": scores[best], "pred_scores": scores}

    # Events

    def scorer(self, window: float | None = None) -> Scorer:
        """Return the step model, or a sliding window if there is none or a ``window`` is asked for."""
        self.require_examples()
        window = self.window if window is None else window
        if window is not None and not 0.01 <= window < math.inf:
            raise UserError(f"The window must be 0.01 seconds or more; got {window}.")
        return (None if window else self.step_scorer()) or WindowScorer(self.clips, window)

    def timeline(
        self,
        videos: Inputs,
        *,
        min_score: Thresholds = None,
        window: float | None = None,
        fps: float | None = None,
        join: bool = False,
        sweep: bool = False,
    ) -> dict[str, list[Prediction]]:
        """Find the ``events`` of long videos, with their ``counts`` and ``seconds`` by class, and ``segments``.

        In a batch, a video that cannot be read gets an ``error``. A single one raises ``VideoError``.

        Args:
            min_score: An event scores at least this. Below 0.5 more are found, and 0 labels every moment.
            window: Search with the classifier of clips, through a window of this many seconds.
            fps: The frame rate of arrays and folders of frames.
            join: Take the videos as consecutive parts of one recording.
            sweep: Add the events of other thresholds as ``swept``, for ``Truth`` to compare.
        """
        answers = self.segment_each(videos, min_score=min_score, window=window, fps=fps, join=join, sweep=sweep)
        return _collected(videos, answers)

    def segment_each(
        self,
        videos: Inputs,
        *,
        min_score: Thresholds = None,
        window: float | None = None,
        fps: float | None = None,
        join: bool = False,
        sweep: bool = False,
        pictures: bool = False,
    ) -> Iterator[Answer]:
        """Make a timeline for each video in turn. With ``pictures``, its trace has frames of each event."""
        least, scorer, named = self.thresholds(min_score), self.scorer(window), list_clips(videos)

        def blocks(source: Source) -> Iterator[np.ndarray]:
            with progress(None, "Timeline", unit="s", leave=False, disable=not self.show_progress) as bar:
                for block in scorer.read(source, fps):
                    bar.update(int(block["end"][-1]) - bar.n)
                    yield block

        parts, done = ((name, blocks(source)) for name, source in named), 0
        while done < len(named):
            for answer in follow(parts if join else islice(parts, 1), Timeline(scorer, least, sweep=sweep)):
                source, done = named[done][1], done + 1
                try:
                    if pictures and answer.trace and "partial" not in answer.prediction:
                        with suppress(VideoError):  # It may have gone since it was searched.
                            answer.trace.pictures.extend(
                                event_strips(iter_frames(source, fps), answer.prediction["events"])
                            )
                finally:  # An interruption now must not cost the answer.
                    yield answer

    def stream(
        self,
        frames: Iterable[Given],
        *,
        min_score: Thresholds = None,
        window: float | None = None,
        fps: float | None = None,
    ) -> Iterator[Event]:
        """Yield each event soon after it ends, as ``{start, end, pred_class, pred_score}``.

        Args:
            frames: uint8 ``(height, width, RGB)`` arrays, or pairs ``(seconds, array)``, or a ``LiveSource``.
            fps: The rate of frames that have no time; by default 25.
        """
        if fps is not None and not 0 < fps < math.inf:
            raise UserError(f"The frame rate must be above 0; got {fps}.")
        timeline = Timeline(self.scorer(window), self.thresholds(min_score), live=True)

        def events(guarded: Guarded) -> Iterator[Event]:
            yield from timeline.search(timeline.scorer.compute(guarded, live=True))
            yield from timeline.finish()
            guarded.check()

        return events(Guarded(as_frames(frames, fps or DEFAULT_RATE)))


def _collected(videos: Inputs, answers: Iterable[Answer]) -> dict[str, list[Prediction]]:
    predictions = [answer.prediction for answer in answers]
    if is_single(videos) and len(predictions) == 1 and "error" in predictions[0]:
        raise VideoError(predictions[0]["error"])
    return {"predictions": predictions}
