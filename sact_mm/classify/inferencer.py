"""``FewShotInferencer``: a few examples of each action in, labels and events of other videos out."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config

from sact_mm.classify.clips.classifier import ClipClassifier
from sact_mm.classify.event_learner import EventLearner
from sact_mm.classify.events.step_model import StepScorer
from sact_mm.classify.examples.example import BACKGROUND
from sact_mm.classify.examples.listing import Examples, ExampleSet, check_count, list_examples
from sact_mm.classify.predictor import Predictor
from sact_mm.classify.runtime import saved
from sact_mm.classify.runtime.embedder import Embedder
from sact_mm.classify.step_backbone import StepBackbone
from sact_mm.engine.config import load_config, plain
from sact_mm.errors import UserError
from sact_mm.utils.cache import DEFAULT_LIMIT_GIB
from sact_mm.utils.files import file_digest
from sact_mm.video.finding import canonical

DEFAULT_MODEL = "cues_xclip_custom_5w5s"
# Beside a step model, the classifier of clips takes this many ranges of a class. Each costs a second.
MOST_RANGES = 20


class Unlearnt(NamedTuple):
    """Examples that one of the two models has yet to learn, beside its present ones if ``keep``."""

    examples: ExampleSet
    keep: bool


class FewShotInferencer(Predictor):
    """Classifies videos and finds events by a few examples of each class. The default model needs no training.

    It has a classifier of clips and, if its config has a ``step_model``, one of time steps. Clips are learnt at once
    by the first, and marked ranges by the second. Each learns the other's examples when it is first needed.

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

    def __init__(
        self,
        model: str | Path | Config | None = None,
        weights: str | Path | None = None,
        device: str | torch.device | None = None,
        *,
        show_progress: bool = False,
    ) -> None:
        self.cfg, self.show_progress = load_config(model or DEFAULT_MODEL), show_progress
        self.classes, self.background, self.descriptions = [], [], dict[str, str]()
        has_steps = self.cfg.get("step_model") is not None
        open_model = partial(Embedder, self.cfg, weights, device)
        self._clips = ClipClassifier(open_model, show_progress, MOST_RANGES if has_steps else None)
        self._events = EventLearner(partial(StepBackbone.of, self.cfg, device), show_progress) if has_steps else None
        self._unlearnt: dict[str, Unlearnt] = {}
        self._opened: dict[Path, str] = {}
        if not has_steps:
            self._clips.embedder = open_model()

    @property
    def clips(self) -> ClipClassifier:
        if "clips" in self._unlearnt:
            self._clips.learn(*self._unlearnt["clips"], self.background, self.descriptions)
            self.classes, self.background = self._clips.classes, self._clips.background
            del self._unlearnt["clips"]
        return self._clips

    @property
    def events(self) -> EventLearner | None:
        """The step model with its examples. If example clips have since gone or changed, a window slides instead."""
        if self._events is not None and "events" in self._unlearnt:
            examples, keep = self._unlearnt["events"]
            waiting = {id(each.source) for each in examples.clips}
            names = {name for name, (source, _) in self._clips.places.items() if id(source) in waiting}
            if not all(self._clips.source_of(each) for each in self._clips.examples if each.name in names):
                return None
            self._events.learn(examples, keep, self.background)
            del self._unlearnt["events"]
        return self._events if self._events and self._events.examples else None

    def step_scorer(self) -> StepScorer | None:
        return self.events.scorer() if self.events else None

    def check(self) -> dict[str, Any]:
        self.require_examples()
        return (self._events and "events" not in self._unlearnt and self._events.check) or self.clips.check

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
            complete: Whether every action in these recordings is marked, so that all their other time is idle.
        """
        return self._learn(examples, keep=bool(self.classes), **options)

    def _learn(
        self,
        examples: Examples,
        *,
        keep: bool,
        group_pattern: str | None = None,
        fps: float | None = None,
        background: str | Iterable[str] | None = None,
        descriptions: Mapping[str, str] | None = None,
        complete: bool = False,
    ) -> "FewShotInferencer":
        given = list_examples(examples, group_pattern, fps, complete)
        check_count(len(given.labels) + (len(self._clips.examples) if keep else 0))
        classes, idle, words = (self.classes, self.background, self.descriptions) if keep else ([], [], {})
        classes = list(dict.fromkeys([*classes, *given.labels]))
        idle = [*idle, *map(canonical, [background] if isinstance(background, str) else background or [])]
        words = {**words, **{canonical(name): text for name, text in (descriptions or {}).items()}}
        if unknown := [name for name in (*idle, *words) if name not in classes]:
            raise UserError(f"There is no class {unknown[0]!r}. The classes are {sorted(set(classes) - {BACKGROUND})}.")
        idle = [name for name in classes if name in (*idle, BACKGROUND)]
        if classes == idle:
            raise UserError("A classifier needs examples of at least one action.")

        unlearnt = {}
        for name in ("clips", "events") if self._events else ("clips",):
            earlier = self._unlearnt.get(name, Unlearnt(ExampleSet(), True)) if keep else Unlearnt(ExampleSet(), False)
            unlearnt[name] = earlier._replace(examples=earlier.examples.joined(given))
        # A model replaces its parts only once it has learnt, so shallow copies can undo what bad examples leave behind.
        before = [(each, dict(vars(each))) for each in (self, self._clips, self._events) if each is not None]
        has_marks = bool(
            given.recordings or (keep and self._events and "events" not in self._unlearnt and self._events.check)
        )
        self.classes, self.background, self.descriptions, self._unlearnt = classes, idle, words, unlearnt
        try:
            if not (has_marks and self.events) or given.clips:
                self.clips.examples  # noqa: B018  # Asking for a model makes it learn.
        except BaseException:
            for each, state in before:
                vars(each).clear()
                vars(each).update(state)
            raise
        return self

    # Saving

    def search_settings(self) -> dict[str, Any]:
        """Return what a saved or exported file keeps of how videos are searched. The cache is kept as its limit."""
        cache = self.cfg.get("feature_cache")
        limit = None if cache is None else cache.get("limit_gib", DEFAULT_LIMIT_GIB)
        own = self.thresholds() if isinstance(self.min_score, Mapping) else self.min_score
        return {"min_score": own, "window": self.window, "cache": limit}

    def save(self, path: str | Path) -> None:
        """Write the examples' features, what was fitted on them, and the identity of the models, to one file."""
        self.require_examples()
        self.thresholds()
        clips, events = self.clips, self.events
        steps, arrays = events.stored() if events else (None, {})
        description = {
            **clips.stored(Path(path).absolute().parent),
            "identity": clips.embedder.identity,
            "config": plain(self.cfg.model),
            "checkpoint": clips.embedder.weights,
            "precision": clips.embedder.precision,
            "step_config": steps and plain(self.cfg.step_model),
            "steps": steps,
            **self.search_settings(),
        }
        contents = saved.Contents(description, clips.support.embeddings, clips.support.names, arrays)
        saved.write_classifier(path, contents, self._opened)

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
        digest = Path(path).is_file() and file_digest(path)
        stored, embeddings, names, arrays = saved.read_classifier(path)
        with saved.understood(path):
            config, weights = model or saved.stored_config(path, stored), weights or stored["checkpoint"]
        if weights is not None and not Path(weights).is_file():
            raise UserError(f"{path} needs the checkpoint that made it, and {weights} does not exist. Give --weights.")
        # A head that was fitted on exact embeddings may tell its classes apart by less than bfloat16 resolves.
        cfg = load_config(config, {} if stored.get("precision") == "bfloat16" else {"precision": "float32"})
        if not stored.get("steps"):
            cfg.step_model = None
        elif cfg.get("step_model") is None:
            raise UserError(f"{path} was made with a step_model, and {cfg.filename} has none.")
        self = cls(cfg, weights, device, show_progress=show_progress)
        self._opened[Path(path).resolve()] = str(digest)
        clips, events = self._clips, self._events

        def same_model(embedder: Embedder) -> Embedder:
            with saved.understood(path):
                if lines := embedder.differences(stored["identity"]):
                    raise UserError(f"{path} was made with other weights or settings: {'; '.join(lines)}.")
            return embedder

        def same_backbone() -> StepBackbone:
            backbone, settings = StepBackbone.of(cfg, device), events.model.settings  # type: ignore[union-attr]
            if backbone.reader(settings.seconds).settings != settings:
                raise UserError(f"{path} was made with other weights or settings of its step_model.")
            return backbone

        with saved.understood(path):
            clips.restore(stored, embeddings, names, Path(path).absolute().parent)
            self.classes, self.background, self.descriptions = clips.classes, clips.background, clips.descriptions
            self.min_score, self.window = stored.get("min_score"), stored.get("window")
            if events:
                events.restore(stored["steps"], arrays, path)
                events.open_backbone = same_backbone
        clips.open_model = lambda: same_model(Embedder(cfg, weights, device))
        if not events or model:
            clips.embedder = same_model(vars(clips).get("embedder") or Embedder(cfg, weights, device))
        return self
