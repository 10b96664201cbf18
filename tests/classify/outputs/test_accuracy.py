"""The figures of ``--truth``, against slow and plain ways to get them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.classify.outputs.accuracy import clip_figures, describe_figures, event_figures, match_events, wilson

RANGES = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 8), st.sampled_from("ab")), max_size=5)


def timeline(events, truth, end=24):
    events = [{"start": start, "end": stop, "pred_class": name} for start, stop, name in events]
    truth = [{"start": start, "end": stop, "label": name} for start, stop, name in truth]
    match_events(events, truth)
    return {"video": "v", "segments": [{"end": end}], "events": events, "truth": truth}


@given(total=st.integers(1, 500), data=st.data())
def test_the_interval_holds_the_shares_that_a_score_test_accepts(total, data):
    right, shares = data.draw(st.integers(0, total)), np.linspace(1e-9, 1 - 1e-9, 20_001)
    accepted = shares[np.abs(right / total - shares) <= 1.96 * np.sqrt(shares * (1 - shares) / total)]
    assert wilson(right, total) == pytest.approx(100 * accepted[[0, -1]], abs=0.01)


@given(labels=st.lists(st.sampled_from([None, "a", "b"]), min_size=24, max_size=24), ranges=RANGES)
def test_time_is_scored_second_by_second(labels, ranges):
    truth = [(start, start + length, name) for start, length, name in ranges]
    figures = event_figures([timeline([(at, at + 1, name) for at, name in enumerate(labels) if name], truth)], "ab")
    true = [{name for start, end, name in truth if start <= at < end} or {None} for at in range(24)]
    idle = [given is None for given, names in zip(labels, true, strict=True) if names == {None}]
    assert figures["time_right"] == pytest.approx(100 * np.mean([a in b for a, b in zip(labels, true, strict=True)]))
    assert figures["idle_kept"] == (pytest.approx(100 * np.mean(idle)) if idle else None)


def test_an_event_is_found_once_by_its_class_and_half_the_union():
    events = [(0, 2, "a"), (2, 4, "a"), (5, 7, "b"), (10, 11.9, "a"), (16, 18, "b")]
    figures = event_figures([timeline(events, [(0, 4, "a"), (5, 7, "a"), (10, 14, "a"), (17, 17, "b")])], "ab")
    assert (figures["precision"], figures["recall"], figures["f1"]) == pytest.approx((40, 50, 400 / 9))
    assert [each["kind"] for each in figures["mistakes"]] == ["missed"] * 2 + ["false"] * 3
    assert figures["per_class"]["b"]["recall"] == 100


def test_unknown_is_a_row_and_a_column_of_the_confusion_table():
    answers = [("a", "a"), ("a", None), (None, None), (None, "c")]
    predictions = [{"video": "v", "truth": truth, "pred_class": given, "pred_score": 1} for truth, given in answers]
    lines = describe_figures({**clip_figures(predictions, "abc"), "notes": []})
    assert [line.split() for line in lines[2:5]] == [[*"1a1.1"], [*"2c..."], ["3", "(unknown)", *".11"]]
    assert lines[0].startswith("Accuracy 50.0% of 4") and lines[5:] == [
        "v is a, not (unknown)",
        "v is (unknown), not c",
    ]
