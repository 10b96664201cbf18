"""A head fitted on the examples: its state, its temperature, and the bars that a known clip passes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sact_mm.classify.clips import calibration
from sact_mm.classify.clips.calibration import Bar
from sact_mm.errors import UserError
from sact_mm.models import FewShotHead
from sact_mm.models.features import Embedding, count_clips, join, take, tensors_of
from sact_mm.models.heads.base import Likeness
from sact_mm.models.heads.ops import class_means, full_precision

# Clips are scored this many at a time, since some heads hold a prototype for each clip and class.
QUERY_CHUNK = 64
# For a head that names no cues: the cosine distance between whole embeddings that is always tolerated.
TOLERATED = 0.1
# With no example to leave out, the bar is this much of the square of what an example itself scores. It is low,
# because known clips of hard sets score no more than absent actions of easy ones, and one example cannot show which
# kind a set is.
UNCHECKED_BAR = 0.15
# With no example to leave out, this share of the score is spread evenly. On real clips with some actions absent, about
# one in ten of the most confident answers was then wrong.
UNCHECKED_DOUBT = 0.1
# Unrelated footage can just pass the bar on its score and that on its look. Their mean level must reach this.
BOTH_BARS = 1.15


@dataclass
class Settings:
    """What was fitted beside the head.

    Attributes:
        scale: The factor on the logits.
        score_bar: For the top logit.
        likeness_bars: For the cosine with the nearest class's mean, in each of ``aspects``.
        merged: The background classes that are fitted as one class, if there are several. They all mean that
            nothing happens, so telling them apart must not decide the cues' weights or the scale.
        doubt: The share of the score that is spread evenly over the classes.
    """

    scale: float = 1.0
    score_bar: Bar | None = None
    likeness_bars: list[Bar | None] = field(default_factory=list)
    merged: list[int] = field(default_factory=list)
    doubt: float = 0.0


class Support(NamedTuple):
    """Embedded examples, with each one's class and group as numbers, and each class's embedded name."""

    embeddings: Embedding
    labels: np.ndarray
    groups: np.ndarray
    names: Tensor | None

    def merge(self, classes: list[int]) -> tuple["Support", np.ndarray]:
        """Make one class of several. Return the new support, and the number that each old class has in it."""
        stand_ins = np.arange(self.labels.max() + 1)
        stand_ins[classes] = min(classes, default=0)
        kept, numbers = np.unique(stand_ins, return_inverse=True)
        names = None if self.names is None else self.names[kept]
        return self._replace(labels=numbers[self.labels], names=names), numbers


def direction(embeddings: Embedding) -> Tensor:
    """Flatten embeddings to unit vectors, in which each of their tensors counts alike."""
    parts = [
        F.normalize(each.flatten(1).float() if each.ndim > 1 else each[:, None].float(), dim=1)
        for each in tensors_of(embeddings)
    ]
    return F.normalize(torch.cat(parts, 1), dim=1)


def _likenesses(head: FewShotHead, embeddings: Embedding) -> list[Likeness]:
    """Return the head's likenesses, with the cues that these embeddings have. No cues stand for the whole embedding."""
    present = [each._replace(cues=tuple(cue for cue in each.cues if cue in embeddings)) for each in head.likenesses]
    return [each for each in present if each.cues] or [Likeness((), TOLERATED)]


def aspects(head: FewShotHead, embeddings: Embedding) -> list[Tensor]:
    """Return the unit vectors by which a clip must resemble some class."""
    return [
        direction({cue: embeddings[cue] for cue in each.cues} if each.cues else embeddings)
        for each in _likenesses(head, embeddings)
    ]


class Classifier:
    """Scores embeddings by a state that is worked out once.

    Args:
        chosen: The examples to use; by default all. Its classes are those that they have, in rising order.
            Merged classes count as one, except in the scores that a call returns.
    """

    def __init__(
        self, head: FewShotHead, support: Support, settings: Settings, chosen: np.ndarray | None = None
    ) -> None:
        self.head, self.settings = head, settings
        if settings.merged:
            means = class_means(direction(support.embeddings), torch.from_numpy(support.labels))
            self._merged_means = F.normalize(means[settings.merged], dim=1)
            support, self._columns = support.merge(settings.merged)
        some = slice(None) if chosen is None else chosen
        self.classes, numbers = np.unique(support.labels[some], return_inverse=True)
        embeddings, labels = take(support.embeddings, some), torch.from_numpy(numbers)
        self.means = [F.normalize(class_means(each, labels), dim=1) for each in aspects(head, embeddings)]
        if support.names is not None:
            embeddings = head.with_names(embeddings, labels, support.names[self.classes])
        if head.takes_groups:
            embeddings = {**embeddings, "groups": torch.from_numpy(support.groups[some])}
        self.state = head.prepare(embeddings, labels)

    def measure(self, embeddings: Embedding) -> tuple[Tensor, Tensor]:
        """Return the logits ``(clip, class)``, and the cosines with the classes' means ``(clip, class, aspect)``."""
        count, step = count_clips(embeddings), 1 if self.head.transductive else QUERY_CHUNK
        logits = join(
            [self.head.score(take(embeddings, slice(at, at + step)), self.state) for at in range(0, count, step)]
        )
        with full_precision(logits):
            pairs = zip(aspects(self.head, embeddings), self.means, strict=True)
            return logits.float(), torch.stack([clips @ means.T for clips, means in pairs], -1)

    def __call__(self, embeddings: Embedding) -> tuple[Tensor, Tensor]:
        """Return the scores ``(clip, class)``, and the familiarity ``(clip,)``, which is 1 or more for a known clip."""
        logits, cosines = self.measure(embeddings)
        top = logits.amax(1)
        bars = zip(
            [top, *cosines.amax(1).unbind(1)], [self.settings.score_bar, *self.settings.likeness_bars], strict=False
        )
        levels = [(value - bar.nothing) / (bar.least - bar.nothing) for value, bar in bars if bar]
        if self.settings.score_bar and len(levels) > 1:
            levels.append((levels[0] + levels[1]) / (2 * BOTH_BARS))
        familiarity = torch.stack(levels).amin(0).clamp_min(0) if levels else torch.ones_like(top)
        if logits.shape[1] == 1:  # With no rival, the score says how familiar the clip is.
            return torch.sigmoid(4 * (familiarity[:, None] - 1)), familiarity
        scores, doubt = (self.settings.scale * logits).softmax(1), self.settings.doubt
        return self.unmerge((1 - doubt) * scores + doubt / logits.shape[1], embeddings), familiarity

    def nearest_merged(self, embeddings: Embedding) -> Tensor:
        """Return the merged class that each clip is most like."""
        with full_precision(self._merged_means):
            cosines = direction(embeddings) @ self._merged_means.T
        return torch.tensor(self.settings.merged, device=cosines.device)[cosines.argmax(1)]

    def unmerge(self, scores: Tensor, embeddings: Embedding) -> Tensor:
        """Give the whole score of the merged classes to the one that a clip is most like, and 0 to the others."""
        if not self.settings.merged:
            return scores
        nearest = self.nearest_merged(embeddings)
        columns = [scores[:, column] for column in self._columns.tolist()]
        for label in self.settings.merged:
            columns[label] = torch.where(nearest == label, columns[label], 0)
        return torch.stack(columns, 1)


def finite(values: Tensor) -> np.ndarray:
    """Bring scores to the CPU, unless the model has failed."""
    array = values.double().cpu().numpy()
    if not np.isfinite(array).all():
        raise UserError("The model's scores are not finite: its weights have diverged.")
    return array


def held_out(head: FewShotHead, support: Support, queries: Embedding = None) -> tuple[np.ndarray, np.ndarray]:
    """Measure each example with its group left out: its logits, and its cosines with the nearest class.

    A class with no clip left scores minus infinity, and the rows of an example that was not scored are NaN.

    Args:
        queries: Other embeddings of the same examples, to score in place of the support's.
    """
    labels = support.labels
    logits = np.full((len(labels), labels.max() + 1), np.nan)
    cosines = np.full((len(labels), len(_likenesses(head, support.embeddings))), np.nan)
    for query, others in calibration.folds(labels, support.groups.tolist()):
        part = Classifier(head, support, Settings(), others)
        scores, likeness = map(finite, part.measure(take(support.embeddings if queries is None else queries, query)))
        logits[query] = -np.inf
        logits[np.ix_(query, part.classes)] = scores
        cosines[query] = likeness.max(1)
    return logits, cosines


def _unchecked(classifier: Classifier, support: Support) -> Settings:
    """Make do where no example can be left out, as with one clip a class."""
    head, way = classifier.head, len(classifier.classes)
    logits, cosines = map(finite, classifier.measure(support.embeddings))
    settings = Settings()
    if head.usual_scale and way > 1:
        least = UNCHECKED_BAR * float(np.median(logits.max(1))) ** 2 + 1e-6
        settings = Settings(head.usual_scale, Bar(0.0, least), doubt=UNCHECKED_DOUBT)
    elif way > 1:  # An example itself then scores about 2/3.
        settings = Settings(calibration.fit_scale(logits, support.labels, 1 / 3))
    # Clips of one class are at least as alike as clips of different classes.
    others = cosines[support.labels[:, None] != np.arange(way)]
    for at, likeness in enumerate(_likenesses(head, support.embeddings)):
        guesses = []
        if likeness.usual is not None:
            guesses.append(1 - likeness.usual)
        if way > 1:
            guesses.append(float(np.median(others[:, at])))
        bar = calibration.likeness_bar(np.array([max(guesses)]), likeness.tolerated) if guesses else None
        settings.likeness_bars.append(bar)
    return settings


def fit(head: FewShotHead, support: Support, actions: Sequence[bool], one_scene: bool) -> tuple[Classifier, np.ndarray]:
    """Fit a classifier, and return it with the scores that the examples got when left out.

    Args:
        actions: Whether each class is an action. Only their examples set the bars.
        one_scene: Whether most examples were filmed in one place.
    """
    background = [label for label, is_action in enumerate(actions) if not is_action]
    merged = background if len(background) > 1 else []
    as_one, columns = support.merge(merged)
    logits, cosines = held_out(head, as_one)
    classifier = Classifier(head, support, Settings(merged=merged))
    scored = ~np.isnan(logits[:, 0])
    counted = scored & np.array(actions)[support.labels]
    settings = Settings() if counted.any() else _unchecked(classifier, as_one)
    if counted.any():
        tolerated = [each.tolerated for each in _likenesses(head, support.embeddings)]
        settings.likeness_bars = list(map(calibration.likeness_bar, cosines[counted].T, tolerated))
        if len(actions) > 1:
            # The doubt is Laplace's rule of succession.
            settings.scale = calibration.fit_scale(logits[scored], as_one.labels[scored], 1 / (scored.sum() + 2))
            settings.score_bar = calibration.score_bar(logits[counted], one_scene)
    classifier.settings = replace(settings, merged=merged)

    scores = calibration.softmax(settings.scale * logits)[:, columns]
    if merged:
        # As in a call, one background class has the score of all: the example's own, or else the nearest.
        nearest = classifier.nearest_merged(support.embeddings).cpu().numpy()
        owners = np.where(np.isin(support.labels, merged), support.labels, nearest)
        scores[:, merged] *= owners[:, None] == merged
    return classifier, scores


def stored_settings(description: dict[str, Any]) -> Settings:
    """Read ``Settings`` from a saved classifier. A file without bars was made to label every clip."""
    bars = [
        bar and Bar(*map(float, bar)) for bar in [description.get("score_bar"), *description.get("likeness_bars", [])]
    ]
    merged = [int(label) for label in description.get("merged", [])]
    return Settings(float(description["scale"]), bars[0], bars[1:], merged, float(description.get("doubt", 0)))
