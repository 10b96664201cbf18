"""The decoder, against trying every way to cut a recording."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.classify.events.decoder import EVENT_COST, Decoder, Timing


def decode(timing, probabilities, progress, lag=1000):
    """Return each event as (first step, stop, action), with the step at which it was told."""
    decoder, found = Decoder(timing, lag, np.zeros(probabilities.shape[1])), []
    for at, step in enumerate(zip(probabilities, progress, strict=True)):
        found += [(each, at + 1) for each in decoder.add(at, at + 1, *step)]
    found += [(each, len(probabilities)) for each in decoder.finish()]
    for each, _ in found:
        assert each.score == pytest.approx(probabilities[int(each.start) : each.stop, each.action].mean())
    return [(each.start, each.end, each.action) for each, _ in found], [told for _, told in found]


def random_task(seed, steps):
    rng = np.random.default_rng(seed)
    order = np.log(rng.dirichlet(np.ones(3), 3)).tolist()
    timing = Timing(rng.uniform(1.5, 4, 2).tolist(), [0.6, 0.7], [0.02, 0.2], order)
    return timing, rng.dirichlet(np.full(3, 0.2), steps)[:, :2], rng.normal(size=(steps, 2))


def every_cut(start, stop):
    if start == stop:
        yield []
        return
    yield from every_cut(start + 1, stop)
    for end in range(start + 1, stop + 1):
        for action in (0, 1):
            yield from ([(start, end, action), *rest] for rest in every_cut(end, stop))


def worth(cut, timing, probabilities, progress):
    (exactly, at_least), idle, total = timing.length_scores(), np.ones(len(probabilities), bool), 0.0
    last, stop = None, 0
    for start, end, action in cut:
        idle[start:end], length = False, end - start
        total += np.log(probabilities[start:end, action] + 1e-9).sum() - EVENT_COST
        early, late = (min(half, math.ceil(timing.usual[action])) for half in ((length + 1) // 2, length // 2))
        total += progress[start : start + early, action].sum() - progress[end - late : end, action].sum()
        whole, part = exactly[length - 1, action], at_least[length - 1, action] - math.log(timing.usual[action]) - 1
        total += max(whole, part) if start == 0 or end == len(idle) else whole
        if last is not None and start > stop:
            total += timing.order[last][2]
        if start:
            total += timing.order[last if last is not None and start == stop else 2][action]
        last, stop = action, end
    if last is not None and stop < len(idle):
        total += timing.order[last][2]
    return total + np.log(np.maximum(1 - probabilities[idle].sum(1), 1e-9)).sum()


@given(seed=st.integers(0, 1000), steps=st.integers(1, 6))
def test_the_cut_is_the_best_of_all(seed, steps):
    task = random_task(seed, steps)
    assert decode(*task)[0] == max(every_cut(0, steps), key=lambda cut: worth(cut, *task))


@given(seed=st.integers(0, 1000), lag=st.integers(2, 7))
def test_each_event_is_told_once_and_within_the_lag(seed, lag):
    found, told = decode(*random_task(seed, 60), lag)
    assert all(one[1] <= other[0] for one, other in pairwise(found))
    assert all(end <= time <= end + lag for (_, end, _), time in zip(found, told, strict=True))


@given(seed=st.integers(0, 1000))
def test_a_long_lag_changes_nothing(seed):
    task = random_task(seed, 150)
    assert decode(*task, lag=60)[0] == decode(*task)[0]


def test_lengths_have_a_distribution():
    exactly, at_least = map(np.exp, Timing([10.0], [0.4], [0.1], []).length_scores())
    assert at_least[0, 0] == pytest.approx(1, abs=0.01)
    assert -np.diff(at_least[:, 0]) == pytest.approx(exactly[:-1, 0], abs=0.002)


@pytest.mark.parametrize("lag", [5, 120])
def test_an_action_goes_on_unless_its_steps_show_it_starting_again(lag):
    timing, sure = Timing([8.0], [0.3], [0.02], np.log([[0.3, 0.7], [1, 1]]).tolist()), np.full((400, 1), 0.95)
    assert decode(timing, sure, 0 * sure, lag)[0] == [(0, 400, 0)]
    rounds = np.tile(np.cos(np.pi * (np.arange(8) + 0.5) / 8), 50)[:, None]
    assert decode(timing, sure, 2 * rounds, lag)[0] == [(at, at + 8, 0) for at in range(0, 400, 8)]


@pytest.mark.parametrize("calls", range(20, 60, 3))
def test_an_interruption_loses_and_repeats_no_final_event(calls, monkeypatch):
    timing, probabilities = Timing([4.0], [0.3], [0.02], np.zeros((2, 2)).tolist()), np.tile([0.99] * 4 + [0.01] * 4, 9)
    decoder, found, left = Decoder(timing, 8, np.zeros(1)), [], iter(range(calls))

    def advance(*step, whole=decoder._advance):
        if next(left, None) is None:
            raise KeyboardInterrupt
        whole(*step)

    monkeypatch.setattr(decoder, "_advance", advance)
    with pytest.raises(KeyboardInterrupt):
        for at, probability in enumerate(probabilities):
            found += decoder.add(at, at + 1, probability[None], np.zeros(1))
    starts = [each.start for each in found + decoder.finish()]
    assert starts == list(range(0, 8 * len(starts), 8)) and starts[-1] >= at - 16
