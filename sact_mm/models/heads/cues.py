"""Cue ridge, the head of ``classify``: what a clip shows, how it moves and what its class is called."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from pydantic import PositiveFloat
from torch import Tensor

from sact_mm.models.backbones.xclip import embed_texts
from sact_mm.models.features import Features
from sact_mm.models.heads.base import FewShotHead, Likeness
from sact_mm.models.heads.ops import at_least_float32, class_means, full_precision, membership
from sact_mm.models.heads.ridge import class_targets, regularised, trend
from sact_mm.models.names import as_words

# Each cue's weight before the examples have had their say. Appearance and flow get about half each, since some
# actions differ in only one of them. Stored classifiers depend on these numbers and on their order.
PRIOR = {
    "look": 2,
    "video": 1.5,
    "subject": 1,
    "trend": 0.4,
    "flow": 2.5,
    "outline": 1.4,
    "course": 0.3,
    "side": 0.05,  # Nearly nothing, so that a mirrored clip matches unless the examples show that direction matters.
    "spread": 1.2,
    "arc": 0.6,  # Both arcs are small, because they mislead where an action repeats and a clip starts anywhere in it.
    "subject_arc": 0.4,
}
# One more mix gives these weights, four fifths of all, to how a clip changes, which its scene hardly enters.
CHANGE_MIX = {"arc": 18, "subject_arc": 5, "spread": 4, "course": 2}
# Examples of one class often share a place, which flatters the other cues. So that mix starts with these odds against
# all others together. Clear evidence still overrules it, as on actions that repeat or that only appearance tells apart.
CHANGE_ODDS = 10
# A few examples could never overrule such odds, so the odds grow with the examples, up to this many.
FULL_ODDS_FROM = 30
# The random mixes that are tried, and how far their weights stray from the prior, as a deviation of the logarithm:
# by a factor of about three. Each costs one matrix inverse.
MIXES, STRAY = 48, 1.2
# Mixes are compared on at most this many examples, since the cost grows with the cube of their number.
MOST_COMPARED = 300
# How much of the direction, left or right, stays in the flow cue: enough to decide where nothing else does.
HANDED = 0.15
PHRASES = ("{}", "a video of a person {}", "a person doing {}")
# Names get this share of the weight that fits the examples best, less where that rests on faint cosines.
NAME_TRUST, NAME_PENALTY = 0.6, 0.005


@cache
def _mixes(cues: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixes ``(mix, cue)``, and the logarithm of each one's odds before the examples are seen.

    They are the prior, each cue in the lead, random mixes in opposed pairs, and ``CHANGE_MIX`` if its cues are there.
    """
    # A stream that NumPy never changes.
    draws = STRAY * np.random.RandomState(0).standard_normal((MIXES // 2, len(cues)))
    prior = np.array([PRIOR[cue] for cue in cues])
    mixes = np.vstack([prior, prior + np.eye(len(cues)) * prior.sum(), prior * np.exp(draws), prior * np.exp(-draws)])
    odds = np.ones(len(mixes))
    if "arc" in cues:
        mixes = np.vstack([mixes, [CHANGE_MIX.get(cue, PRIOR[cue]) for cue in cues]])
        odds = np.append(odds, CHANGE_ODDS * odds.sum())
    return mixes / mixes.sum(1, keepdims=True), np.log(odds)


def _arc(frames: Tensor) -> Tensor:
    """Return the first two cosine coefficients over time of ``(clip, time, dim)``, side by side.

    The first says how the start differs from the end, and the second how the middle differs from both.
    """
    count = frames.shape[1]
    phases = (torch.arange(count, device=frames.device) + 0.5).to(frames.dtype) * torch.pi / count
    changes = frames - frames.mean(1, keepdim=True)
    return torch.cat([(changes * torch.cos(order * phases)[:, None]).sum(1) for order in (1, 2)], -1)


def _spread(frames: Tensor) -> Tensor:
    """Return each channel's deviation over time. The floor keeps the gradient of a still clip finite."""
    return (frames - frames.mean(1, keepdim=True)).square().mean(1).clamp_min(1e-24).sqrt()


def _sample(labels: Tensor) -> Tensor:
    """Choose up to ``MOST_COMPARED`` clips, with several of each class that is chosen."""
    way = int(labels.max()) + 1
    shots = max(6, MOST_COMPARED // way)
    classes = torch.linspace(0, way - 1, min(way, MOST_COMPARED // shots)).round()
    own = [(labels == label).nonzero()[:, 0] for label in classes]
    return torch.cat([each[:: -(-len(each) // shots)] for each in own])


@MODELS.register_module()
class CueRidgeHead(FewShotHead):
    """Ridge regression on a mix of cues, which the examples weigh. It has no parameters.

    It uses the cues that it is given: the backbone's, the flow of ``ReadAction``, and X-CLIP's video embedding.

    Args:
        ridge: The regulariser.
        text_encoder: The X-CLIP weights that embed class names, or None to use no names.
        over_time: Describe how a clip changes by ``spread``, ``arc`` and ``subject_arc``, in place of ``trend``.
            That tells apart actions that share a scene, such as the strokes of a sport.
    """

    takes_groups = True
    # With one example a class, the best factor was 14 to 29 on three sets of real clips, and 5 on tennis strokes.
    usual_scale = 14.0
    likenesses = (
        # Another place or light moves the look of a clip far, so much is tolerated. The usual distance is that of
        # clips from different films, as in JHMDB.
        Likeness(("look", "video"), tolerated=0.4, usual=0.47),
        # Two people who do the same before one wall are about 0.02 apart, and twice that is tolerated. In varied
        # footage a class spreads to about 0.1, and twice that counts as usual.
        Likeness(("flow", "outline"), tolerated=0.04, usual=0.2),
    )
    free_settings = ("text_encoder",)

    def __init__(
        self,
        in_channels: int,
        num_frames: int,
        *,
        ridge: PositiveFloat = 0.1,
        text_encoder: str | None = None,
        over_time: bool = False,
    ) -> None:
        super().__init__(in_channels, num_frames)
        self.ridge, self.text_encoder, self.over_time = ridge, text_encoder, over_time

    @property
    def uses_names(self) -> bool:
        return self.text_encoder is not None

    def embed_names(self, names: Sequence[str]) -> Tensor:
        texts = [phrase.format(as_words(name)) for name in names for phrase in PHRASES]
        rows = F.normalize(embed_texts(str(self.text_encoder), texts), dim=-1)
        return F.normalize(rows.unflatten(0, (len(names), -1)).mean(1), dim=-1)

    def embed(self, features: Features) -> dict[str, Tensor]:
        """Return each cue at unit length, ``(clip, dim)``."""
        tokens, frames = at_least_float32(features.tokens).flatten(2, 3), at_least_float32(features.pooled)
        # The subject is in the patches that differ most from their mean over time.
        unusual = (tokens - tokens.mean(1, keepdim=True)).square().mean(-1, keepdim=True).square() + 1e-12
        subject = (tokens * unusual / unusual.sum(2, keepdim=True)).sum(2)
        cues = {"look": frames.mean(1), "subject": subject.mean(1)}
        if self.over_time:
            cues.update(spread=_spread(frames), arc=_arc(frames), subject_arc=_arc(subject))
        else:
            cues["trend"] = trend(frames)
        extras = {name: value.to(frames.dtype) for name, value in features.extras.items()}
        if "video" in extras:
            cues["video"] = extras["video"]
        if "flow" in extras:
            for name in ("flow", "outline", "course"):
                clip, mirror = extras[name].unbind(1)
                cues[name] = torch.cat([clip + mirror, (clip - mirror).abs()], -1)
            cues["side"] = extras["flow"][:, 0] - extras["flow"][:, 1]
            # Where classes differ in nothing else, this is what centring leaves of the cue.
            cues["flow"] = torch.cat([cues["flow"], HANDED * cues["side"]], -1)
        return {name: F.normalize(cue, dim=-1, eps=1e-4) for name, cue in cues.items()}

    def weigh(self, cues: dict[str, Tensor], labels: Tensor, groups: Tensor | None) -> Tensor:
        """Average mixes of centred cues, each by how well it predicts examples whose group is left out."""
        like = cues["look"]
        mixes, log_odds = (
            torch.from_numpy(each).to(like.dtype).to(like.device, non_blocking=True) for each in _mixes(tuple(cues))
        )
        groups = torch.arange(len(labels)) if groups is None else groups.cpu()
        if len(labels) > MOST_COMPARED:
            chosen = _sample(labels)
            cues, groups = {name: cue[chosen] for name, cue in cues.items()}, groups[chosen]
            labels = labels[chosen].unique(return_inverse=True)[1]
        together = groups[:, None] == groups
        # Only a clip whose class has another group can be predicted.
        checked = ((labels[:, None] == labels) & ~together).any(1)
        count = int(checked.sum())
        if not count:
            return mixes[0]
        grams = torch.stack([cue @ cue.T for cue in cues.values()])
        inverse = torch.linalg.inv_ex(regularised(torch.tensordot(mixes, grams, 1), self.ridge)).inverse
        duals = inverse @ class_targets(labels, like)
        if int(together.sum()) == len(labels):
            misses = duals / inverse.diagonal(dim1=1, dim2=2)[..., None]
        else:
            misses = torch.linalg.solve_ex(inverse * together.to(like.device), duals).result
        errors = (misses.square().sum(2) * checked.to(like.device, non_blocking=True)).sum(1)
        log_odds = log_odds * min(1, count / FULL_ODDS_FROM)
        return (log_odds - count / 2 * errors.clamp_min(1e-30).log()).softmax(0) @ mixes

    def prepare(self, support: dict[str, Tensor], support_labels: Tensor) -> dict[str, Tensor]:
        """Fit one linear map on the centred cues, whose size does not depend on the support's."""
        labels = support_labels.cpu()
        state = {f"centre.{name}": support[name].mean(0) for name in PRIOR if name in support}
        cues = self._centred(support, state)
        with full_precision(cues["look"]):
            roots = self.weigh(cues, labels, support.get("groups")).sqrt()
            scales = torch.cat([root.expand(cue.shape[1]) for root, cue in zip(roots, cues.values(), strict=True)])
            inputs, targets = torch.cat(list(cues.values()), -1) * scales, class_targets(labels, scales)
            factor = torch.linalg.cholesky_ex(regularised(inputs @ inputs.T, self.ridge)).L
            duals = torch.cholesky_solve(targets, factor)
            if "names" in support and "video" in cues:
                # The names give a first guess, as far as that explains the labels, and the ridge fits what is left.
                readers = _name_readers(class_means(support["names"], labels))
                guesses = cues["video"] @ readers
                explained = torch.cholesky_solve(guesses, factor)
                fit = (guesses * explained).sum() + NAME_PENALTY * (membership(labels).shape[1] - 1)
                trust = NAME_TRUST * ((guesses * duals).sum() / fit.clamp_min(1e-9)).clamp_min(0)
                duals, state["names"] = duals - trust * explained, trust * readers
            return {**state, "weights": scales[:, None] * (inputs.T @ duals), "bias": duals.sum(0)}

    def score(self, query: dict[str, Tensor], state: dict[str, Tensor]) -> Tensor:
        cues = self._centred(query, state)
        with full_precision(state["bias"]):
            scores = torch.cat(list(cues.values()), -1) @ state["weights"] + state["bias"]
            return scores + cues["video"] @ state["names"] if "names" in state else scores

    @staticmethod
    def _centred(clips: dict[str, Tensor], state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: F.normalize(clips[name] - state[f"centre.{name}"], dim=-1, eps=1e-4)
            for name in PRIOR
            if name in clips
        }


def _name_readers(names: Tensor) -> Tensor:
    """Return ``(dim, way)``: the directions that tell each name from the others. A row of zeros is no name."""
    named = (names.norm(dim=-1, keepdim=True) > 0).to(names.dtype)

    def centred(rows: Tensor) -> Tensor:
        return named * (rows - rows.sum(0) / named.sum().clamp_min(1))

    rows = F.normalize(centred(names), dim=-1, eps=1e-4)
    overlaps = rows @ rows.T + torch.eye(len(rows), dtype=rows.dtype, device=rows.device)
    return centred(torch.linalg.solve_ex(overlaps, rows).result).T
