"""Step features: what counts as motion, what costs the backbone, and what is stored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.classify.events import features
from sact_mm.classify.events.features import STEP_VERSION, StepReader, StepSettings
from sact_mm.motion.steps import motion_steps
from sact_mm.utils.cache import DiskCache
from sact_mm.utils.opencv import cv2
from sact_mm.video import Frame, VideoError, iter_frames
from tests.recordings import FPS, record

VIDEO = record([(None, 2), ("wave", 2), (None, 6), ("dip", 2)])[0]


def reader(cache=None):
    """A reader whose backbone gives the colours of quarters, and counts the images that it sees."""

    def backbone(images):
        made.images += len(images)
        return images[:, ::8, ::8] / 255, images.mean((1, 2)) / 255

    made = StepReader(StepSettings(0.25, "colours", 16, 3), backbone, cache)
    made.images = 0
    return made


def steps_of(frames, fps=FPS, cache=None):
    return np.concatenate(list(reader(cache).read(frames, fps)))


def with_clock(frames):
    large = [cv2.resize(frame, (240, 192)) for frame in frames]
    return np.array(
        [cv2.putText(each, f"12:00:{at / FPS:06.3f}", (4, 16), 0, 0.45, (0, 0, 0)) for at, each in enumerate(large)]
    )


def lit(gain):
    time, row = np.arange(len(VIDEO))[:, None, None, None] / FPS, np.arange(64)[:, None, None]
    return (VIDEO * gain(time, row)).astype(np.uint8)


@pytest.mark.parametrize(
    "frames",
    [
        VIDEO,
        with_clock(VIDEO),
        lit(lambda time, _: 0.8 + 0.2 * np.sin(1.2 * time)),
        lit(lambda time, row: 0.93 + 0.07 * np.sin(row / 12 + 9 * time)),
        lit(lambda *_: 0.15),
    ],
    ids=["plain", "clock", "cloud", "flicker", "dark"],
)
def test_only_the_block_is_motion_and_rest_costs_no_backbone(frames):
    steps = np.concatenate(list((counting := reader()).read(frames, FPS)))
    assert not steps["moving"][[*range(7), *range(17, 39)]].any() and steps["moving"][[*range(8, 15), 41, 46]].all()
    assert counting.images <= 2 * 10 and not steps["flow"][~steps["moving"]].any()
    assert (steps["scene"][18:39] == steps["scene"][18]).all() and steps["scene"].all()


def test_something_that_walks_along_the_top_is_no_clock():
    frames = np.full((24, 192, 240, 3), 200, np.uint8)
    for at, frame in enumerate(frames):
        frame[4:16, 4 * at : 4 * at + 24] = 20
    assert steps_of(frames)["moving"].all()


@pytest.mark.parametrize("change", ["far", "slow camera"])
def test_the_flow_is_alike_from_afar_and_at_a_low_frame_rate(change):
    near = record([("dip", 4)], noise=0)[0]
    far = np.pad(near, [(0, 0), (60, 132), (100, 140), (0, 0)], "edge")
    other = steps_of(far) if change == "far" else steps_of(near[::4], FPS / 4)
    assert np.corrcoef(steps_of(near)["flow"][:6].sum(0, float), other["flow"][:6].sum(0, float))[0, 1] > 0.9


@given(
    gaps=st.lists(st.sampled_from([0, 0.01, 0.04, 0.3, 1, 7.3]), min_size=1, max_size=12),
    first=st.sampled_from([0, 2.5]),
)
def test_steps_cover_any_video_once(gaps, first):
    times = first + np.cumsum([0, *gaps])
    steps = list(
        motion_steps([Frame.of(VIDEO[at + 24], time, 0.04) for at, time in enumerate(times)], 0.25, flow=False)
    )
    assert [each.start for each in steps] == pytest.approx(first + 0.25 * np.arange(len(steps)))
    assert steps[-1].end == pytest.approx(times[-1] + 0.04) and all(0 < len(each.frames) <= 3 for each in steps)


def test_a_picture_that_stands_for_a_year_is_no_motion_and_takes_few_steps():
    steps = list(motion_steps([Frame.of(VIDEO[26], 0, 0.1), Frame.of(VIDEO[32], 3e7, 0.1)], 0.25))
    assert len(steps) < 2500 and not any(each.moving for each in steps) and steps[-1].end == pytest.approx(3e7 + 0.1)


def test_live_steps_equal_those_of_a_file():
    assert (
        np.concatenate(list(reader().compute(iter_frames(VIDEO, FPS), live=True))).tobytes()
        == steps_of(VIDEO).tobytes()
    )


@pytest.mark.parametrize("lost", [None, 0, 1, 2, 3])
def test_stored_steps_are_not_computed_again_unless_a_block_is_lost(lost, monkeypatch):
    monkeypatch.setattr(features, "STORED_TOGETHER", 2 * features.BATCH)
    video, cache, written = np.concatenate([VIDEO, VIDEO[:72]]), DiskCache("test"), []
    monkeypatch.setattr(cache, "write", lambda key, data, write=cache.write: written.append(key) or write(key, data))
    first = steps_of(video, cache=cache)
    assert len(written) == 4
    if lost is not None:
        cache.write(written[lost], cache.read(written[lost])[:50])
    assert np.concatenate(list((again := reader(cache)).read(video.copy(), FPS))).tobytes() == first.tobytes()
    assert bool(again.images) == (lost is not None)
    assert len(steps_of(video, 2 * FPS, cache)) == len(first) / 2


def test_a_video_that_breaks_off_gives_its_steps_and_is_not_stored_as_whole(monkeypatch):
    def breaking(source, fps):
        yield from iter_frames(source[:36], fps)
        raise VideoError("It is cut short.")

    monkeypatch.setattr(features, "iter_frames", breaking)
    for _ in range(2):
        blocks = reader(DiskCache("test")).read(VIDEO, FPS)
        assert next(blocks)["end"][-1] == pytest.approx(3)
        with pytest.raises(VideoError, match="cut short"):
            next(blocks)


def test_the_features_are_those_of_their_version():
    """Stored classifiers hold these features. If this fails on purpose, raise STEP_VERSION and migrate them."""
    steps = steps_of(VIDEO)
    sums = [steps[name].sum(dtype=float) for name in ("place", "flow", "outline", "whole", "subject", "size")]
    assert (STEP_VERSION, sums) == (1, pytest.approx([9.0, 187.5, 263.6, 89.4, 74.8, 43.5], rel=0.01))
