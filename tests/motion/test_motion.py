"""Finding the action in footage as it comes, and describing its flow."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.motion import MOTION_VERSION, framing, read_action
from sact_mm.motion.footage import GAP, MOST_MOMENTS, collect
from sact_mm.utils.opencv import cv2
from sact_mm.video import Frame
from tests.scenes import film, noisy

CLIP = film("right", frames=16)
CHANGES = {
    "dark": lambda clip: noisy(clip / 10, 1),
    "small": lambda clip: np.pad(clip, [(0, 0), (72, 72), (48, 144), (0, 0)], "edge"),
    "large": lambda clip: clip.repeat(3, 1).repeat(3, 2),
    "letterboxed": lambda clip: np.pad(clip, [(0, 0), (50, 50), (0, 0), (0, 0)]),
    "portrait": lambda clip: np.pad(clip, [(0, 0), (60, 40), (0, 0), (0, 0)], "edge"),
    "idle": lambda clip: noisy(np.concatenate([clip[[0] * 25], clip, clip[[-1] * 25]])),
}


def cosine(one, other):
    one, other = (np.ravel(each - np.mean(each)) for each in (one, other))
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


@pytest.fixture(scope="module")
def plain():
    return read_action(CLIP, size=112)


@pytest.mark.parametrize("change", CHANGES)
def test_the_action_is_found_however_it_was_filmed(change, plain):
    found = read_action(CHANGES[change](CLIP), size=112)
    assert found["moves"] and found["seconds"] == pytest.approx(0.64, abs=0.1)
    assert cosine(found["extras"]["flow"][0], plain["extras"]["flow"][0]) > 0.9
    # The figure is as large, and as bright, as in the plain clip.
    shares = [np.mean(np.mean(each["imgs"], -1) < 0.55 * np.median(each["imgs"])) for each in (found, plain)]
    assert shares[0] == pytest.approx(shares[1], rel=0.3) and np.mean(found["imgs"]) > 90


def test_the_second_description_is_that_of_the_mirrored_clip(plain):
    mirrored = read_action(CLIP[:, :, ::-1], size=112)["extras"]
    for name in ("flow", "outline"):
        assert cosine(plain["extras"][name][1], mirrored[name][0]) > 0.95
    assert cosine(plain["extras"]["flow"][0], mirrored["flow"][0]) < 0.5


def test_the_frame_rate_does_not_change_the_flow(plain):
    # The flow's 8 steps of descent give 0.9797, or 0.9771 where OpenCV resizes without Intel's IPP. Ten steps would
    # pass 0.98, but would also change the answers of every stored classifier.
    assert cosine(read_action(CLIP[::2], 12.5, size=112)["extras"]["flow"], plain["extras"]["flow"]) > 0.977


def small_dark_and_late():
    clip = np.concatenate([CLIP[[0] * 15], CLIP])
    return noisy(np.pad(clip, [(0, 0), (36, 36), (24, 72), (0, 0)], "edge") / 6, 1)


def panning():
    world = np.random.default_rng(0).integers(0, 256, (12, 30, 3), np.uint8).repeat(6, 0).repeat(6, 1)
    walls = np.stack([world[:, 3 * at : 3 * at + 96] // 2 + 100 for at in range(len(CLIP))])
    return np.where(CLIP < 70, CLIP, walls)


PINNED_CLIPS = {"plain": CLIP, "small, dark and late": small_dark_and_late(), "panning": panning()}
# By MOTION_VERSION: two random projections each of the frames, the flow, the outline and the course.
PINNED = {
    1: {
        "plain": [-0.21979, -0.74266, -0.17702, -0.01259, -0.08791, -0.01168, 0.00135, -0.00504],
        "small, dark and late": [-0.31200, -0.82027, -0.15409, 0.01318, -0.09677, -0.02466, 0.00445, -0.00831],
        "panning": [-0.13233, -0.82406, -0.10699, 0.04291, -0.10229, -0.01988, 0.02261, -0.01608],
    }
}


@pytest.fixture
def without_ipp():
    """Intel's IPP, which only some builds of OpenCV have, rounds resized frames in its own way."""
    used = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    yield
    cv2.ipp.setUseIPP(used)


@pytest.mark.parametrize("name", PINNED_CLIPS)
def test_what_is_read_changes_only_with_the_motion_version(name, without_ipp):
    found = read_action(PINNED_CLIPS[name], size=32)
    projections = []
    for part in [np.stack(found["imgs"]) / 255, *found["extras"].values()]:
        directions = np.random.RandomState(0).standard_normal((2, part.size))  # A stream that NumPy never changes.
        projections.extend(directions @ part.ravel() / part.size**0.5)
    advice = "Stored classifiers depend on these numbers. Undo the change, or raise MOTION_VERSION and pin it anew."
    assert projections == pytest.approx(PINNED[MOTION_VERSION][name], abs=3e-4), advice


def test_a_moving_camera_keeps_the_whole_frame():
    world = np.random.default_rng(0).integers(0, 256, (12, 24, 3), np.uint8).repeat(6, 0).repeat(6, 1)
    pan = np.stack([world[:, 3 * at : 3 * at + 72] for at in range(8)])
    found = read_action(pan, size=72, flow=False)
    assert found["moves"] and np.array_equal(found["imgs"], pan)


@pytest.mark.parametrize(
    "still", [CLIP[:1], noisy(CLIP[[0] * 12]), noisy(CLIP[[0] * 12] / 12), 0 * CLIP, noisy(0 * CLIP), CLIP[:, :1, :9]]
)
def test_still_and_blank_footage_has_no_flow(still):
    found = read_action(still, size=32)
    assert not found["moves"] and np.shape(found["imgs"]) == (8, 32, 32, 3)
    assert not any(each.any() for each in found["extras"].values())


@given(count=st.integers(1, 3000), rate=st.sampled_from([1, 7.8, 12.5, 25, 30, 60, 240]))
def test_a_clip_of_any_length_is_kept_as_a_few_even_moments(count, rate):
    frames = (Frame.of(np.full((1, 1, 3), at % 256, np.uint8), at / rate, 1 / rate) for at in range(count))
    moments, total, seconds = collect(frames, 8)
    assert (total, seconds) == (count, pytest.approx(count / rate))
    assert min(count, seconds / 0.05, 40) <= len(moments) <= MOST_MOMENTS
    assert np.diff([each.time for each in moments] + [seconds]).max() <= max(1.01 / rate, 0.05, seconds / 20)
    for each in moments:
        assert each.after[0, 0, 0] == (each.number + round(each.gap * rate)) % 256
        assert 0.79 * GAP <= each.gap <= GAP + 1 / rate or each.time + GAP + 1 / rate >= seconds


@given(st.integers(1, 30), st.integers(4, 20), st.integers(4, 20), st.floats(0, 4))
def test_the_foreground_and_its_profiles_equal_a_plain_reference(count, height, width, noise):
    greys = np.random.default_rng(count).integers(0, 90, (count, height, width)).astype(np.float32)
    differences = greys - np.median(greys[:: max(1, count // 12)], axis=0)
    differences -= np.median(differences[:, ::4, ::4], axis=(1, 2), keepdims=True)
    marks = (np.abs(differences) > np.float32(np.hypot(10, 5 * noise))).astype(np.uint8)
    expected = np.stack([cv2.morphologyEx(each, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8)) for each in marks])
    changed = framing.foreground(greys, noise)
    rows, cols = framing.profiles(changed)
    assert (changed == expected).all() and (rows == expected.sum(2)).all() and (cols == expected.sum(1)).all()
