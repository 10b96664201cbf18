"""``FewShotInferencer``: a few clips of each action in, labels for other videos out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config

from sact_mm.classify.clips import fitting
from sact_mm.classify.events import BACKGROUND, ExampleClip, misfits
from sact_mm.classify.examples.check import check_examples
from sact_mm.classify.examples.example import Example
from sact_mm.classify.examples.grouping import group_examples, motion_sketch, scene_sketch
from sact_mm.classify.examples.listing import Examples, check_count, list_examples
from sact_mm.classify.inputs import source_digest
from sact_mm.classify.predictor import Clip, Predictor, Verdict, batches
from sact_mm.classify.runtime import saved
from sact_mm.classify.runtime.embedder import Embedder
from sact_mm.engine.config import load_config, plain
from sact_mm.errors import UserError
from sact_mm.models.features import Embedding, join, take
from sact_mm.utils.files import value_digest
from sact_mm.utils.parallel import map_ahead
from sact_mm.video import Source, VideoError
from sact_mm.video.finding import canonical

DEFAULT_MODEL = "cues_xclip_custom_5w5s"


class FewShotInferencer(Predictor):
    """Classifies videos by a few examples of each class. The default model needs no training.

    Args:
        model: A config, its path or a shipped config's name.
        weights: A checkpoint, if the model has trained weights.
        device: By default the GPU, if there is one.
        show_progress: Show bars on stderr during long work.

    Attributes:
        descriptions: The words that stand in for some classes' names.

    Example:
        >>> classifier = FewShotInferencer().fit("examples/")
        >>> classifier(["a.mp4", "b.mov"])["predictions"][0]["pred_class"]
        'wave'
    """

    support: fitting.Support
    fitted: fitting.Classifier

    def __init__(
        self,
        model: str | Path | Config | None = None,
        weights: str | Path | None = None,
        device: str | torch.device | None = None,
        *,
        show_progress: bool = False,
    ) -> None:
        self.embedder = Embedder(load_config(model or DEFAULT_MODEL), weights, device)
        self.show_progress, self.batch_size = show_progress, self.embedder.batch_size
        self.classes, self.background, self.examples, self.sources = [], [], [], {}
        self.descriptions: dict[str, str] = {}
        self._places: dict[str, tuple[Source, float | None]] = {}
        self._annotations: list[tuple[Path, float | None]] = []
        self._check: dict[str, Any] = {}
        self._directions: tuple[torch.Tensor, torch.Tensor] | None = None

    # Examples

    def fit(self, examples: Examples, **options: Any) -> "FewShotInferencer":
        """Set the examples, as ``add`` takes them. Those seen before are not embedded again."""
        return self._learn(examples, keep=False, **options)

    def add(self, examples: Examples, **options: Any) -> "FewShotInferencer":
        """Add examples, of known or new classes. One that its class holds already is skipped.

        Args:
            examples: A folder per class, a file of marked time ranges, or a mapping from class names to clips
                and ``(video, start, end)``.
            group_pattern: A regular expression for the part of a file's name that names its recording.
                By default a folder's ``groups.txt`` is read, if it has one.
            fps: The frame rate of arrays and folders of frames.
            background: The classes that mean that nothing happens.
            descriptions: Words for some classes, to use in place of their names.
        """
        return self._learn(examples, keep=True, **options)

    def _learn(
        self,
        given: Examples,
        *,
        keep: bool,
        group_pattern: str | None = None,
        fps: float | None = None,
        background: str | Iterable[str] | None = None,
        descriptions: Mapping[str, str] | None = None,
    ) -> "FewShotInferencer":
        kept = self.examples if keep else []
        clips, marks, taught = list_examples(given, group_pattern, fps)
        check_count(len(kept) + len(clips) + len(marks))
        idle = [canonical(name) for name in ([background] if isinstance(background, str) else background or [])]
        words = {canonical(name): text for name, text in (descriptions or {}).items()}
        listed: list[Any] = [*kept, *clips, *marks]
        labels = {each.label for each in listed} - {None, BACKGROUND}
        if unknown := [name for name in (*idle, *words) if name not in labels]:
            raise UserError(f"There is no class {unknown[0]!r}. The classes are {sorted(labels)}.")
        idle, words = [*self.background * keep, *idle, BACKGROUND], {**(self.descriptions if keep else {}), **words}
        if labels <= set(idle):
            raise UserError("A classifier needs examples of at least one action.")

        rows = {
            each.digest: (each, take(self.support.embeddings, slice(at, at + 1)))
            for at, each in enumerate(self.examples)
        }
        examples, guessed = list(kept), [False] * len(kept)
        held, names = {(each.label, each.digest) for each in kept}, {each.name for each in kept}
        sources, whole = dict(self.sources) if keep else {}, {id(clip.source) for clip in clips}
        places = dict(self._places) if keep else {}
        for clip, digest in self._embed(self.shown(taught, "Embedding examples", None if marks else len(clips)), rows):
            if (clip.label, digest) not in held:
                name = f"{clip.name} ({len(examples)})" if clip.name in names else clip.name
                examples.append(
                    replace(rows[digest][0], name=name, label=clip.label, group=clip.group, motion=clip.motion)
                )
                guessed.append(clip.guessed)
                names.add(name)
                if id(clip.source) in whole:
                    sources[name], places[name] = clip.source, (clip.source, clip.fps)
        scores = self.set_examples(examples, join([rows[each.digest][1] for each in examples]), idle, words)
        if wrong := set(misfits(guessed, [each.label for each in examples], self.classes, scores)):
            examples = [each for at, each in enumerate(examples) if at not in wrong]
            self.set_examples(examples, join([rows[each.digest][1] for each in examples]), idle, words)
        self.sources, self._places = sources, places
        self._annotations = self._annotations * keep
        if marks and not isinstance(given, Mapping):
            self._annotations.append((Path(given).absolute(), fps))
        return self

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
        names = self.embedder.embed_names([None if name in background else words.get(name, name) for name in classes])
        grouping = group_examples(examples)
        support = fitting.Support(embeddings, _labels(examples, classes), np.array(grouping.numbers), names)
        with torch.no_grad():
            actions = [name not in background for name in classes]
            fitted, scores = fitting.fit(self.embedder.model.head, support, actions, grouping.one_scene)
        self.classes, self.examples, self.support, self.fitted = classes, examples, support, fitted
        self.background, self.descriptions = [name for name in classes if name in background], words
        self._check = check_examples(examples, classes, scores, grouping, BACKGROUND)
        self._directions, self.rejects = None, True
        return scores

    def sources_at_hand(self, most_ranges: int) -> dict[str, tuple[Source, float | None]]:
        """Return, by name, each example that is still where it was and unchanged, with its frame rate.

        Marked ranges are decoded again and held in memory, so only the first ``most_ranges`` are given.
        """
        found: dict[str, tuple[Source, float | None]] = {}
        names = {example.digest: example.name for example in self.examples}
        for path, fps in self._annotations:
            with suppress(UserError):
                pieces = list_examples(path, None, fps)[2] if path.is_file() else ()
                for clip in takewhile(lambda _: len(found) < most_ranges, pieces):
                    if name := names.get(_digest(clip.source, clip.fps)):
                        found[name] = clip.source, clip.fps
        for example in self.examples:
            with suppress(KeyError, VideoError):
                source, fps = self._places[example.name]
                exists = isinstance(source, np.ndarray) or Path(source).is_file() or Path(source).is_dir()
                if exists and _digest(source, fps) == example.digest:
                    found[example.name] = source, fps
        return found

    def check(self) -> dict[str, Any]:
        self.require_examples()
        return self._check

    # Predicting

    def read(self, source: Source, fps: float | None = None, *, trim: bool = True) -> Clip:
        return self.embedder.read(source, fps, trim=trim)

    def score(self, clips: Sequence[Clip]) -> list[Verdict]:
        return self.score_embeddings(self.embedder.embed(clips))

    def score_embeddings(self, embeddings: Embedding) -> list[Verdict]:
        self.require_examples()
        with torch.no_grad():
            scores, familiarity = map(fitting.finite, self.fitted(embeddings))
        return [
            Verdict(scores[at], float(level), take(embeddings, slice(at, at + 1)))
            for at, level in enumerate(familiarity)
        ]

    def nearest(self, embedding: Embedding, count: int = 3) -> list[Example]:
        """Rank the examples for one clip's embedding, by their cosine with it about their mean."""
        if self._directions is None:
            directions = fitting.direction(self.support.embeddings)
            self._directions = directions.mean(0), F.normalize(directions - directions.mean(0), dim=1)
        centre, directions = self._directions
        order = (directions @ (fitting.direction(embedding)[0] - centre)).argsort(descending=True)
        return [self.examples[at] for at in order[:count].tolist()]

    # Saving

    def save(self, path: str | Path) -> None:
        """Write the examples' embeddings, and the identity of the model that made them, to one file."""
        self.require_examples()
        description = {
            "classes": self.classes,
            "background": self.background,
            "descriptions": self.descriptions,
            "examples": [asdict(example) for example in self.examples],
            "groups": self.support.groups.tolist(),
            "places": {
                name: [os.path.relpath(source, Path(path).parent), fps]
                for name, (source, fps) in self._places.items()
                if not isinstance(source, np.ndarray)
            },
            "annotations": [[os.path.relpath(file, Path(path).parent), fps] for file, fps in self._annotations],
            "identity": self.embedder.identity,
            "config": plain(self.embedder.cfg.model),
            "checkpoint": self.embedder.weights,
            "precision": self.embedder.precision,
            "check": self._check,
            "rejects": self.rejects,
            **asdict(self.fitted.settings),
        }
        saved.write_classifier(path, self.support.embeddings, self.support.names, description)

    @classmethod
    def load(
        cls,
        path: str | Path,
        model: str | Path | Config | None = None,
        weights: str | Path | None = None,
        device: str | torch.device | None = None,
        *,
        show_progress: bool = False,
    ) -> "FewShotInferencer":
        """Open a saved classifier. Give ``weights`` if its checkpoint has moved; other weights are refused."""
        embeddings, names, stored = saved.read_classifier(path)
        with saved.understood(path):
            config, weights = model or saved.stored_config(path, stored), weights or stored["checkpoint"]
            examples, settings = [Example(**each) for each in stored["examples"]], fitting.stored_settings(stored)
            labels, groups = _labels(examples, stored["classes"]), np.array(stored.get("groups", range(len(examples))))
        if weights is not None and not Path(weights).is_file():
            raise UserError(f"{path} needs the checkpoint that made it, and {weights} does not exist. Give --weights.")
        # A head that was fitted on exact embeddings may tell its classes apart by less than bfloat16 resolves.
        exact = {} if stored.get("precision") == "bfloat16" else {"precision": "float32"}
        self = cls(load_config(config, exact), weights, device, show_progress=show_progress)
        with saved.understood(path):
            if lines := self.embedder.differences(stored["identity"]):
                raise UserError(f"{path} was made with other weights or settings: {'; '.join(lines)}.")
            self.classes, self.examples, self._check = stored["classes"], examples, stored["check"]
            self._places = {name: (Path(path).parent / at, fps) for name, (at, fps) in stored.get("places", {}).items()}
            self._annotations = [(Path(path).parent / at, fps) for at, fps in stored.get("annotations", [])]
        self.background, self.descriptions = stored.get("background", []), stored.get("descriptions", {})
        self.rejects = stored.get("rejects", False)
        self.support = fitting.Support(self.embedder.place(embeddings), labels, groups, names)
        with torch.no_grad():
            self.fitted = fitting.Classifier(self.embedder.model.head, self.support, settings)
        return self


def describe(clip: Clip, digest: str) -> Example:
    """Describe a clip that was read, as an example that has no name or class yet."""
    views = clip["views"]
    return Example("", "", digest, clip["seconds"], motion_sketch(views), None, scene_sketch(views), clip["moves"])


def _digest(source: Source, fps: float | None, trim: bool = True) -> str:
    """Digest a clip's content, and how it is read."""
    digest = source_digest(source)
    return digest if fps is None and trim else value_digest([digest, fps, trim])


def _labels(examples: Sequence[Example], classes: Sequence[str]) -> np.ndarray:
    numbers = {name: at for at, name in enumerate(classes)}
    return np.array([numbers[example.label] for example in examples])
