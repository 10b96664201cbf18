"""Fitting a step model on marked recordings and trimmed clips, and checking it with each recording left out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sact_mm.classify.events import ridge
from sact_mm.classify.events.context import IS_NEAR, LOOKS, SPANS, Scaling, in_context, scaled
from sact_mm.classify.events.features import StepSettings
from sact_mm.classify.events.footage import Footage
from sact_mm.classify.events.marked import Marked, find_tracks, fit_timing, join_clips
from sact_mm.classify.events.step_model import Scores, StepModel, Track, likeness_to_rows
from sact_mm.utils.progress import progress

# The kernel has a row for at most this many steps, and the cues are weighed on this many. Neighbouring steps are
# much alike, so little is lost, and a search costs the same however long the examples are.
MOST_ROWS, WEIGHING_ROWS = 3000, 600
# Recordings are left out in at most this many folds. A lone recording, and trimmed clips, are divided into five.
MOST_FOLDS, PARTS = 10, 5
# Unmarked time is left out this many steps at a time, which is about as much as a step's context reaches.
UNMARKED_BLOCK = 16
# Unmarked steps are doubted where, for ``SHORTEST`` steps on end, they score ``DOUBTED`` of what an action's own marks
# do, and move ``AS_LIVELY`` as much. Without the last, the rest after a fall passed for one, by its scene.
DOUBTED, AS_LIVELY, SHORTEST = 0.5, 0.7, 4
# They are also doubted where their flow is nearer to a mark's than this share of the usual squared distance.
CLOSE = 0.3
# The weight of a doubted step. It is above 0 so that the matrices keep their size.
IGNORED = np.float32(1e-6)
# An action with one mark scores nothing without it. Its marks are then taken to score this.
LEAST_OWN = 0.25
# Each round ignores the doubted steps, which lets the remaining ones stand out, and clears those doubted wrongly.
ROUNDS = 3
# With no idle time to learn from, an action must reach this share of what its left-out examples score.
FAMILIAR = 0.3


class Labels(NamedTuple):
    """What the marks say of each step of all recordings.

    Attributes:
        shown: ``(step, action)``: whether it shows the action.
        progress: ``(step, action)``: a cosine from 1 at a mark's start to -1 at its end.
        stated: Whether it is marked, as an action or as idle.
        block: A number for each mark, and for each short stretch of the other time.
    """

    shown: np.ndarray
    progress: np.ndarray
    stated: np.ndarray
    block: np.ndarray


class LeftOut(NamedTuple):
    """A recording's ``scores`` from a model that never saw it, its steps' ``folds``, and those ``doubted``."""

    recording: Marked
    scores: Scores
    folds: np.ndarray
    doubted: np.ndarray


def _label(recordings: Sequence[Marked], actions: list[str], tracks: list[list[int]]) -> Labels:
    parts = []
    for recording in recordings:
        count = len(recording.steps)
        shown, course = np.zeros((count, len(actions)), bool), np.zeros((count, len(actions)), np.float32)
        stated, begins = np.zeros(count, bool), np.arange(count + 1) % UNMARKED_BLOCK == 0
        for mark in sorted(recording.marks, key=lambda each: each.start):
            stated[span := recording.span(mark)] = True
            if mark.label is not None:
                action, length = actions.index(mark.label), span.stop - span.start
                rivals = next(track for track in tracks if action in track)
                shown[span, rivals], course[span, rivals] = False, 0
                shown[span, action], course[span, action] = True, np.cos(np.pi * (np.arange(length) + 0.5) / length)
                begins[span], begins[[span.start, span.stop]] = False, True
        parts.append((shown, course, stated, begins[:-1]))
    shown, course, stated, begins = map(np.concatenate, zip(*parts, strict=True))
    return Labels(shown, course, stated, begins.cumsum())


def _sample(kinds: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose evenly spaced steps of each kind, and weigh them. A kind counts as the root of its number of steps."""
    members = ridge.members_of(kinds)
    total, chosen, weights = sum(len(steps) ** 0.5 for steps in members.values()), [], []
    for steps in members.values():
        count = len(steps) if len(kinds) <= most else min(len(steps), int(most * len(steps) ** 0.5 / total) + 1)
        chosen.append(steps[((np.arange(count) + 0.5) * len(steps) / count).astype(int)])
        weights.append(np.full(count, len(steps) ** 0.5 / count, np.float32))
    order = np.argsort(rows := np.concatenate(chosen))
    return rows[order], (weight := np.concatenate(weights)[order]) / weight.mean()


def _joined(examples: Sequence[Marked], seconds: float) -> list[Marked]:
    """Return the recordings, and the trimmed clips joined into a few more. A group's clips stay together."""
    parts: dict[int, list[Marked]] = {}
    groups: dict[object, int] = {}
    for clip in sorted((each for each in examples if each.trimmed), key=lambda each: each.marks[0].label or ""):
        parts.setdefault(groups.setdefault(clip.group or clip.name, len(groups)) % PARTS, []).append(clip)
    return [each for each in examples if not each.trimmed] + [join_clips(own, seconds, at) for at, own in parts.items()]


def _alike(flow: np.ndarray, classes: np.ndarray, blocks: np.ndarray, lively: np.ndarray) -> np.ndarray:
    """Return the blocks whose rows mostly have a marked row close by.

    Unlike a fit, this does not depend on how many such blocks there are, so it works where most actions are unmarked.
    """
    squares, alike = np.square(flow).sum(1), np.zeros(len(flow), bool)
    for label, own in ridge.members_of(classes).items():
        if label:
            distances = squares[:, None] + squares[own] - 2 * flow @ flow[own].T
            alike |= lively[:, label] & (distances.min(1) <= CLOSE * np.median(distances))
    return np.flatnonzero(np.bincount(blocks, alike) > np.bincount(blocks) / 2)


def _doubt(outputs: np.ndarray, classes: np.ndarray, stated: np.ndarray, lively: np.ndarray) -> np.ndarray:
    """Mark the unmarked steps that probably show an action, given every step's ``outputs`` with its block left out."""
    likely = np.zeros(len(classes))
    for label, steps in ridge.members_of(classes).items():
        if label:
            likely = np.maximum(
                likely, lively[:, label] * outputs[:, label] / max(outputs[steps, label].mean(), LEAST_OWN)
            )
    return ndimage.binary_opening(~stated & (ndimage.uniform_filter1d(likely, 3) > DOUBTED), np.ones(SHORTEST, bool))


def _folds(recordings: Sequence[Marked], actions: list[str]) -> list[int]:
    """Give each recording a fold, so that all actions lose about as many recordings with each.

    Where each recording shows one action, leaving out a single one would leave its scene to the other actions alone.
    """
    shown = np.array([np.isin(actions, [mark.label or "" for mark in each.marks]) for each in recordings], int)
    held, folds = np.zeros((np.clip(shown.sum(0).max(), 2, MOST_FOLDS), len(actions) + 1)), []
    for own in np.column_stack([shown, np.full(len(shown), 1e-3)]):  # The last column breaks ties by a fold's size.
        folds.append(int((held @ own).argmin()))
        held[folds[-1]] += own
    return folds


def _contexts(recordings: Sequence[Marked], label: str, show: bool) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
    """Yield the cues of all steps, a few at a time, with their positions among all."""
    done, total = 0, sum(len(each.steps) for each in recordings)
    with progress(None, label, total=total, unit="step", disable=not show, leave=False) as bar:
        for steps, cues in (block for each in recordings for block in in_context([each.steps])):
            yield slice(done, done := done + len(steps)), cues
            bar.update(len(steps))


def _lively(recordings: Sequence[Marked], classes: np.ndarray) -> np.ndarray:
    """Return ``(step, class)``: whether a step, averaged over a second, moves nearly as much as the class does."""
    motion = np.concatenate([np.linalg.norm(each.steps["flow"].astype(np.float32), axis=1) for each in recordings])
    motion = ndimage.uniform_filter1d(motion, 5)
    usual = [np.median(motion[classes == label]) for label in range(1, classes.max() + 1)]
    return motion[:, None] >= AS_LIVELY * np.array([0, *usual])


def _at_rest(recordings: Sequence[Marked], classes: np.ndarray) -> np.ndarray:
    """Return ``StepModel.at_rest``. A class that rests for half of its time is as likely at rest as idle time is."""
    resting = np.bincount(classes, ~np.concatenate([each.steps["moving"] for each in recordings]))
    odds = np.minimum((2 * resting + 1) / (np.bincount(classes) + 1), 1)
    return np.log([1, *odds[1:]], dtype=np.float32)


def fit_step_model(
    examples: Sequence[Marked], settings: StepSettings, show_progress: bool = False
) -> tuple[StepModel, list[LeftOut]]:
    """Fit on all steps of the examples. Unmarked time is taught as idle, except where it resembles the marks."""
    # Each step gets a class, which is the set of actions that it shows, and a fold.
    recordings = _joined(examples, settings.seconds)
    actions = list(dict.fromkeys(mark.label for each in examples for mark in each.marks if mark.label))
    tracks, sizes = find_tracks(recordings, actions), [len(each.steps) for each in recordings]
    labels = _label(recordings, actions, tracks)
    members, classes = np.unique(np.vstack([[False] * len(actions), labels.shown]), axis=0, return_inverse=True)
    classes = classes.ravel()[1:]
    folds = np.repeat(_folds(recordings, actions), sizes)
    if len(recordings) == 1:
        folds = (labels.block - 1) * PARTS // labels.block[-1]

    # Some steps become the kernel's rows. Idle time that somebody marked is a kind of its own among them, so that a
    # short correction is neither passed over nor outweighed.
    kinds = np.where(labels.stated & (classes == 0), len(members), classes)
    rows, weights = _sample(kinds, MOST_ROWS)
    is_row, targets = np.isin(np.arange(len(classes)), rows), np.eye(len(members), dtype=np.float32)[classes[rows]]
    contexts = _contexts(recordings, "Sampling steps", show_progress)
    sampled = [{name: cue[is_row[at]] for name, cue in cues.items()} for at, cues in contexts]
    cues = {name: np.concatenate([each.pop(name) for each in sampled]) for name in list(sampled[0])}
    scalings = {name: Scaling.fit(name, cue) for name, cue in cues.items()}
    inputs = scaled(cues, scalings)

    # Unmarked steps that move just as some mark does are set aside, before the cues are weighed to tell them apart.
    lively = _lively(recordings, classes)
    flow = inputs[:, [name not in LOOKS for name in cues]][:, :, IS_NEAR].reshape(len(rows), -1)
    alike = np.isin(labels.block, _alike(flow, classes[rows], labels.block[rows], lively[rows]))
    alike &= ~labels.stated & lively[:, 1:].any(1)
    few, even = _sample(kinds[rows], WEIGHING_ROWS)
    even[alike[rows][few]] = IGNORED
    prior, marks = np.tile(list(SPANS.values()), (len(cues), 1)), sum(len(each.marks) for each in examples)
    shares, penalty = ridge.weigh_cues(inputs[few], prior, targets[few], even, folds[rows][few], marks)

    # A file holds the rows in half precision, and must give the answers that the model gives now.
    roots = np.sqrt(shares)[..., None]
    inputs = (inputs * roots).reshape(len(rows), -1).astype(np.float16).astype(np.float32)
    likeness = np.empty((len(classes), len(rows)), np.float32)
    for at, cues in _contexts(recordings, "Fitting", show_progress):
        likeness[at] = likeness_to_rows(cues, scalings, roots, inputs)
    square = (likeness[rows] + likeness[rows].T) / 2  # That rounding leaves it a hair from symmetric.

    def inverse_without(ignored: np.ndarray) -> np.ndarray:
        return ridge.regularised_inverse(square, np.where(ignored[rows], IGNORED, weights), penalty)

    doubted = alike
    for _ in range(0 if labels.stated.all() else ROUNDS):
        outputs = ridge.left_out(likeness, inverse_without(doubted), targets, labels.block, rows)
        doubted = alike | _doubt(outputs, classes, labels.stated, lively)
    inverse, targets = inverse_without(doubted), np.hstack([targets, labels.progress[rows]])
    outputs, least = ridge.left_out(likeness, inverse, targets, folds, rows), -1.0
    if all(each.trimmed for each in recordings):
        least = FAMILIAR * float(np.median(outputs[classes > 0, 1 : len(members)].max(1)))

    parts = [np.split(each, np.cumsum(sizes)[:-1]) for each in (outputs, folds, doubted)]
    model = StepModel(
        settings=settings,
        actions=actions,
        tracks=[Track(own, fit_timing(recordings, parts[2], [actions[at] for at in own])) for own in tracks],
        scalings=scalings,
        members=members.astype(np.float32),
        weights=roots,
        rows=inputs,
        duals=inverse @ targets,
        at_rest=_at_rest(recordings, classes),
        least=least,
        footage=[Footage.of(each.steps).summary() for each in recordings],
    )
    checked = zip(recordings, *parts, strict=True)
    return model, [LeftOut(each, model.interpret(each.steps, own), *rest) for each, own, *rest in checked]
