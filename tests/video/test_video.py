import sys
import tracemalloc
import unicodedata

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sact_mm.errors import UserError
from sact_mm.video import (
    VideoError,
    choose_frames,
    find_classes,
    find_clips,
    iter_frames,
    possible_frames,
    read_clip,
    read_frames,
    reading,
)
from tests.helpers import encode, frame_numbers, numbered_frames, run
from tests.videos import set_matrix

FORMATS = {
    "b_frames.avi": {"options": {"bf": "2", "g": "12"}},
    "h264.mp4": {"codec": "libx264", "options": {"bf": "3", "g": "12"}},
    "UPPER (1) #[x] 挥手 %d: a.MP4": {"container": "mp4"},
    "ten_bit.mov": {"codec": "libx265", "pix_fmt": "yuv420p10le", "options": {"x265-params": "log-level=none"}},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "vp8.mkv": {"codec": "libvpx", "options": {"g": "12"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "variable_rate.mp4": {"codec": "libx264", "times": [index + 4 * max(0, index - 20) for index in range(40)]},
}
DECODERS = pytest.mark.parametrize("decoder", ["pyav", "decord"])


def test_the_protocols_frames():
    assert choose_frames(100, 8) == [1, 14, 28, 42, 56, 70, 84, 98]
    assert choose_frames(10, 8) == [0, 1, 2, 3, 5, 6, 7, 9]
    assert choose_frames(5, 8) == [0, 0, 1, 1, 2, 2, 3, 4]
    assert choose_frames(1, 8) == [0] * 8
    assert choose_frames(100, 8, lambda n: n - 1) == [5, 17, 30, 43, 55, 68, 81, 94]


@given(total=st.integers(1, 2000), random=st.randoms())
def test_training_asks_only_for_the_48_possible_frames(total, random):
    frames, possible = choose_frames(total, 8, random.randrange), possible_frames(total, 8, train=True)
    assert frames == sorted(frames) and set(frames) <= set(possible) <= set(range(total))
    assert len(possible) <= 48


@DECODERS
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_frames_asked_for(tmp_path, name, decoder):
    path = encode(tmp_path / name, numbered_frames(40), **FORMATS[name])
    assert frame_numbers(read_frames(path, [39, 0, 5, 5, 23], decoder)) == [39, 0, 5, 5, 23]


@DECODERS
def test_a_turned_phone_video_comes_upright(tmp_path, decoder):
    path = set_matrix(encode(tmp_path / "phone.mp4", np.rot90(numbered_frames(4), 1, (1, 2))), 0, 1, -1, 0)
    assert frame_numbers(read_frames(path, [3], decoder)) == [3]


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = encode(tmp_path / "a.avi", numbered_frames(4))
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert frame_numbers(read_frames(path, [3])) == [3]


def test_decord_names_the_setting_that_reads_a_gif(tmp_path):
    first, *rest = map(Image.fromarray, numbered_frames(9))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest)
    assert frame_numbers(read_frames("a.gif", [8, 1])) == [8, 1]
    with pytest.raises(VideoError, match=r"a\.gif.*decoder='pyav'"):
        read_frames("a.gif", [0], "decord")


def test_decord_never_returns_its_garbled_narrow_frames(tmp_path):
    path = encode(tmp_path / "narrow.avi", numbered_frames(4, 48, 72))
    assert frame_numbers(read_frames(path, [3])) == [3]
    with pytest.raises(VideoError, match=r"narrow\.avi.*pyav"):
        read_frames(path, [3], "decord")


@pytest.mark.parametrize("claimed", [10, 42])
def test_a_wrong_count_is_corrected(tmp_path, claimed):
    clip = read_clip(encode(tmp_path / "a.avi", numbered_frames(40)), lambda n: choose_frames(n, 8), total=claimed)
    assert (clip.total, frame_numbers(clip.frames)) == (40, choose_frames(40, 8))


def test_repeated_frames_are_copies(tmp_path):
    frames = read_clip(encode(tmp_path / "a.mp4", numbered_frames(2)), lambda n: choose_frames(n, 8)).frames
    assert not any(np.shares_memory(one, other) for at, one in enumerate(frames) for other in frames[:at])


def test_times_follow_a_variable_rate(tmp_path):
    path = encode(tmp_path / "a.mp4", numbered_frames(4), "libx264", times=[0, 1, 10, 50])
    assert [frame.start for frame in iter_frames(path)] == pytest.approx([0, 0.04, 0.4, 2])


def test_a_frame_folder_is_read_in_numeric_order(tmp_path):
    for index, frame in enumerate(numbered_frames(12)):
        Image.fromarray(frame).save(tmp_path / f"img_{index + 1}.png")
    Image.new("L", (8, 8)).save(tmp_path / "flow_x_1.jpg")
    assert frame_numbers(read_frames(tmp_path, range(12))) == list(range(12))


@DECODERS
@pytest.mark.parametrize("kind", ["absent", "empty", "page", "cut", "sound", "playlist"])
def test_an_unusable_file_is_refused_by_name(tmp_path, kind, decoder):
    whole, path = encode(tmp_path / "whole.mp4", numbered_frames(40)).read_bytes(), tmp_path / f"{kind}.mp4"
    playlist = b"ffconcat version 1.0\nfile whole.mp4\n"
    contents = {"empty": b"", "page": b"<html>Not found</html>", "cut": whole[:600], "playlist": playlist}
    if kind in contents:
        path.write_bytes(contents[kind])
    elif kind == "sound":
        with av.open(str(path), "w") as file:
            stream, frame = file.add_stream("aac", rate=8000), av.AudioFrame("fltp", "stereo", 1024)
            frame.sample_rate = 8000
            for plane in frame.planes:
                plane.update(bytes(plane.buffer_size))
            file.mux(stream.encode(frame) + stream.encode())
    with pytest.raises(VideoError, match=rf"{kind}\.mp4"):
        read_frames(path, [0], decoder)


@DECODERS
def test_damage_gives_frames_or_a_named_error(tmp_path, decoder):
    rng = np.random.default_rng(0)
    for name in ("b_frames.avi", "h264.mp4", "vp9.webm"):
        whole = encode(tmp_path / name, numbered_frames(40), **FORMATS[name]).read_bytes()
        for at in np.linspace(0.2, 0.95, 8) * len(whole):
            (tmp_path / f"cut{at:.0f}{name}").write_bytes(whole[: int(at)])
            (tmp_path / f"hit{at:.0f}{name}").write_bytes(whole[: int(at)] + rng.bytes(60) + whole[int(at) + 60 :])
    # In a process of its own, so that a crash or a hang fails only this test.
    script = f"""
from pathlib import Path
from sact_mm.video import VideoError, choose_frames, read_clip
for path in Path().glob("[ch][ui]t*"):
    try:
        print(len(read_clip(path, lambda n: choose_frames(n, 8), decoder={decoder!r}).frames) == 8)
    except VideoError as error:
        print(path.name in str(error))
"""
    assert run(sys.executable, "-c", script, timeout=120).stdout.split() == ["True"] * 48


def test_limits_are_refused_before_decoding(tmp_path, monkeypatch):
    with pytest.raises(VideoError, match="limit is 8192"):
        read_frames(encode(tmp_path / "wide.mkv", np.zeros((1, 16, 8200, 3), np.uint8), "ffv1"), [0])
    with pytest.raises(VideoError, match="16 times the other"):
        read_frames(np.zeros((1, 2, 400, 3), np.uint8), [0])
    monkeypatch.setattr(reading, "MAX_FRAMES", 30)
    monkeypatch.setattr(reading, "iter_frames", lambda *_: pytest.fail("decoded"))
    with pytest.raises(VideoError, match=r"long\.mp4 is longer than the limit"):
        read_frames(encode(tmp_path / "long.mp4", numbered_frames(40)), [0])


def test_only_the_frames_asked_for_are_kept(tmp_path):
    frames = numbered_frames(500)
    path = encode(tmp_path / "a.mp4", frames)
    read_frames(path, [0])
    tracemalloc.start()
    read_frames(path, [0, 499])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 20


def test_bad_requests_are_named(tmp_path):
    path = encode(tmp_path / "a.mp4", numbered_frames(4))
    for indices, decoder, message in [
        ([4], "pyav", "no frame 4"),
        ([-1], "pyav", "no frame -1"),
        ([0], "cv2", "decoder"),
    ]:
        with pytest.raises(UserError, match=message):
            read_frames(path, indices, decoder)


def test_finding_clips_passes_over_what_systems_leave(tmp_path):
    names = ["a.MP4", "._a.MP4", "Thumbs.db", "notes.txt", "cover1.jpg", "deep/b.avi", "frames/1.jpg", "__MACOSX/c.mp4"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert [path.relative_to(tmp_path).as_posix() for path in find_clips(tmp_path)] == ["a.MP4", "deep/b.avi", "frames"]


def test_a_video_is_found_whatever_its_suffix(tmp_path):
    for name, container in {"a.MOD": "mpeg", "b.m2t": "mpegts", "c.recording": "avi", "d": "mp4"}.items():
        encode(tmp_path / name, numbered_frames(4), "mpeg2video", container=container)
    encode(tmp_path / "e.ogg", numbered_frames(4), "libvpx")
    encode(tmp_path / "small copy.LRV", numbered_frames(4), container="mp4")
    Image.new("RGB", (32, 32)).save(tmp_path / "a.THM", "JPEG")
    (tmp_path / "notes.nfo").write_text("Filmed on Monday.\n" * 500)
    (tmp_path / "noise.bin").write_bytes(np.random.default_rng(0).bytes(64_000))
    clips = find_clips(tmp_path)
    assert [path.name for path in clips] == ["a.MOD", "b.m2t", "c.recording", "d", "e.ogg"]
    assert all(frame_numbers(read_frames(path, [3])) == [3] for path in clips)


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_a_name_is_one_class_however_its_accents_are_stored(tmp_path):
    touch(tmp_path, "s\u00e4gen/1.mp4", unicodedata.normalize("NFD", "s\u00e4gen/2.mp4"), "up/1.mp4")
    assert {name: len(clips) for name, clips in find_classes(tmp_path).items()} == {"s\u00e4gen": 2, "up": 1}


def test_classes_a_folder_too_deep_are_not_taken_for_one(tmp_path):
    for root, meant in [
        (touch(tmp_path / "lone", "set/up/1.mp4", "set/down/1.mp4", "lists/a.txt"), "set"),
        (touch(tmp_path / "split", *(f"{s}/{c}/1.mp4" for s in ("train", "test") for c in ("up", "down"))), "test"),
    ]:
        with pytest.raises(UserError, match=rf"Did you mean {root / meant}\?"):
            find_classes(root)
    by_person = touch(tmp_path / "people", *(f"{c}/{p}/1.mp4" for c in ("up", "down") for p in "ab"))
    assert list(find_classes(by_person)) == ["down", "up"]
    assert list(find_classes(touch(tmp_path / "frames", "up/a/1.jpg", "up/b/1.jpg"))) == ["up"]
