"""Scores for each step from a clip classifier, which sees the video through a sliding window."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from statistics import median

import numpy as np

from sact_mm.classify.clips.scorer import ClipScorer
from sact_mm.classify.events.decoder import Timing
from sact_mm.classify.events.features import FACTS, step_type
from sact_mm.classify.events.marked import fit_lengths
from sact_mm.classify.events.step_model import Scores, Track
from sact_mm.classify.examples.cutting import CLIP_STEP, SHORTEST_WINDOW
from sact_mm.motion.change import changed, small_grey
from sact_mm.motion.steps import motion_steps
from sact_mm.video import Frame, Source, iter_frames
from sact_mm.video.frame import Guarded

# A window holds at most this many steps, so that a long one takes no more memory.
MOST_STEPS = 64
# A rest of this many steps, half a second, ends a stretch of motion. Motion that is shorter is not looked at.
PAUSE = 3
# A stretch of motion is seen whole if it outlasts the window by at most half, and by this many steps.
LEEWAY = 5
# A window is seldom as well trimmed as an example, so half of its score counts at this familiarity. With this
# steepness, a window that is as familiar as a known clip must be keeps 98%.
FAMILIAR, STEEPNESS = 0.5, 8
# The progress of a picture that goes as far as it ever does from how an action began. A round then outweighs a cut.
LEAVING = 3.0
# An action can be still if a smaller share of its examples' picture moves, which is six pixels by six of 240 x 180.
STILL = 8e-4
RECORD = np.dtype([*step_type(0).descr, ("frames", object), ("grey", object)])


class WindowScorer:
    """Looks at motion through windows that overlap by half, and at a rest at most once.

    Args:
        window: Its seconds; by default the examples' median length.
    """

    def __init__(self, clips: ClipScorer, window: float | None) -> None:
        self.clips, self.actions = clips, [name for name in clips.classes if name not in clips.background]
        shown = [each for each in clips.examples if each.label in self.actions]
        window = window or max(SHORTEST_WINDOW, median(each.seconds for each in shown))
        self.seconds = max(CLIP_STEP, window / MOST_STEPS)
        self.window, self.footage = max(round(window / self.seconds), 1), [{"rate": 2 / self.seconds}]
        timing = Timing([], [], [], np.zeros((len(self.actions) + 1,) * 2).tolist())
        self.still, self.returns = list[bool](), list[bool]()
        for at, name in enumerate(self.actions):
            motions = [{"active": each.seconds, **(each.motion or {})} for each in shown if each.label == name]
            usual, spread = fit_lengths([each["active"] / self.seconds for each in motions])
            self.still.append(median([each["activity"] for each in motions if "activity" in each] or [0]) < STILL)
            # An action that returns to how it began is counted each time. Any other is one event until it stops.
            self.returns.append(median([each["returns"] for each in motions if "returns" in each] or [0]) > 0.5)
            timing.usual.append(usual)
            timing.spread.append(spread)
            timing.goes_on.append(0.5)
            timing.order[at][at] = 0.0 if self.returns[-1] else -math.inf
        self.tracks = [Track(list(range(len(self.actions))), timing)]

    def read(self, source: Source, fps: float | None) -> Iterator[np.ndarray]:
        return self.compute(iter_frames(source, fps))

    def compute(self, frames: Iterable[Frame], *, live: bool = False) -> Iterator[np.ndarray]:
        moved = False
        for step in motion_steps(frames := Guarded(frames), self.seconds, flow=False):
            block = np.zeros(1, RECORD)
            for name in (*FACTS, "frames", "grey"):
                block[name][0] = getattr(step, name)
            if step.moving and not moved and len(step.frames) > 1:
                # Motion begins with the first step whose own frames show it, not with one that leads up to a cut.
                block["moving"] = changed(small_grey(step.frames[0]), step.grey).any()
            moved = step.moving
            yield block
        frames.check()

    def score(self, blocks: Iterable[np.ndarray]) -> Iterator[Scores]:
        for moving, stretch in groupby(_bridged(step for block in blocks for step in block), itemgetter(0)):
            steps, overtaken = map(itemgetter(1), stretch), self.window
            for step, scores in self._slide(steps) if moving else self._hold(steps):
                # A window cannot see where a repeat begins, but the picture leaves its first state and comes back.
                # That state is kept while such an action leads, and through one window in which it does not.
                if overtaken >= self.window:
                    first, furthest, away = step["grey"], 0.0, 0.0
                overtaken = 0 if self.returns[scores.argmax()] else overtaken + 1
                distance = float(changed(first, step["grey"]).sum()) if overtaken < self.window else 0.0
                furthest = max(furthest, distance)
                progress, away = distance / (furthest + 1) - away, distance / (furthest + 1)
                rounds = LEAVING * progress * np.array([self.returns])
                yield Scores(step["start"][None], step["end"][None], scores[None], rounds)

    def _look(self, steps: Iterable[np.void]) -> np.ndarray:
        steps = list(steps)
        frames = [frame for step in steps for frame in step["frames"]]
        fps = len(frames) / (steps[-1]["end"] - steps[0]["start"])
        (verdict,) = self.clips.score([self.clips.read(np.stack(frames), fps, trim=False)])
        known = 1 / (1 + np.exp(STEEPNESS * (FAMILIAR - verdict.familiarity)))
        return known * verdict.scores[[self.clips.classes.index(name) for name in self.actions]]

    def _hold(self, steps: Iterator[np.void]) -> Iterator[tuple[np.void, np.ndarray]]:
        """If some action can be still, look at a rest when it begins, and again once the picture has drifted."""
        seen, scores = None, np.zeros(len(self.actions))
        for step in steps:
            if any(self.still) and (seen is None or changed(seen, step["grey"]).any()):
                seen, scores = step["grey"], self._look([step]) * self.still
            yield step, scores

    def _blend(self, last: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
        """Pass from one window's scores to the next one's over some steps."""
        # A window that spans two repeats shows neither, so an action that returns keeps the better score of the two.
        blended = np.where(self.returns, np.maximum(last, scores), np.linspace(last, scores, count + 1)[1:])
        return blended / np.maximum(blended.sum(1, keepdims=True), 1)

    def _slide(self, steps: Iterator[np.void]) -> Iterator[tuple[np.void, np.ndarray]]:
        """Give a window's scores to its middle, and blend those of neighbouring windows in between."""
        half, whole = self.window // 2, self.window + min(self.window // 2, LEEWAY)
        recent, waiting = deque[np.void](maxlen=self.window), list(islice(steps, whole + 1))
        if len(waiting) <= whole:
            # The last step may hold a cut, so it is not looked at.
            scores = self._look(waiting[:-1]) if len(waiting) >= PAUSE else np.zeros(len(self.actions))
            yield from ((step, scores) for step in waiting)
            return
        steps, waiting, last = chain(waiting, steps), [], None
        for step in steps:
            recent.append(step)
            waiting.append(step)
            if len(waiting) == self.window:
                scores, count = self._look(recent), self.window - half
                yield from zip(waiting, self._blend(scores if last is None else last, scores, count), strict=False)
                waiting, last = waiting[count:], scores
        assert last is not None
        scores = self._look(list(recent)[:-1]) if len(waiting) >= half + PAUSE else last
        yield from zip(waiting, chain(self._blend(last, scores, len(waiting) - half), repeat(scores)), strict=False)


def _bridged(steps: Iterable[np.void]) -> Iterator[tuple[bool, np.void]]:
    """Tell of each step whether it moves, or lies in a pause between two that do."""
    paused: list[np.void] | None = None
    for step in steps:
        if paused is not None and not step["moving"] and len(paused) + 1 < PAUSE:
            paused.append(step)
        else:
            yield from ((bool(step["moving"]), each) for each in [*(paused or []), step])
            paused = [] if step["moving"] else None
    yield from ((False, each) for each in paused or [])
