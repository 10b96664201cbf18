"""A model in torch with a head that is fitted on example clips."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from sact_mm.classify.answers import Clip
from sact_mm.classify.clips import fitting
from sact_mm.classify.clips.scorer import ClipScorer, Verdict
from sact_mm.classify.examples.check import check_examples
from sact_mm.classify.examples.cutting import cut_examples
from sact_mm.classify.examples.example import BACKGROUND, Example
from sact_mm.classify.examples.grouping import group_examples, motion_sketch, scene_sketch
from sact_mm.classify.examples.listing import ExampleClip, ExampleSet, list_examples
from sact_mm.classify.inputs import source_digest
from sact_mm.classify.runtime.embedder import Embedder
from sact_mm.errors import UserError
from sact_mm.models.features import Embedding, join, take
from sact_mm.motion.change import changed, small_grey
from sact_mm.utils.files import value_digest
from sact_mm.utils.parallel import batches, map_ahead
from sact_mm.utils.progress import progress
from sact_mm.video import Source

# A window of unmarked time is an action that nobody marked if it scores one this many times as high as background.
UNMARKED_RATIO = 2


class ClipClassifier(ClipScorer):
    """Embeds examples, fits the head on them, and scores other clips.

    Args:
        open_model: Loads the model. It is called when a clip is first read, so a search that needs none never waits.
        most_ranges: Of each class in a set of marks, this many ranges become examples; by default all.

    Attributes:
        descriptions: The words that stand in for some classes' names.
        places: Each example that was a whole clip, by name, with its frame rate.
        files: The annotation files that gave the other examples.
    """

    support: fitting.Support
    settings: fitting.Settings

    def __init__(self, open_model: Callable[[], Embedder], show_progress: bool, most_ranges: int | None) -> None:
        self.open_model, self.show_progress, self.most_ranges = open_model, show_progress, most_ranges
        self.classes, self.background, self.examples, self.check = [], [], [], {}
        self.descriptions: dict[str, str] = {}
        self.places: dict[str, tuple[Source, float | None]] = {}
        self.files: list[tuple[Path, float | None]] = []

    @cached_property
    def embedder(self) -> Embedder:
        return self.open_model()

    @cached_property
    def fitted(self) -> fitting.Classifier:
        self.support = self.support._replace(embeddings=self.embedder.place(self.support.embeddings))
        with torch.no_grad():
            return fitting.Classifier(self.embedder.model.head, self.support, self.settings)

    @cached_property
    def batch_size(self) -> int:
        return self.embedder.batch_size

    # Examples

    def learn(self, given: ExampleSet, keep: bool, background: Sequence[str], descriptions: Mapping[str, str]) -> None:
        """Fit on some examples, and on the present ones if ``keep``. Those seen before are not embedded again."""
        embeddings = self.embedder.place(self.support.embeddings) if self.examples else None
        rows = {each.digest: (each, take(embeddings, slice(at, at + 1))) for at, each in enumerate(self.examples)}
        examples, places = (list(self.examples), dict(self.places)) if keep else ([], {})
        held, names = {(each.label, each.digest) for each in examples}, {each.name for each in examples}
        guessed = []
        total = None if given.recordings else len(given.clips)
        clips = cut_examples(given, self.most_ranges)
        shown = progress(clips, "Embedding examples", total=total, unit="clip", disable=not self.show_progress)
        for clip, digest in self._embed(shown, rows):
            if (clip.label, digest) in held:
                continue
            names.add(name := f"{clip.name} ({len(examples)})" if clip.name in names else clip.name)
            example = replace(rows[digest][0], name=name, label=clip.label, group=clip.group)
            if clip.guessed:
                guessed.append(len(examples))
            elif clip.active is None:
                places[name] = clip.source, clip.fps
            elif clip.active > 2 * example.seconds:  # One piece of a long range says nothing of the whole.
                example.motion = {**(example.motion or {}), "active": clip.active, "returns": False}
            examples.append(example)

        def fit(chosen: list[Example]) -> np.ndarray:
            return self.set_examples(chosen, join([rows[each.digest][1] for each in chosen]), background, descriptions)

        scores = fit(examples)
        idle = scores[:, [name in self.background for name in self.classes]].sum(1)
        if unmarked := {at for at in guessed if scores[at].max() > UNMARKED_RATIO * idle[at]}:
            fit([each for at, each in enumerate(examples) if at not in unmarked])
        self.places, self.files = places, [*(self.files if keep else []), *given.files]

    def _embed(
        self, clips: Iterable[ExampleClip], rows: dict[str, tuple[Example, Embedding]]
    ) -> Iterator[tuple[ExampleClip, str]]:
        """Yield each clip with its digest, once ``rows`` has its description and embedding under that."""

        def read(clip: ExampleClip) -> tuple[ExampleClip, str, Clip | None]:
            trim = clip.label != BACKGROUND
            digest = _digest(clip.source, clip.fps, trim)
            return clip, digest, None if digest in rows else self.read(clip.source, clip.fps, trim=trim)

        for batch in batches(map_ahead(read, clips, 2), self.batch_size):
            if new := {digest: read for _, digest, read in batch if read is not None and digest not in rows}:
                embeddings = self.embedder.embed(list(new.values()), cache=True)
                for at, (digest, clip) in enumerate(new.items()):
                    rows[digest] = describe(clip, digest), take(embeddings, slice(at, at + 1))
            yield from ((clip, digest) for clip, digest, _ in batch)

    def set_examples(
        self,
        examples: list[Example],
        embeddings: Embedding,
        background: Sequence[str] = (),
        descriptions: Mapping[str, str] | None = None,
    ) -> np.ndarray:
        """Fit on examples that are embedded already, and return the scores that they get when left out."""
        classes, words = list(dict.fromkeys(each.label for each in examples)), dict(descriptions or {})
        idle = [name for name in classes if name in (*background, BACKGROUND)]
        names = self.embedder.embed_names([None if name in idle else words.get(name, name) for name in classes])
        grouping = group_examples(examples)
        support = fitting.Support(embeddings, _labels(examples, classes), np.array(grouping.numbers), names)
        with torch.no_grad():
            actions = [name not in idle for name in classes]
            self.fitted, scores = fitting.fit(self.embedder.model.head, support, actions, grouping.one_scene)
        self.classes, self.examples, self.support, self.settings = classes, examples, support, self.fitted.settings
        self.background, self.descriptions, self.rejects = idle, words, True
        self.check = check_examples(examples, classes, scores, grouping, BACKGROUND, idle)
        vars(self).pop("_directions", None)
        return scores

    def source_of(self, example: Example) -> tuple[Source, float | None] | None:
        with suppress(KeyError, UserError):
            source, fps = self.places[example.name]
            exists = isinstance(source, np.ndarray) or Path(source).is_file() or Path(source).is_dir()
            if exists and _digest(source, fps) == example.digest:
                return source, fps
        return None

    def sources_at_hand(self, most_ranges: int) -> dict[str, tuple[Source, float | None]]:
        """Return, by name, each example that is still where it was and unchanged, with its frame rate.

        Marked ranges are decoded again and held in memory, so only the first ``most_ranges`` are given.
        """
        names = {example.digest: example.name for example in self.examples}

        def ranges() -> Iterator[tuple[str, tuple[Source, float | None]]]:
            for path, fps in self.files:
                with suppress(UserError):
                    for clip in (
                        cut_examples(list_examples(path, None, fps), self.most_ranges) if path.is_file() else ()
                    ):
                        if name := names.get(_digest(clip.source, clip.fps)):
                            yield name, (clip.source, clip.fps)

        whole = {each.name: found for each in self.examples if (found := self.source_of(each))}
        return {**dict(islice(ranges(), most_ranges)), **whole}

    # Predicting

    def read(self, source: Source, fps: float | None = None, *, trim: bool = True) -> Clip:
        return self.embedder.read(source, fps, trim=trim)

    def score(self, clips: Sequence[Clip]) -> list[Verdict]:
        return self.score_embeddings(self.embedder.embed(clips))

    def score_embeddings(self, embeddings: Embedding) -> list[Verdict]:
        with torch.no_grad():
            scores, familiarity = map(fitting.finite, self.fitted(embeddings))
        return [
            Verdict(scores[at], float(level), take(embeddings, slice(at, at + 1)))
            for at, level in enumerate(familiarity)
        ]

    @cached_property
    def _directions(self) -> tuple[torch.Tensor, torch.Tensor]:
        directions = fitting.direction(self.support.embeddings)
        return directions.mean(0), F.normalize(directions - directions.mean(0), dim=1)

    def nearest(self, embedding: Embedding, count: int = 3) -> list[Example]:
        """Rank the examples for one clip's embedding, by their cosine with it about their mean."""
        centre, directions = self._directions
        order = (directions @ (fitting.direction(embedding)[0] - centre)).argsort(descending=True)
        return [self.examples[at] for at in order[:count].tolist()]

    # Saving

    def stored(self, folder: Path) -> dict[str, Any]:
        """Describe all but the embeddings, for a file in ``folder``. Paths are relative to that."""
        files = {name: place for name, place in self.places.items() if not isinstance(place[0], np.ndarray)}
        return {
            "classes": self.classes,
            "background": self.background,
            "descriptions": self.descriptions,
            "examples": [asdict(example) for example in self.examples],
            "groups": self.support.groups.tolist(),
            "places": {name: [os.path.relpath(str(source), folder), fps] for name, (source, fps) in files.items()},
            "annotations": [[os.path.relpath(file, folder), fps] for file, fps in self.files],
            "check": self.check,
            "rejects": self.rejects,
            **asdict(self.settings),
        }

    def restore(self, stored: dict[str, Any], embeddings: Embedding, names: torch.Tensor | None, folder: Path) -> None:
        """Undo ``stored``. A file of format 1 lacks some keys."""
        self.classes, self.check = stored["classes"], stored["check"]
        self.examples, self.settings = [Example(**each) for each in stored["examples"]], fitting.stored_settings(stored)
        self.places = {name: (folder / at, fps) for name, (at, fps) in stored.get("places", {}).items()}
        self.files = [(folder / at, fps) for at, fps in stored.get("annotations", [])]
        self.background, self.descriptions = stored.get("background", []), stored.get("descriptions", {})
        self.rejects, groups = stored.get("rejects", False), np.array(stored.get("groups", range(len(self.examples))))
        self.support = fitting.Support(embeddings, _labels(self.examples, self.classes), groups, names)


def describe(clip: Clip, digest: str) -> Example:
    """Describe a clip that was read, as an example that has no name or class yet."""
    views, greys = clip["views"], list(map(small_grey, clip["imgs"]))
    activity = max((float(np.mean(changed(*pair) > 0)) for pair in pairwise(greys)), default=0.0)
    motion = {"activity": activity, "returns": _returns(views)}
    return Example(
        "", "", digest, clip["seconds"], motion_sketch(views), None, scene_sketch(views), clip["moves"], motion
    )


def _returns(views: Sequence[np.ndarray]) -> bool:
    """Whether a clip's picture leaves how it began, and comes back, just once."""
    distances = np.square(np.array(views, float) - views[0]).mean((1, 2, 3))
    away = distances > distances.max() / 2
    return bool(np.count_nonzero(np.diff(away)) == 2 and distances[-1] < distances.max() / 4)


def _digest(source: Source, fps: float | None, trim: bool = True) -> str:
    """Digest a clip's content, and how it is read."""
    digest = source_digest(source)
    return digest if fps is None and trim else value_digest([digest, fps, trim])


def _labels(examples: Sequence[Example], classes: Sequence[str]) -> np.ndarray:
    numbers = {name: at for at, name in enumerate(classes)}
    return np.array([numbers[example.label] for example in examples])
