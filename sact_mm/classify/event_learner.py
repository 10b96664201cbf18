"""From a user's examples to a step model: reading their steps, fitting, and the check of their own events."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from statistics import median
from typing import Any

import numpy as np

from sact_mm.classify.events.features import StepSettings, step_type
from sact_mm.classify.events.marked import Mark, Marked, keep_steps, revise_marks
from sact_mm.classify.events.step_model import StepModel, StepScorer
from sact_mm.classify.events.timeline import FILE_LAG, Decoders
from sact_mm.classify.events.training import LeftOut, fit_step_model
from sact_mm.classify.examples.check import check_examples
from sact_mm.classify.examples.example import BACKGROUND, Example, Grouping
from sact_mm.classify.examples.listing import ExampleClip, ExampleSet
from sact_mm.classify.inputs import source_digest
from sact_mm.classify.outputs.accuracy import count_events, match_events
from sact_mm.classify.step_backbone import StepBackbone
from sact_mm.errors import UserError
from sact_mm.utils.progress import progress
from sact_mm.video import Source, VideoError

# The seconds of a step. It is halved if some action would get fewer than this many steps.
STEP_SECONDS, FEWEST_STEPS = 0.25, 4
# The limit on marked time. With the unmarked time that is kept around it, it may be twice as much.
MOST_HOURS = 10
# The pieces of unmarked time that are kept of all recordings together, two hours, and the fewest of each.
UNMARKED_PIECES, FEWEST_PIECES = 480, 4
# The step model takes this many trimmed clips of a class, and this many seconds of each. Saving a classifier of clips
# reads them once more, which must not take longer than their embedding did.
MOST_CLIPS, LONGEST_CLIP = 10, 60


class EventLearner:
    """Holds the examples' steps and the step model that is fitted on them.

    Args:
        open_backbone: Loads the network of the step features, when it is first needed.

    Attributes:
        check: As ``Predictor.check`` gives it, or None if there are only trimmed clips.
    """

    model: StepModel

    def __init__(self, open_backbone: Callable[[], StepBackbone], show_progress: bool) -> None:
        self.open_backbone, self.show_progress = open_backbone, show_progress
        self.examples: list[Marked] = []
        self.check: dict[str, Any] | None = None

    @cached_property
    def backbone(self) -> StepBackbone:
        return self.open_backbone()

    def scorer(self) -> StepScorer:
        return StepScorer(self.model, self.backbone.reader(self.model.settings.seconds))

    def learn(self, given: ExampleSet, keep: bool, background: Collection[str]) -> None:
        """Fit on some examples, and on the present ones if ``keep``. Further marks of a recording join its others."""
        examples = {
            (each.digest, each.marks[0].label if each.trimmed else None): each for each in self.examples if keep
        }
        hours = sum(mark.end - mark.start for each in examples.values() for mark in each.marks if mark.label) / 3600
        if (hours := hours + sum(each.end - each.start for each in given.ranges) / 3600) > MOST_HOURS:
            raise UserError(
                f"A classifier takes up to {MOST_HOURS} hours of marked time; got {hours:.1f}. Use fewer marks."
            )
        clips = _some_clips(given.clips)
        reader = self.backbone.reader(self.model.settings.seconds if examples else _step_seconds(given))
        pieces = max(UNMARKED_PIECES // max(len(given.recordings), 1), FEWEST_PIECES)
        with progress(None, "Reading examples", unit="s", disable=not self.show_progress) as bar:

            def read(source: Source, fps: float | None, name: str) -> Iterator[np.ndarray]:
                block = None
                for block in reader.read(source, fps):
                    bar.update(round(len(block) * reader.settings.seconds))
                    yield block
                if block is None:
                    raise VideoError(f"{name} holds no frames.")

            for recording in given.recordings:
                key: tuple[str, str | None] = source_digest(recording.source), None
                marks = [Mark(each.start, each.end, each.label) for each in recording.widened(given.usual_seconds)]
                marks = revise_marks(examples[key].marks if key in examples else [], marks)
                steps, end = keep_steps(read(recording.source, recording.fps, recording.name), marks, pieces)
                recording.check_end(end)
                examples[key] = Marked(
                    recording.name, key[0], steps, [each._replace(end=min(each.end, end)) for each in marks]
                )
                if sum(len(each.steps) for each in examples.values()) * STEP_SECONDS > 2 * MOST_HOURS * 3600:
                    raise UserError(f"The marks are spread over more than {2 * MOST_HOURS} hours of video. Use fewer.")
            for clip in clips:
                blocks = takewhile(
                    lambda block: block["start"][0] < LONGEST_CLIP, read(clip.source, clip.fps, clip.name)
                )
                steps, digest = np.concatenate(list(blocks)), source_digest(clip.source)
                mark = Mark(float(steps["start"][0]), float(steps["end"][-1]), clip.label)
                examples[digest, clip.label] = Marked(clip.name, digest, steps, [mark], True, clip.group)
        self.fit(list(examples.values()), reader.settings, background)

    def fit(self, examples: list[Marked], settings: StepSettings, background: Collection[str] = ()) -> None:
        """Fit on examples whose steps have been read."""
        idle = {*background, BACKGROUND}
        taught = [
            each._replace(marks=[mark._replace(label=None) if mark.label in idle else mark for mark in each.marks])
            for each in examples
        ]
        self.model, left_out = fit_step_model(taught, settings, self.show_progress)
        recordings = [each for each in left_out if not each.recording.trimmed]
        self.examples, self.check = examples, _check(self.model, recordings, left_out) if recordings else None

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the model and the examples as JSON and arrays."""
        model, arrays = self.model.stored()
        examples = [{**each._asdict(), "steps": len(each.steps)} for each in self.examples]
        steps = np.concatenate([each.steps for each in self.examples]).view(np.uint8)
        return {"model": model, "examples": examples, "check": self.check}, {**arrays, "examples": steps}

    def restore(self, stored: dict[str, Any], arrays: dict[str, np.ndarray], name: object) -> None:
        """Undo ``stored``, for the file ``name``."""
        self.model, self.check = StepModel.restore(stored["model"], arrays, name), stored["check"]
        steps = arrays["examples"].view(step_type(self.model.settings.width))
        parts = np.split(steps, np.cumsum([each["steps"] for each in stored["examples"]]))
        self.examples = [
            Marked(**{**each, "steps": part, "marks": [Mark(*mark) for mark in each["marks"]]})
            for each, part in zip(stored["examples"], parts, strict=False)
        ]


def _some_clips(clips: Sequence[ExampleClip]) -> list[ExampleClip]:
    by_class: dict[str, list[ExampleClip]] = {}
    for clip in clips:
        by_class.setdefault(clip.label, []).append(clip)
    return [clip for own in by_class.values() for clip in own[:: -(-len(own) // MOST_CLIPS)]]


def _step_seconds(given: ExampleSet) -> float:
    lengths: dict[str | None, list[float]] = {}
    for each in given.ranges:
        if each.end > each.start:
            lengths.setdefault(each.label, []).append(each.end - each.start)
    is_brief = any(median(own) < FEWEST_STEPS * STEP_SECONDS for own in lengths.values())
    return STEP_SECONDS / 2 if is_brief else STEP_SECONDS


def _check(model: StepModel, recordings: Sequence[LeftOut], everything: Sequence[LeftOut]) -> dict[str, Any]:
    """Label each mark, and search each recording, by the scores that it got when left out."""
    examples, scores, folds, events, truth = [], [], [], [], []
    for recording, own, fold, _ in everything:
        for mark in (each for each in recording.marks if each.label):
            name = f"{mark.label}/{recording.name or 'a clip'} {mark.start:.1f}-{mark.end:.1f} s"
            examples.append(Example(name, str(mark.label), "", mark.end - mark.start, None, recording.name))
            row = own.probabilities[span := recording.span(mark)].mean(0)
            # An action that can go on beside this one is no rival.
            track = next(each.actions for each in model.tracks if model.actions.index(str(mark.label)) in each.actions)
            scores.append(np.where(np.isin(np.arange(len(row)), track), row, 0) / (row[track].sum() + 1e-12))
            folds.append(int(fold[span.start]))
    for recording, own, _, doubted in recordings:
        decoders = Decoders(model.actions, model.tracks, round(FILE_LAG / model.settings.seconds), {})
        found = [*decoders.add(own), *decoders.finish()]
        marked = [each._asdict() for each in recording.marks if each.label]
        match_events(found, marked)
        # An event that nobody marked is no mistake where the marks seem to be partial.
        events += [
            each
            for each in found
            if each["right"] or doubted[recording.span(Mark(each["start"], each["end"], None))].mean() < 0.5
        ]
        truth += marked
    # A mark can be labelled only if its class has a mark in another fold.
    spread = {
        name: len({fold for each, fold in zip(examples, folds, strict=True) if each.label == name})
        for name in model.actions
    }
    rows = np.where([[spread[each.label] > 1] for each in examples], scores, np.nan)
    check = check_examples(examples, model.actions, rows, Grouping(folds, [], [], False), BACKGROUND)
    return {
        **check,
        "events": count_events(events, truth, model.actions),
        "recordings": [each.recording.name for each in recordings],
        "doubted_seconds": float(sum(each.doubted.sum() for each in recordings) * model.settings.seconds),
    }
