"""Cue ridge and calibration, on numbers."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from mmaction.registry import MODELS
from scipy.fft import dct

from sact_mm.classify.clips import calibration, fitting
from sact_mm.engine import load_config
from sact_mm.models import CueRidgeHead, Features
from sact_mm.models.features import take, tensors_of
from sact_mm.models.heads import cues

HEAD = CueRidgeHead(32, 8)


def embeddings(noise=0.7, **causes):
    """Make cues that each show one cause, which is a number for each clip."""
    generator = torch.Generator().manual_seed(0)

    def cue(cause):
        centres, cause = torch.randn(100, 64, generator=generator, dtype=torch.float64), torch.as_tensor(cause)
        return F.normalize(centres[cause] + noise * torch.randn(len(cause), 64, generator=generator), dim=1)

    return {name: cue(cause) for name, cause in causes.items()}


@pytest.mark.parametrize("second", ["flow", "arc"])
@pytest.mark.parametrize("groups", [range(9), [0, 0, 1, 1, 2, 2, 3, 4, 4]])
def test_cue_ridge_equals_refitting_without_each_group(groups, second):
    labels, groups = torch.tensor([0, 1, 0, 1, 0, 1, 1, 2, 2]), torch.tensor(list(groups))
    clips = embeddings(look=torch.arange(12) % 3, **{second: [*labels, 0, 1, 2]})
    support, query = take(clips, slice(9)), take(clips, slice(9, None))
    targets = F.one_hot(labels).double() - F.one_hot(labels).double().mean(0)

    def regress(mix, train, clips):
        def inputs(some):
            parts = [
                F.normalize(some[name] - support[name].mean(0), dim=1) * w**0.5
                for name, w in zip(some, mix, strict=True)
            ]
            return F.pad(torch.cat(parts, 1), (0, 1), value=1)

        x = inputs(support)[train]
        return inputs(clips) @ torch.linalg.solve(x.T @ x + 0.1 * torch.eye(129, dtype=x.dtype), x.T @ targets[train])

    mixes, log_odds = map(torch.from_numpy, cues._mixes(("look", second)))
    checked = [at for at in range(9) if (labels[groups != groups[at]] == labels[at]).any()]
    errors = [
        sum((regress(mix, groups != groups[at], support)[at] - targets[at]).square().sum() for at in checked)
        for mix in mixes
    ]
    shares = log_odds.exp() ** (len(checked) / cues.FULL_ODDS_FROM) * torch.stack(errors) ** (-len(checked) / 2)
    mix = shares @ mixes / shares.sum()
    torch.testing.assert_close(
        HEAD.match(query, {**support, "groups": groups}, labels), regress(mix, slice(None), query)
    )


def test_a_scene_that_only_its_own_recording_shares_gets_little_weight():
    labels, recordings = torch.arange(24) // 12, torch.arange(24) // 4
    clips = {**embeddings(0.2, look=recordings), **embeddings(1.5, flow=50 + labels)}
    centred = {name: F.normalize(cue - cue.mean(0), dim=1) for name, cue in clips.items()}
    assert HEAD.weigh(centred, labels, recordings)[0] < 0.35 < 0.65 < HEAD.weigh(centred, labels, None)[0]


@pytest.mark.parametrize("frames", [1, 2, 5, 8])
def test_the_cues_of_change_equal_scipys_cosine_transform_and_deviation(frames):
    pooled = torch.randn(3, frames, 32, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    # With one patch in a frame, that patch is the subject.
    found = CueRidgeHead(32, frames, over_time=True).embed(Features(pooled[:, :, None, None], pooled))
    coefficients = np.pad(dct(pooled.numpy(), axis=1), [(0, 0), (0, 2), (0, 0)])[:, 1:3]
    arc = F.normalize(torch.from_numpy(coefficients).flatten(1), dim=1)
    assert set(found) == {"look", "subject", "spread", "arc", "subject_arc"}
    torch.testing.assert_close(found["arc"], arc)
    torch.testing.assert_close(found["subject_arc"], arc)
    torch.testing.assert_close(found["spread"], F.normalize(pooled.std(1, correction=0), dim=1))


def test_the_shipped_head_tells_apart_actions_that_end_as_they_start_in_scenes_that_say_nothing():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(140) % 4
    poses, scenes = torch.randn(4, 1, 32, generator=generator), 3 * torch.randn(140, 1, 32, generator=generator)
    there_and_back = torch.tensor([0, 0.3, 0.7, 1, 1, 0.7, 0.3, 0])[:, None]
    pooled = scenes + there_and_back * poses[labels] + 0.3 * torch.randn(140, 8, 32, generator=generator)

    def accuracy(head):
        clips = head.embed(Features(pooled[:, :, None, None], pooled))
        logits = head.match(take(clips, slice(20, None)), take(clips, slice(20)), labels[:20])
        return (logits.argmax(1) == labels[20:]).double().mean()

    shipped = load_config("cues_dinov2s_custom_5w5s").model.head
    assert accuracy(HEAD) < 0.5 and accuracy(MODELS.build({**shipped, "in_channels": 32, "num_frames": 8})) > 0.95


def test_clear_evidence_overrules_the_odds_of_the_cues_of_change():
    labels = torch.arange(24) % 4
    clips = embeddings(flow=labels, look=50 + torch.arange(24), arc=75 + torch.arange(24))
    centred = {name: F.normalize(cue - cue.mean(0), dim=1) for name, cue in clips.items()}
    flow, _, arc = HEAD.weigh(centred, labels, None)
    assert flow > 0.8 and arc < 0.1


def test_names_help_if_they_mean_something_and_else_do_no_harm():
    labels = torch.arange(420) % 20
    clips = embeddings(2, look=labels, video=labels)
    meanings = F.normalize(torch.stack([clips["video"][labels == label].mean(0) for label in range(20)]), dim=1)

    def accuracy(**names):
        logits = HEAD.match(take(clips, slice(20, None)), {**take(clips, slice(20)), **names}, labels[:20])
        return (logits.argmax(1) == labels[20:]).double().mean().item()

    assert accuracy(names=meanings) > accuracy() + 0.1
    for useless in (meanings.roll(1, 0), meanings[[0] * 20], 0 * meanings):
        assert accuracy(names=useless) == pytest.approx(accuracy(), abs=0.015)


def fitted(shot, way=6, noise=0.7):
    """Fit on ``way`` of 9 classes, and return the classifier, and 30 new clips of each of the 9 with their labels."""
    labels = np.arange(9 * (shot + 30)) % 9
    clips = {name: cue.float() for name, cue in embeddings(noise, look=labels, flow=labels).items()}
    chosen = np.flatnonzero(labels[: 9 * shot] < way)
    support = fitting.Support(take(clips, chosen), labels[chosen], np.arange(len(chosen)), None)
    return fitting.fit(HEAD, support, [True] * way, False)[0], take(clips, slice(9 * shot, None)), labels[9 * shot :]


@pytest.mark.parametrize("way", [1, 2, 6])
def test_absent_classes_are_unknown_and_known_ones_are_kept(way):
    classifier, clips, labels = fitted(8, way)
    known = classifier(clips)[1].numpy() >= 1
    assert known[labels < way].mean() >= 0.9 and known[labels >= way].mean() <= 0.05


@pytest.mark.parametrize(
    ("logit", "look", "known"), [(0.21, 0.41, False), (0.21, 0.6, True), (0.4, 0.41, True), (0.19, 0.9, False)]
)
def test_a_clip_that_only_just_passes_on_both_score_and_look_is_unknown(logit, look, known):
    classifier = object.__new__(fitting.Classifier)
    classifier.settings = fitting.Settings(1.0, calibration.Bar(0, 0.2), [calibration.Bar(0.2, 0.4)])
    classifier.measure = lambda _: (torch.tensor([[logit, 0]]), torch.tensor([[[look], [0]]]))
    assert bool(classifier(None)[1] >= 1) == known


@pytest.mark.parametrize("way", [2, 6])
def test_with_one_example_a_class_no_score_is_certain_and_the_order_of_classes_stays(way):
    classifier, clips, labels = fitted(1, way)
    scores = classifier(clips)[0]
    assert 0.85 < scores.max() <= 0.95 and (scores.argmax(1).numpy() == labels)[labels < way].all()
    torch.testing.assert_close(scores.sum(1), torch.ones(len(labels)))
    assert fitting.stored_settings(asdict(classifier.settings)) == classifier.settings


def test_scores_are_as_high_as_the_accuracy_and_the_state_does_not_grow():
    (few, _, _), (classifier, clips, labels) = fitted(2), fitted(60, noise=6)
    scores = classifier(take(clips, labels < 6))[0].numpy()
    accuracy = (scores.argmax(1) == labels[labels < 6]).mean()
    assert 0.4 < accuracy < 0.9 and scores.max(1).mean() == pytest.approx(accuracy, abs=0.08)
    assert [each.shape for each in tensors_of(few.state)] == [each.shape for each in tensors_of(classifier.state)]


@given(scale=st.floats(0.01, 100))
def test_calibration_finds_the_true_temperature(scale):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(3000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert calibration.fit_scale(logits / scale, labels, 0) == pytest.approx(scale, rel=0.1)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 14)), min_size=1, max_size=40))
def test_a_group_is_never_on_both_sides_and_no_example_is_scored_twice(pairs):
    labels, groups = (np.unique(each, return_inverse=True)[1] for each in zip(*pairs, strict=True))
    scored = []
    for query, support in calibration.folds(labels, groups):
        assert not set(groups[query]) & set(groups[support]) and set(labels[query]) <= set(labels[support])
        scored += query.tolist()
    assert len(scored) == len(set(scored))
    if len(set(groups)) == len(groups) and np.bincount(labels).min() > 1:
        assert len(scored) == len(labels)


def with_backgrounds(labels, actions):
    """Fit on three causes, of which the last is background. Return that, the left-out scores, and the support."""
    causes = np.arange(len(labels)) % 3
    clips = {name: cue.float() for name, cue in embeddings(2.5, look=causes, flow=causes).items()}
    support = fitting.Support(clips, labels, np.arange(len(labels)), None)
    return *fitting.fit(HEAD, support, actions, False), support


ONE_BACKGROUND = np.array([0, 1, 2] * 8)
TWO_BACKGROUNDS = np.array([1, 2, 0, 1, 2, 3] * 4)


def test_dividing_the_background_into_two_classes_changes_no_score_of_an_action():
    one, one_left_out, _ = with_backgrounds(ONE_BACKGROUND, [True, True, False])
    two, two_left_out, _ = with_backgrounds(TWO_BACKGROUNDS, [False, True, True, False])
    clips = {name: cue.float() for name, cue in embeddings(3, look=np.arange(60) % 4, flow=np.arange(60) % 4).items()}
    (expected, expected_familiarity), (scores, familiarity) = one(clips), two(clips)
    torch.testing.assert_close(scores[:, 1:3], expected[:, :2])
    torch.testing.assert_close(familiarity, expected_familiarity)
    # One background class has all of their score, so that an action cannot win by its being divided.
    torch.testing.assert_close(scores[:, [0, 3]].amax(1), expected[:, 2])
    torch.testing.assert_close(scores.sum(1), torch.ones(60))
    own = np.arange(24)
    assert two_left_out[own, TWO_BACKGROUNDS] == pytest.approx(one_left_out[own, ONE_BACKGROUND], abs=1e-5)


def test_the_background_score_goes_to_the_background_class_that_a_clip_is_most_like():
    labels = np.arange(24) % 3
    classifier, _, support = with_backgrounds(labels, [False, True, False])
    assert classifier(support.embeddings)[0].argmax(1).tolist() == labels.tolist()


def test_stored_settings_say_whether_background_classes_were_fitted_as_one():
    classifier, _, support = with_backgrounds(TWO_BACKGROUNDS, [False, True, True, False])
    stored = json.loads(json.dumps(asdict(classifier.settings)))
    reopened = fitting.Classifier(HEAD, support, fitting.stored_settings(stored))
    torch.testing.assert_close(reopened(support.embeddings), classifier(support.embeddings))
    apart = fitting.Classifier(HEAD, support, fitting.stored_settings({"scale": 3.0}))
    logits = HEAD.match(support.embeddings, support.embeddings, torch.from_numpy(TWO_BACKGROUNDS))
    torch.testing.assert_close(apart(support.embeddings)[0], (3 * logits).softmax(1))
