"""The step model's arithmetic, against plain ways to do it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.classify.events import ridge
from sact_mm.classify.events.context import SPANS, in_context
from sact_mm.classify.events.features import StepReader, StepSettings, step_type
from sact_mm.classify.events.marked import PIECE, Mark, keep_steps
from sact_mm.classify.events.step_model import kernel
from sact_mm.video import iter_frames
from tests.recordings import FPS, record


@given(count=st.integers(1, 150), cuts=st.lists(st.integers(1, 149), max_size=6))
def test_context_is_the_mean_over_each_span_however_the_steps_come(count, cuts):
    steps = np.zeros(count, step_type(3))
    steps["start"], steps["whole"] = np.arange(count), np.random.default_rng(count).normal(size=(count, 3))
    given_back, cues = zip(*in_context(np.split(steps, sorted({at for at in cuts if at < count}))), strict=True)
    expected = [
        [np.mean([steps["whole"][min(max(at + by, 0), count - 1)] for by in range(*span)], 0, float) for span in SPANS]
        for at in range(count)
    ]
    assert np.concatenate(given_back)["start"].tolist() == list(range(count))
    np.testing.assert_allclose(np.concatenate([each["whole"] for each in cues]), expected, atol=1e-5)


def test_the_mirror_blind_cues_of_a_mirrored_video_are_alike_and_its_flow_is_not():
    def cues(frames):
        steps = StepReader(StepSettings(0.25), None).compute(iter_frames(frames, FPS))
        return {name: cue[2:5, 3].ravel() for name, cue in next(in_context([np.concatenate(list(steps))]))[1].items()}

    frames = record([("reach", 4)])[0]
    plain, mirrored = cues(frames), cues(frames[:, :, ::-1])
    alike = {name: np.corrcoef(plain[name], mirrored[name])[0, 1] for name in plain}
    assert min(alike["either_way"], alike["outline"]) > 0.97 and alike["flow"] < 0.3


def problem(seed):
    rng = np.random.default_rng(seed)
    parts = rng.normal(size=(3, 20, 4)) / 2
    return (
        parts @ parts.swapaxes(1, 2),
        np.eye(3)[rng.integers(3, size=20)],
        rng.uniform(0.5, 2, 20),
        rng.integers(4, size=20),
    )


@given(seed=st.integers(0, 1000))
def test_leaving_a_group_out_equals_fitting_without_it(seed):
    products, targets, weights, groups = problem(seed)
    likeness, rows = kernel(products.mean(0)), np.arange(0, 20, 2)
    inverse = ridge.regularised_inverse(likeness[np.ix_(rows, rows)], weights[rows], 0.3)
    found = ridge.left_out(likeness[:, rows], inverse, targets[rows], groups, rows)
    for step, group in enumerate(groups):
        others = rows[groups[rows] != group]
        duals = np.linalg.solve(likeness[np.ix_(others, others)] + np.diag(0.3 / weights[others]), targets[others])
        assert found[step] == pytest.approx(likeness[step, others] @ duals, abs=1e-5)


@given(seed=st.integers(0, 1000))
def test_the_slope_of_the_loss_is_its_finite_difference(seed):
    def loss(at):
        return ridge.left_out_loss(at[:3], np.exp(at[3]), *problem(seed))

    at = np.array([0.2, 0.5, 0.3, -1])
    differences = [(loss(at + move)[0] - loss(at - move)[0]) / 2e-6 for move in 1e-6 * np.eye(4)]
    assert np.append(*loss(at)[1:]) == pytest.approx(differences, rel=1e-3, abs=1e-3)


def test_the_cue_that_tells_the_classes_apart_gets_the_weight():
    rng, classes = np.random.default_rng(0), np.arange(90) % 3
    inputs = rng.normal(size=(90, 3, 5, 3)) / 2
    inputs[:, 1, 3] = np.eye(3)[classes] + inputs[:, 1, 3] / 3
    shares, _ = ridge.weigh_cues(inputs, np.ones((3, 5)), np.eye(3)[classes], np.ones(90), np.arange(90) // 18, 15)
    assert shares[1, 3] > 0.7 and shares.sum() == pytest.approx(1)


def test_of_a_long_recording_the_marks_and_an_even_sample_are_kept():
    steps = np.zeros(6000, step_type(0))
    steps["start"], steps["end"] = np.arange(6000), np.arange(1, 6001)
    kept, end = keep_steps(np.array_split(steps, 70), [Mark(1000, 1100, "a"), Mark(3001, 3004, None)], 20)
    assert end == 6000 and {*range(995, 1105), *range(2995, 3010)} <= set(kept["start"].tolist())
    assert len(kept) <= 30 * PIECE and np.diff(kept["start"]).max() < 600 and (np.diff(kept["start"]) > 0).all()
