"""Finding events in drawn recordings, through the documented interface."""

import json
import tracemalloc
from itertools import chain, pairwise, repeat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.events import write_marks
from sact_mm.apis import FewShotInferencer
from sact_mm.apis.outputs.truth import Truth
from sact_mm.classify import event_learner
from sact_mm.classify.events import features
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.engine import load_config
from sact_mm.errors import UserError
from sact_mm.video import VideoError
from tests.helpers import tool
from tests.recordings import BUSY, FPS, TAUGHT, events, near, ranges, record, write_task

DAY, MARKS = record([(None, 3), ("dip", 2), ("dip", 2.3), ("dip", 1.8), (None, 3), ("wave", 12), (None, 3)], 7)


@pytest.fixture(scope="module", params=["steps", "window"])
def options(request):
    """Each of the two scorers."""
    return {"window": 2} if request.param == "window" else {}


def test_actions_that_run_into_each_other_and_vary_in_length_are_found(steps_config, tmp_path):
    """Sliding windows with rules for joining them reached 86 here."""
    write_task(tmp_path, BUSY)
    classifier, truth = FewShotInferencer(steps_config).fit("marks.csv"), Truth("truth.csv")
    figures = truth.score(classifier.timeline(truth.videos)["predictions"], classifier)
    assert figures["f1"] >= 95 and classifier.check()["events"]["f1"] == pytest.approx(figures["f1"], abs=10)


def test_repeats_are_counted_and_a_long_action_is_one(fitted, options):
    (found,) = fitted.timeline(DAY, fps=FPS, **options)["predictions"]
    assert events(fitted, DAY, **options) == near(MARKS) and "note" not in found
    assert found["counts"] == {"wave": 1, "dip": 3} and found["seconds"] == pytest.approx(
        {"wave": 12, "dip": 6.1}, abs=0.6
    )


@settings(max_examples=8)
@given(
    parts=st.lists(st.tuples(st.sampled_from([None, *BUSY]), st.floats(0.08, 3)), min_size=1, max_size=3),
    window=st.sampled_from([None, None, 0.01, 50]),
    min_score=st.sampled_from([None, 0]),
)
def test_segments_cover_any_video_once(fitted, parts, window, min_score):
    video = record(parts)[0]
    segments = fitted.timeline(video, fps=FPS, window=window, min_score=min_score)["predictions"][0]["segments"]
    assert (segments[0]["start"], segments[-1]["end"]) == (0, round(len(video) / FPS, 3))
    assert all(one["start"] < one["end"] == other["start"] for one, other in pairwise(segments))
    assert min_score is None or all(each["pred_class"] for each in segments)


def test_thresholds_are_set_for_all_actions_or_for_each(fitted):
    assert events(fitted, DAY, min_score=1) == [] and events(fitted, DAY, min_score={"dip": 1}) == near(MARKS[3:])
    with pytest.raises(UserError, match="no class 'dap'"):
        events(fitted, DAY, min_score={"dap": 0.5})


def test_five_marks_of_twenty_repeats_count_twenty(steps_config):
    frames, marks = record([(None, 2), *[("dip", 1.5 + at % 3 / 4) for at in range(20)], (None, 2)])
    classifier = FewShotInferencer(steps_config).fit(ranges((frames, marks[:5])), fps=FPS)
    assert events(classifier, frames) == near(marks) and classifier.check()["doubted_seconds"] > 15


def test_an_action_that_is_marked_in_one_recording_of_four_is_found(steps_config):
    recordings = [record([(None, 2), ("wave", 3), (None, 2), ("dip", 2), (None, 2)], seed) for seed in range(5)]
    partial = [recordings[0], *((frames, marks[:1]) for frames, marks in recordings[1:4])]
    classifier, (frames, marks) = FewShotInferencer(steps_config), recordings[4]
    assert events(classifier.fit(ranges(*partial), fps=FPS), frames) == near(marks)
    assert events(classifier.fit(ranges(*partial), fps=FPS, complete=True), frames) == near(marks[:1])


@pytest.mark.parametrize("name", ["(background)", "other"])
def test_a_long_false_event_that_is_marked_as_background_is_taught(steps_config, name):
    classifier = FewShotInferencer(steps_config).fit(ranges(*(record(TAUGHT, seed) for seed in range(2))), fps=FPS)
    false, again = (record([(None, 2), ("slant", 20), (None, 2), ("wave", 3), (None, 2)], seed) for seed in (5, 6))
    assert len(events(classifier, again[0])) > 1
    classifier.add({name: (false[0], 2, 22)}, fps=FPS, background=[name] if name == "other" else [])
    assert events(classifier, again[0]) == near(again[1][1:])


def test_trimmed_clips_alone_find_events(steps_config):
    clips = {name: [record([(name, 2 + seed / 4)], seed)[0] for seed in range(3)] for name in ("wave", "dip")}
    assert events(FewShotInferencer(steps_config).fit(clips, fps=FPS), DAY) == near(MARKS)


def test_a_sliding_window_searches_if_the_clips_have_gone(steps_config):
    for name, seed in [(name, seed) for name in ("wave", "dip") for seed in range(2)]:
        write_video(Path(f"clips/{name}/{seed}.mp4"), record([(name, 2)], seed)[0], rate=FPS)
    classifier = FewShotInferencer(steps_config).fit("clips")
    Path("clips").rename("elsewhere")
    assert events(classifier, DAY)[-1:] == near(MARKS[-1:]) and classifier.step_scorer() is None


def test_clips_that_changed_after_fit_are_not_learnt_from(steps_config):
    clips = {name: [record([(name, 2)], seed)[0] for seed in range(2)] for name in ("wave", "dip")}
    classifier = FewShotInferencer(steps_config).fit(clips, fps=FPS)
    clips["wave"][0][:] = clips["dip"][0]
    assert classifier.step_scorer() is None


def test_an_action_that_is_marked_again_counts_once(steps_config):
    frames, marks = record(TAUGHT)
    classifier = FewShotInferencer(steps_config).fit(ranges((frames, marks)), fps=FPS)
    classifier.add(ranges((frames, [(start + 0.1, end, name) for start, end, name in marks[:3]])), fps=FPS)
    assert classifier.check()["events"]["true"] == len(marks)


def test_actions_that_overlap_in_the_marks_overlap_in_the_answer(steps_config):
    def two(seed):
        left = record([(None, 2), ("wave", 8 + seed % 2), (None, 6 - seed % 2)], seed)
        right = record([(None, 3 + seed), ("dip", 2), (None, 8 - seed), ("dip", 2), (None, 1)], seed)
        return np.concatenate([left[0], right[0]], 2), left[1] + right[1]

    classifier, (frames, marks) = FewShotInferencer(steps_config).fit(ranges(two(0), two(1), two(3)), fps=FPS), two(2)
    assert events(classifier, frames) == near(marks)
    segments = classifier.timeline(frames, fps=FPS)["predictions"][0]["segments"]
    assert [each["pred_class"] for each in segments] == [None, "dip", "wave", None, "dip", None]


def test_brief_actions_get_shorter_steps_and_a_moment_is_widened(steps_config):
    frames, marks = record([(None, 1), *[("dip", 0.6), (None, 0.4)] * 8])
    middle = (marks[3][0] + marks[3][1]) / 2
    classifier = FewShotInferencer(steps_config).fit(ranges((frames, [*marks[:3], (middle, middle, "dip")])), fps=FPS)
    assert classifier.scorer().seconds == 0.125 and events(classifier, frames) == near(marks, by=0.25)


def test_a_video_with_no_events_or_unlike_the_examples_says_so(fitted):
    def note(frames, fps=FPS):
        return fitted.timeline(frames, fps=fps, min_score=1)["predictions"][0]["note"]

    assert note(DAY[:30]) == "Nothing moves in it."
    assert "s of motion that is like no example" in note(DAY) and "far below" not in note(DAY)
    assert "Its frame rate, 2.0 a second, is far below" in note(DAY[::6], 2)
    assert "What moves is 0.3 times as large" in note(np.pad(DAY[:100], [(0, 0), (0, 192), (0, 240), (0, 0)], "edge"))


def test_consecutive_files_are_one_recording_and_a_bad_one_spares_the_rest(fitted, options):
    parts = [DAY[: 14 * FPS], DAY[14 * FPS : 20 * FPS], DAY[20 * FPS :], "gone.mp4", DAY[: 5 * FPS]]
    found = fitted.timeline(parts, fps=FPS, join=True, **options)["predictions"]
    assert [each["counts"] for each in found] == [
        {"wave": wave, "dip": dip} for wave, dip in [(1, 3), *[(0, 0)] * 3, (0, 1)]
    ]
    assert found[0]["events"][-1]["end"] == pytest.approx(MARKS[-1][1], abs=0.5) and "gone.mp4" in found[3]["error"]
    assert [(each["start"], each["end"], each["pred_class"]) for each in found[1]["segments"]] == [(0, 6, "wave")]
    assert not any("error" in found[at] for at in (0, 1, 2, 4))


def test_a_stream_yields_each_event_within_three_seconds_on_the_given_clock(fitted, options):
    now = [0.0]

    def camera(buffer=np.empty_like(DAY[0])):  # noqa: B008
        for index, buffer[:] in enumerate(DAY):
            now[0] = 1000 + index / FPS
            yield now[0], buffer

    found = [(event, now[0]) for event in fitted.stream(camera(), **options)]
    assert [(each["start"] - 1000, each["end"] - 1000, each["pred_class"]) for each, _ in found] == near(MARKS, 0.6)
    # Between repeats, a sliding window must also see the next one.
    assert max(time - each["end"] for each, time in found[2 if options else 0 :]) < 2.6


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([np.zeros((8, 8), np.uint8)], r"Frame 0 must be uint8 .* got uint8 \(8, 8\)"),
        ([(2, DAY[0]), (1, DAY[0])], "Frame 1 has the time 1.0 s, after one at 2.0 s"),
    ],
)
def test_a_stream_names_a_bad_frame(fitted, frames, message):
    with pytest.raises(VideoError, match=message):
        list(fitted.stream(frames))


def test_a_broken_stream_first_yields_what_was_found(fitted):
    def breaking():
        yield from DAY[: 5 * FPS]
        raise VideoError("The camera is gone.")

    found = fitted.stream(breaking(), fps=FPS)
    assert next(found)["end"] == pytest.approx(5, abs=0.1)
    with pytest.raises(VideoError, match="camera is gone"):
        next(found)


def test_a_stream_takes_flat_memory(fitted):
    def peak(rounds):
        tracemalloc.start()
        assert sum(1 for _ in fitted.stream(chain.from_iterable(repeat(DAY[:60], rounds)), fps=FPS)) == rounds
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(9) < 1.1 * peak(3)


def test_a_new_classifier_decodes_no_stored_video_and_loads_no_clip_model(steps_config, monkeypatch):
    cfg, taught = load_config(steps_config), ranges(record(TAUGHT))
    cfg.feature_cache = {}
    first = events(FewShotInferencer(cfg).fit(taught, fps=FPS), DAY)
    monkeypatch.setattr(features, "motion_steps", None)
    monkeypatch.setattr("sact_mm.classify.runtime.embedder.load_model", None)
    assert events(FewShotInferencer(cfg).fit(taught, fps=FPS), DAY) == first


def test_bad_ranges_are_named_and_leave_the_classifier_as_it_was(steps_config, monkeypatch):
    classifier = FewShotInferencer(steps_config).fit(ranges(record(TAUGHT)), fps=FPS)
    before = events(classifier, DAY)
    with pytest.raises(UserError, match=r"Range 1 of 'bob': 3 to 5 s is past the end of array 0, 4.00 s"):
        classifier.add({"bob": (DAY[:48], 3, 5)}, fps=FPS)
    with pytest.raises(UserError, match="Range 2 of 'wave' goes from 3 to 1"):
        classifier.fit({"wave": [(DAY, 0, 1), (DAY, 3, 1)]})
    with pytest.raises(UserError, match=f"up to {event_learner.MOST_HOURS} hours of marked time; got 11.0"):
        classifier.fit({"wave": ("unread.mp4", 0, 11 * 3600)})
    assert classifier.classes == ["wave", "dip"] and events(classifier, DAY) == before


def test_the_command_checks_the_marks_and_compares_thresholds(steps_config, capsys):
    for seed in range(3):
        write_video(Path(f"{seed}.mp4"), record(TAUGHT, seed)[0], codec="libx264", rate=FPS)
    marks = record(TAUGHT)[1]
    write_marks(Path("marks.csv"), [(f"{seed}.mp4", *mark) for seed in (0, 1) for mark in marks])
    assert tool("classify", "marks.csv", "--model", steps_config, "--complete") == 0
    assert (
        "10 marks in 2 recordings. With each recording left out, events are found with an F1 of 100%"
        in capsys.readouterr().out
    )
    # The truth lacks the first event, and has only the start of the last.
    write_marks(
        Path("truth.csv"), [("2.mp4", *mark) for mark in [*marks[1:-1], (marks[-1][0], marks[-1][0] + 0.6, "dip")]]
    )

    def figures(*flags):
        assert tool("classify", "marks.csv", "--model", steps_config, "--timeline", "--truth", "truth.csv", *flags) == 0
        return json.loads(Path("m.json").read_text())

    usual = figures("--metrics", "m.json", "--json", "o.json", "--report", "o.html")
    assert (usual["right"], usual["caught"], usual["false_alarms_an_hour"]) == (3, 100, pytest.approx(3600 / 18.5))
    assert [each["min_score"] for each in usual["thresholds"]] == pytest.approx(np.arange(1, 10) / 10)
    assert (
        "swept" not in Path("o.json").read_text() and Path("o.html").read_text().count("Frames of this event") == 5 + 1
    )
    loose = figures("--metrics", "m.json", "--overlap", 0.1, "--min-score", 0.9)
    assert loose["caught"] == usual["thresholds"][-1]["caught"] == loose["recall"]
