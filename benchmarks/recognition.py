"""How well ``classify`` does on people or recordings that its examples do not contain."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sact_mm.apis import FewShotInferencer
from sact_mm.classify.clips.classifier import describe
from sact_mm.classify.examples.example import Example
from sact_mm.datasets.lists import find_groups
from sact_mm.datasets.prepare.demo import draw_clip
from sact_mm.errors import UserError
from sact_mm.models.features import join, take
from sact_mm.utils.parallel import map_ahead
from sact_mm.utils.progress import progress
from sact_mm.video import Source, find_classes, iter_frames
from sact_mm.video.scaling import resize

SHOTS = (5, 1)
BINS = 10
# Every alteration costs one more pass of the model, so only a small set is altered.
MOST_ALTERED = 100
QUERIES = "queries.txt"


def _noisy(frames: np.ndarray) -> np.ndarray:
    noise = 2 * np.random.default_rng(0).standard_normal(frames.shape, np.float32)
    return (frames + noise).round().clip(0, 255).astype(np.uint8)


def _shrunk(frames: np.ndarray) -> np.ndarray:
    height, width = (side // 3 for side in frames.shape[1:3])
    small = [resize(frame, width, height) for frame in frames]
    return np.pad(small, [(0, 0), (height, height), (width, width), (0, 0)], constant_values=128)


ALTERATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "darkened to a tenth, with noise": lambda frames: _noisy(frames / np.float32(10)),
    "shrunk to a third": _shrunk,
    "letterboxed": lambda frames: np.pad(frames, [(0, 0), (frames.shape[1] // 2,) * 2, (0, 0), (0, 0)]),
    "padded with idle time": lambda frames: np.vstack([_noisy(frames[[0] * 75]), frames, _noisy(frames[[-1] * 75])]),
    "mirrored": lambda frames: frames[:, :, ::-1],
}


class Embedded(NamedTuple):
    """Clips as the model sees them."""

    examples: list[Example]
    embeddings: Any


def embed(classifier: FewShotInferencer, sources: Iterable[tuple[Source, float | None]], label: str) -> Embedded:
    """Embed clips with their frame rates, through the feature cache."""
    examples, embeddings = [], []
    for at, clip in enumerate(
        progress(map_ahead(lambda each: classifier.clips.read(*each), sources, 2), label, unit="clip")
    ):
        examples.append(replace(describe(clip, str(at)), name=str(at)))
        embeddings.append(classifier.clips.embedder.embed([clip], cache=True))
    return Embedded(examples, join(embeddings))


def decoded(path: Path) -> tuple[np.ndarray, float]:
    """Return a clip's frames and their rate."""
    frames = [(frame.pixels(), frame.duration) for frame in iter_frames(path)]
    return np.stack([pixels for pixels, _ in frames]), 1 / float(np.median([each for _, each in frames]))


def _listed(root: Path, paths: list[Path]) -> np.ndarray:
    """Mark the clips that ``queries.txt`` names."""
    listed = {root / line for line in (root / QUERIES).read_text(encoding="utf-8").splitlines() if line}
    if missing := listed - set(paths):
        raise UserError(f"{root / QUERIES} names {min(missing)}, which is not one of the clips.")
    return np.array([path in listed for path in paths])


class Clips:
    """A folder per class, and draws of examples from it. A clip of no stated group is a recording of its own.

    If the folder has a ``queries.txt`` with a path on each line, those clips are the queries, and the others give the
    examples. That serves a set which names no people, but whose first and last clips show different ones.
    """

    def __init__(self, root: Path, pattern: str | None) -> None:
        classes = find_classes(root)
        self.paths = [path for paths in classes.values() for path in paths]
        self.labels = np.array([name for name, paths in classes.items() for _ in paths])
        groups = find_groups(root, self.paths, pattern)
        self.groups = np.unique([groups.get(path, str(path)) for path in self.paths], return_inverse=True)[1]
        self.may_ask = self.may_teach = np.ones(len(self.paths), bool)
        if (root / QUERIES).is_file():
            self.may_ask = _listed(root, self.paths)
            self.may_teach = ~np.isin(self.groups, self.groups[self.may_ask])
        for name in classes:
            own = self.labels == name
            teaching, asking = set(self.groups[own & self.may_teach]), set(self.groups[own & self.may_ask])
            if len(teaching) < max(SHOTS) or len(teaching | asking) <= max(SHOTS) or not asking:
                raise UserError(
                    f"Each class of {root} needs {max(SHOTS)} recordings for examples and one more for queries; "
                    f"{name!r} has fewer."
                )

    def draw(self, shot: int, seed: int, absent: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the examples, each of another recording, and the queries: the clips of all other recordings."""
        rng = np.random.default_rng(seed)
        rank = rng.permutation(self.groups.max() + 1)[self.groups]
        examples = []
        for name in rng.permutation(np.unique(self.labels))[absent:]:
            own = rng.permutation(np.flatnonzero((self.labels == name) & self.may_teach))
            examples += own[np.unique(rank[own], return_index=True)[1][:shot]].tolist()
        return np.sort(examples), np.flatnonzero(self.may_ask & ~np.isin(self.groups, self.groups[examples]))

    def teach(self, classifier: FewShotInferencer, embedded: Embedded, chosen: np.ndarray, named: bool = True) -> None:
        """Fit on some of the clips, and state no groups."""
        examples = [replace(embedded.examples[at], label=str(self.labels[at])) for at in chosen]
        words = {} if named else {name: f"class_{at}" for at, name in enumerate(np.unique(self.labels))}
        classifier.clips.set_examples(examples, take(embedded.embeddings, chosen), descriptions=words)
        classifier.classes = classifier.clips.classes


def answers(classifier: FewShotInferencer, embedded: Embedded, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each clip's top class, its score, and whether it gets a label by default."""
    verdicts = classifier.clips.score_embeddings(take(embedded.embeddings, chosen))
    settled = [
        classifier.clips.settle(each, embedded.examples[at].moves) for each, at in zip(verdicts, chosen, strict=True)
    ]
    scores = np.array([each.scores for each in settled])
    known = [classifier.answer(each, {})["pred_class"] is not None for each in settled]
    return np.array(classifier.classes)[scores.argmax(1)], scores.max(1), np.array(known)


def by_class(right: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([right[labels == name].mean() for name in np.unique(labels)]))


def _nothing(clips: Clips) -> Iterator[tuple[np.ndarray, float]]:
    """Yield blank clips, and stills of some of the clips."""
    for level in (0, 128, 255):
        yield _noisy(np.full((25, 120, 160, 3), level)), 25
    for path in clips.paths[:: len(clips.paths) // 7]:
        yield _noisy(decoded(path)[0][[0] * 25]), 25


def _unrelated() -> Iterator[tuple[np.ndarray, float]]:
    for at, action in enumerate(["right", "left", "down", "up", "grow", "shrink"]):
        yield np.array(list(draw_clip(action, np.random.default_rng(at)))), 25


def figures(
    classifier: FewShotInferencer, clips: Clips, plain: Embedded, others: dict[str, Embedded], draws: int
) -> dict[str, float]:
    """Return each figure's mean over the draws. ``others`` has altered clips, and clips that should be unknown."""
    rows: dict[str, list[float]] = {}
    scored: dict[int, list[np.ndarray]] = {shot: [] for shot in SHOTS}

    def note(name: str, value: Any) -> None:
        rows.setdefault(f"{shot}-shot, {name}", []).append(100 * float(value))

    for shot, seed in progress([(shot, seed) for shot in SHOTS for seed in range(draws)], "Draws"):
        examples, queries = clips.draw(shot, seed)
        truth = clips.labels[queries]
        clips.teach(classifier, plain, examples)
        given, score, known = answers(classifier, plain, queries)
        scored[shot].append(np.stack([score, given == truth]))
        note("accuracy", by_class(given == truth, truth))
        note("known clips that keep their label", known.mean())
        for name, embedded in others.items():
            if name in ALTERATIONS:
                given, _, known = answers(classifier, embedded, queries)
                note(f"accuracy, {name}", by_class(given == truth, truth))
                note(f"keep their label, {name}", known.mean())
            else:
                note(f"unknown, {name}", 1 - answers(classifier, embedded, np.arange(len(embedded.examples)))[2].mean())
        clips.teach(classifier, plain, examples, named=False)
        note("accuracy, names without meaning", by_class(answers(classifier, plain, queries)[0] == truth, truth))

        examples, queries = clips.draw(shot, seed, absent=round(len(set(clips.labels)) / 3))
        clips.teach(classifier, plain, examples)
        known, present = answers(classifier, plain, queries)[2], np.isin(clips.labels[queries], classifier.classes)
        note("a third of the classes absent: their clips unknown", 1 - known[~present].mean())
        note("a third of the classes absent: the others keep their label", known[present].mean())
    for shot in SHOTS:
        score, right = np.hstack(scored[shot])
        gaps = np.bincount(np.minimum((score * BINS).astype(int), BINS - 1), score - right)
        note("calibration error", np.abs(gaps).sum() / len(score))
    return {name: float(np.mean(values)) for name, values in rows.items()}


def embed_all(classifier: FewShotInferencer, clips: Clips) -> tuple[Embedded, dict[str, Embedded]]:
    plain = embed(classifier, ((path, None) for path in clips.paths), "Embedding")
    others: dict[str, Any] = {"blank or still footage": _nothing(clips), "drawn shapes": _unrelated()}

    def altered(alter: Callable[[np.ndarray], np.ndarray]) -> Iterator[tuple[np.ndarray, float]]:
        return ((alter(frames), fps) for frames, fps in map(decoded, clips.paths))

    if len(clips.paths) <= MOST_ALTERED:
        others.update({name: altered(alter) for name, alter in ALTERATIONS.items()})
    return plain, {name: embed(classifier, sources, f"Embedding, {name}") for name, sources in others.items()}


def recognition(root: str, pattern: str | None, draws: int = 24, model: str | None = None) -> dict[str, list[float]]:
    """Return each figure in percent. Accuracy is by forced choice, as the mean over classes."""
    clips, classifier = Clips(Path(root), pattern), FewShotInferencer(model)
    return {name: [value] for name, value in figures(classifier, clips, *embed_all(classifier, clips), draws).items()}
