"""Events, from a judge that knows actions by their colour, so that only the search is under test."""

import tracemalloc
from itertools import chain, islice, pairwise, repeat
from types import SimpleNamespace
from unittest.mock import ANY

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sact_mm.classify.events import BACKGROUND, EventFinder, ExampleClip, misfits, recordings, split_ranges, teach
from sact_mm.classify.events.habits import Habits
from sact_mm.datasets.annotations import Range
from sact_mm.errors import UserError
from sact_mm.video import Frame, VideoError

COLOURS = {"wave": (255, 120, 120), "bend": (120, 255, 120), "sit": (160, 160, 255), "other": (255, 255, 255)}
FPS = 12.5


def act(name, seconds):
    """A block that swings to and fro, dips once, or stays. None is the empty scene."""
    frames = np.full((round(seconds * FPS), 32, 48, 3), 40, np.uint8)
    for index, frame in enumerate(frames if name else []):
        swing = round(18 + 8 * np.sin(index * 0.7)) if name in ("wave", "other") else 18
        dip = round(2 + 18 * np.sin(np.pi * index / len(frames))) if name == "bend" else 2
        frame[dip : dip + 10, swing : swing + 10] = COLOURS[name]
    return frames


def scene(*parts, noise=4):
    frames = np.concatenate([act(*part) for part in parts])
    return (frames + noise * np.random.default_rng(0).normal(size=frames.shape)).clip(0, 255).astype(np.uint8)


class ByColour(EventFinder):
    def __init__(self, *classes, background=()):
        clips = [ExampleClip(name, name, act(name, seconds), fps=FPS) for name in classes for seconds in (2, 2.4)]
        self.examples = [
            SimpleNamespace(label=each.label, seconds=len(each.source) / each.fps, motion=each.motion)
            for each in teach(clips)
        ]
        self.classes, self.background, self.looks = list(classes), [BACKGROUND, *background], 0

    def judge(self, frames, fps):
        self.looks += 1
        shown = np.array([(np.abs(frames - np.array(COLOURS[name])) < 25).all(-1).sum() for name in self.classes])
        return (shown + 1) / (shown + 1).sum(), shown.max() / (70 * len(frames))

    def events(self, frames, **options):
        found = self.timeline(frames, fps=FPS, **options)["predictions"][0]["events"]
        return [(each["pred_class"], each["start"], each["end"]) for each in found]


def near(*events, by=0.3):
    return [(name, pytest.approx(start, abs=by), pytest.approx(end, abs=by)) for name, start, end in events]


def test_idle_time_is_idle_and_costs_no_look():
    finder = ByColour("wave", "bend")
    video = scene((None, 8), ("wave", 2), ("sit", 6), ("bend", 2.4), (None, 4), ("other", 2))
    prediction = finder.timeline(video, fps=FPS)["predictions"][0]
    assert finder.looks <= 4
    assert finder.events(video) == near(("wave", 8, 10), ("bend", 16, 18.4))
    assert [each["pred_class"] for each in prediction["segments"]] == [None, "wave", None, "bend", None]
    assert prediction["counts"] == {"wave": 1, "bend": 1}
    assert prediction["seconds"] == pytest.approx({"wave": 2, "bend": 2.4}, abs=0.4)


@pytest.mark.parametrize("light", [1, 0.15])
def test_repeats_of_a_one_off_action_are_counted_and_a_long_action_is_one(light):
    finder = ByColour("wave", "bend")
    judge, video = finder.judge, scene(("bend", 2), ("bend", 2.8), ("bend", 2), ("wave", 12), (None, 2))
    finder.judge = lambda frames, fps: judge(frames / light, fps)
    assert finder.events((light * video).astype(np.uint8)) == near(
        ("bend", 0, 2), ("bend", 2, 4.8), ("bend", 4.8, 6.8), ("wave", 6.8, 18.8), by=0.5
    )


def test_blips_are_dropped_and_bridged():
    video = scene((None, 2), ("wave", 0.4), (None, 2), ("wave", 3), ("sit", 0.3), ("wave", 3), (None, 1))
    assert ByColour("wave", "bend").events(video) == near(("wave", 4.4, 10.7))


def test_a_still_action_is_found_with_few_looks():
    finder = ByColour("wave", "sit")
    assert [each.label for each in finder.examples].count(BACKGROUND) == 2
    video = scene((None, 10), ("sit", 30), ("wave", 2), (None, 3))
    assert finder.events(video) == near(("sit", 10, 40), ("wave", 40, 42)) and finder.looks <= 5


def test_an_action_that_rests_for_long_between_moves_goes_on_at_rest():
    def habit(*parts):
        (clip,) = islice(teach([ExampleClip("sit", "", scene(*parts), fps=FPS)]), 1)
        return Habits.of([SimpleNamespace(label="sit", seconds=2, motion=clip.motion)], []).actions["sit"]

    assert habit(("bend", 2), ("sit", 4), ("bend", 2)).still
    assert habit(("sit", 4), ("bend", 2), ("sit", 4)) == (pytest.approx(0.8, abs=0.1), False, ANY, True)


def test_a_classifier_saved_without_motion_still_finds_a_still_action():
    finder = ByColour("wave", "sit")
    for example in finder.examples:
        example.motion = None
    assert finder.events(scene((None, 3), ("sit", 4))) == near(("sit", 3, 7))


def test_a_class_can_be_background_and_a_least_score_of_0_labels_everything():
    finder = ByColour("wave", "other", background=["other"])
    video = scene(("other", 3), (None, 2), ("wave", 2))
    assert finder.events(video) == near(("wave", 5, 7))
    assert finder.events(video, min_score=0) == near(("wave", 0, 7), by=0.1)
    assert finder.events(video, min_score=1) == []


@settings(max_examples=15)
@given(
    parts=st.lists(st.tuples(st.sampled_from([None, *COLOURS]), st.floats(0.08, 3)), min_size=1, max_size=4),
    window=st.sampled_from([None, 0.01, 0.3, 50]),
    min_score=st.sampled_from([None, 0]),
)
def test_segments_cover_any_video_once(parts, window, min_score):
    video = scene(*parts, noise=0)
    answer = ByColour("wave", "bend", "sit").timeline(video, fps=FPS, window=window, min_score=min_score)
    segments = answer["predictions"][0]["segments"]
    assert (segments[0]["start"], segments[-1]["end"]) == (0, round(len(video) / FPS, 3))
    assert all(one["start"] < one["end"] == other["start"] for one, other in pairwise(segments))
    assert min_score is None or all(each["pred_class"] for each in segments)


def test_a_stream_yields_each_event_soon_after_its_end_on_the_given_clock():
    video, now = scene(("wave", 3), ("bend", 2), ("bend", 2), (None, 3), ("wave", 2), (None, 9)), [0.0]

    def camera(buffer=np.empty_like(video[0])):  # noqa: B008
        for index, buffer[:] in enumerate(video):
            now[0] = 1000 + index / FPS
            yield now[0], buffer

    finder = ByColour("wave", "bend")
    found = [(event, now[0]) for event in finder.stream(camera())]
    assert [(each["pred_class"], each["start"] - 1000, each["end"] - 1000) for each, _ in found] == near(
        *finder.events(video), by=0.1
    )
    assert len(found) == 4 and max(time - each["end"] for each, time in found) < finder.new_timeline().habits.window + 1


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([np.zeros((8, 8), np.uint8)], r"Frame 0 must be uint8 .* got uint8 \(8, 8\)"),
        ([(2, act(None, 1)[0]), (1, act(None, 1)[0])], "Frame 1 has the time 1.0 s, after one at 2.0 s"),
    ],
)
def test_a_stream_names_a_bad_frame(frames, message):
    with pytest.raises(VideoError, match=message):
        list(ByColour("wave").stream(frames))


def test_a_broken_stream_first_yields_what_was_found():
    def breaking():
        yield from act("wave", 3)
        raise VideoError("The camera is gone.")

    events = ByColour("wave").stream(breaking(), fps=FPS)
    assert next(events)["end"] == pytest.approx(3, abs=0.1)
    with pytest.raises(VideoError, match="camera is gone"):
        next(events)


def test_a_stream_takes_flat_memory():
    finder, second = ByColour("wave"), act("wave", 2.88)
    finder.judge = lambda frames, fps: (np.ones(1), 1.0)

    def peak(rounds):
        tracemalloc.start()
        assert len(list(finder.stream(chain.from_iterable(repeat(second, rounds)), fps=2))) == 1
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(45) < 1.15 * peak(15)


def test_a_picture_that_stands_for_long_is_no_motion():
    frames = [Frame.of(frame, at / FPS + 60 * (at > 25), 1 / FPS) for at, frame in enumerate(act("wave", 4))]
    events = [(each["pred_class"], each["start"], each["end"]) for each in ByColour("wave").stream(frames)]
    assert events == near(("wave", 0, 2), ("wave", 62, 64))


def test_a_recording_is_decoded_once_for_its_ranges_and_its_background(monkeypatch):
    video = scene((None, 6), ("wave", 2), ("bend", 2), ("other", 3), (None, 1), ("wave", 10), ("other", 2))
    read, opened = recordings.iter_frames, []
    monkeypatch.setattr(recordings, "iter_frames", lambda *args: opened.append(1) or read(*args))
    rest, marks = split_ranges({"wave": [(video, 6, 8), "a.mp4", (video, 14, 24)], "bend": (video, 8, 10)})
    clips = list(teach([], [*marks, Range(video, 24, 26, None, "")], FPS))
    assert rest == {"wave": ["a.mp4"]} and opened == [1] and {each.group for each in clips} == {"array 0"}
    np.testing.assert_array_equal(clips[1].source, video[100:125])
    assert clips[1].fps == pytest.approx(FPS) and clips[1].motion["returns"]
    judge = ByColour("wave", "bend", "other").judge
    shown = [(each.label, each.guessed, judge(each.source, FPS)[0].round().tolist()) for each in clips]
    wave, bend, other, empty = [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]
    assert shown == [
        ("wave", False, wave),
        ("bend", False, bend),
        *[("wave", False, wave)] * 3,
        (BACKGROUND, False, other),
        *[(BACKGROUND, True, empty)] * 2,
        (BACKGROUND, True, other),
    ]


def test_a_moment_is_widened_and_a_bad_range_is_named():
    video = act("wave", 4)
    (clip,) = islice(teach([], [Range(video, 3.5, 3.5, "wave", "")], FPS), 1)
    assert len(clip.source) == 19
    with pytest.raises(UserError, match=r"marks.csv, line 3: 3 to 5 s is past the end of array 0, 4.00 s"):
        list(teach([], [Range(video, 3, 5, "wave", "marks.csv, line 3")], FPS))
    with pytest.raises(UserError, match="Range 2 of 'wave' goes from 3 to 1"):
        split_ranges({"wave": [(video, 0, 1), (video, 3, 1)]})


def test_only_guesses_that_look_like_an_action_are_misfits():
    scores = np.array([[0.9, 0.1], [0.9, 0.1], [0.55, 0.45], [np.nan, np.nan]])
    assert misfits([False, True, True, True], [BACKGROUND] * 4, ["wave", BACKGROUND], scores) == [1]
