"""The right picture and time of a frame are those that a player shows."""

import os
import re
import shutil
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from sact_mm.datasets.transforms import ReadClip
from sact_mm.errors import UserError
from sact_mm.video import VideoError, iter_frames, pictures, read_clip, read_frames
from sact_mm.video.scaling import resize, resize_short_side
from tests.helpers import encode, frame_numbers, numbered_frames, run
from tests.videos import add_track, set_matrix, tagged, two_tracks

FRAMES = numbered_frames(10)
MATRICES = [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)] + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)]


def shown(path):
    """Return each frame's number, the first one's start and the last one's end."""
    frames = list(iter_frames(path))
    numbers = frame_numbers([frame.pixels() for frame in frames])
    return numbers, round(frames[0].start, 2), round(frames[-1].start + frames[-1].duration, 2)


def joined(path, *parts):
    path.write_bytes(b"".join(tagged(path, frames).read_bytes() for frames in parts))
    return path


@pytest.mark.parametrize("matrix", MATRICES)
def test_every_turn_and_mirror_is_undone(tmp_path, matrix):
    a, b, c, d = matrix  # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
    stored = FRAMES[:4, :: b + d, :: a + c]
    path = set_matrix(encode(tmp_path / "a.mp4", stored if a else stored.swapaxes(1, 2)), *matrix)
    assert frame_numbers(read_frames(path, [3])) == [3] and next(iter_frames(path)).size == (144, 96)


def test_wide_pixels_are_stretched_but_a_rounded_size_is_not(tmp_path):
    for aspect, width in [(Fraction(4, 3), 192), (Fraction(145, 144), 144)]:
        frames = read_frames(tagged(tmp_path / "a.mp4", FRAMES, sample_aspect_ratio=aspect), [5])
        assert frames.shape == (1, 96, width, 3) and frame_numbers(frames) == [5]


@pytest.mark.parametrize("tags", [{"colorspace": code} for code in (3, 8, 10, 14)] + [{"color_trc": 3}], ids=str)
def test_colour_tags_that_ffmpeg_cannot_convert_still_give_frames(tmp_path, tags):
    assert frame_numbers(read_frames(tagged(tmp_path / "a.mp4", FRAMES, **tags), [5])) == [5]


@pytest.mark.parametrize(("curve", "red", "white"), [(18, (156, 69, 42), 191), (16, (127, 78, 57), 148)])
def test_hdr_is_shown_with_ordinary_colours(tmp_path, curve, red, white):
    """The signals are BT.2100's for (220, 30, 30) and for reference white, 203 nits."""
    frames = np.full((2, 32, 64, 3), white, np.uint8)
    frames[:, :, :32] = red
    path = tagged(tmp_path / "a.mp4", frames, pix_fmt="yuv420p10le", color_trc=curve, color_primaries=9)
    frame = read_frames(path, [0])[0].astype(int)
    assert abs(frame[16, 8] - (220, 30, 30)).max() < 12 and frame[16, 56].min() > 235


def test_sixteen_bit_grey_keeps_its_ramp(tmp_path):
    Image.fromarray(np.tile(np.arange(256, dtype=np.uint16) * 257, (32, 1))).save(tmp_path / "1.png")
    assert (read_frames(tmp_path, [0])[0] == np.arange(256)[:, None]).all()


def test_the_default_track_is_read(tmp_path):
    assert shown(two_tracks(tmp_path / "a.mp4", FRAMES)) == (list(range(10)), 0, 0.4)


def test_joined_recordings_play_on_at_the_first_size(tmp_path):
    path = joined(tmp_path / "a.ts", FRAMES, numbered_frames(20, 144, 288)[10:])
    assert shown(path) == (list(range(20)), 0, 0.8) and read_frames(path, [0, 19]).shape == (2, 96, 144, 3)


def test_a_frame_is_held_over_the_empty_slots_of_an_avi(tmp_path):
    path = encode(tmp_path / "a.avi", FRAMES[:4], times=[0, 1, 50, 51])
    assert [frame.duration for frame in iter_frames(path)] == pytest.approx([0.04, 1.96, 0.04, 0.04])


def test_a_picture_that_starts_after_the_sound_keeps_its_time(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        sound, write = file.add_stream("pcm_s16le", rate=8000, layout="mono"), add_track(file, FRAMES)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        file.mux(sound.encode(silence))
        write(first=50)
    assert shown(tmp_path / "a.mkv") == (list(range(10)), 2, 2.4)
    assert read_clip(tmp_path / "a.mkv", lambda _: [0]).seconds == pytest.approx(0.4)


def test_a_bare_stream_plays_at_its_own_rate(tmp_path):
    assert shown(tagged(tmp_path / "a.h264", numbered_frames(30), rate=60))[1:] == (0, 0.5)


def test_one_broken_picture_is_passed_over_but_many_are_not(tmp_path):
    path = encode(tmp_path / "a.mov", numbered_frames(30), "png", "rgb24")
    head, *rest = path.read_bytes().split(b"\x89PNG")
    for broken in ({7}, range(5, 15)):
        path.write_bytes(head + b"".join((b"????" if at in broken else b"\x89PNG") + x for at, x in enumerate(rest)))
        if len(broken) == 1:
            assert shown(path) == ([*range(7), *range(8, 30)], 0, 1.2)
    with pytest.raises(VideoError, match=r"a\.mov is damaged"):
        shown(path)


def test_a_failure_to_convert_names_its_file(tmp_path, monkeypatch):
    monkeypatch.setitem(pictures.MATRICES, 8, 8)
    with pytest.raises(VideoError, match=r"a\.mp4 has frames that cannot be converted"):
        read_frames(tagged(tmp_path / "a.mp4", FRAMES, colorspace=8), [0])


def test_decord_refuses_what_it_would_misread(tmp_path):
    for path in [
        encode(tmp_path / "keyframes.ts", numbered_frames(40), "libx264", options={"g": "5"}),
        encode(tmp_path / "raw.avi", FRAMES, "rawvideo", "gray"),
        set_matrix(encode(tmp_path / "mirrored.mp4", FRAMES), -1, 0, 0, 1),
        tagged(tmp_path / "wide.mp4", FRAMES, sample_aspect_ratio=Fraction(4, 3)),
        tagged(tmp_path / "hlg.mp4", FRAMES, color_trc=18),
        two_tracks(tmp_path / "two.mp4", FRAMES),
    ]:
        with pytest.raises(VideoError, match=rf"{path.name}.*decoder='pyav'"):
            read_frames(path, [0], "decord")


def test_large_frames_shrunk_while_converting_look_the_same(tmp_path):
    path = set_matrix(encode(tmp_path / "a.mp4", np.rot90(numbered_frames(2, 480, 720), 1, (1, 2))), 0, 1, -1, 0)
    frame = list(iter_frames(path))[1]
    small = frame.pixels(short_side=96)
    assert small.shape == (96, 144, 3) and abs(small - resize_short_side(frame.pixels(), 96).astype(int)).mean() < 2
    assert frame.pixels(size=(90, 50)).shape == (50, 90, 3)


def test_arrays_and_folders_take_a_frame_rate(tmp_path):
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    for source in (FRAMES, tmp_path):
        assert [frame.start for frame in iter_frames(source, fps=2)] == [index / 2 for index in range(10)]
        assert ReadClip(short_side=16)({"filename": source, "fps": 5})["seconds"] == pytest.approx(2)
    for fps in (0, -1, float("nan"), "25"):
        with pytest.raises(UserError, match="fps must be a number above 0"):
            iter_frames(FRAMES, fps)


def test_a_process_forked_after_reading_and_writing_can_read():
    script = """
import gc, os, signal, numpy as np
from pathlib import Path
from sact_mm.datasets.prepare.demo import write_video
from sact_mm.video import iter_frames, read_frames
gc.disable()  # What is collected only in the child must not wait for the parent's threads either.
write_video(Path("a.mp4"), np.zeros((3, 720, 1280, 3), np.uint8))
read_frames("a.mp4", [1])
next(iter_frames("a.mp4")).pixels()
if not os.fork():
    signal.alarm(20)
    gc.collect()
    os._exit(len(read_frames("a.mp4", [0, 2])))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run(sys.executable, "-c", script).stdout.split() == ["2"]


KINDS = [
    *(("libx264", suffix) for suffix in ("mp4", "mov", "mkv", "ts", "avi", "flv", "h264")),
    *(("mpeg4", suffix) for suffix in ("avi", "mp4")),
    *(("mpeg2video", suffix) for suffix in ("mpg", "ts")),
    *(("libx265", "mov"), ("libvpx-vp9", "webm"), ("libvpx", "webm"), ("libtheora", "ogv"), ("wmv2", "wmv")),
    *(("mjpeg", "avi"), ("prores_ks", "mov"), ("ffv1", "mkv"), ("gif", "gif")),
]


def ffmpeg(*args):
    done = subprocess.run(["ffmpeg", "-hide_banner", "-y", *map(str, args)], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done


@pytest.mark.skipif(not shutil.which("ffmpeg") and not os.environ.get("CI"), reason="needs the ffmpeg command")
@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAYBACK_CASES", len(KINDS)))))
def test_count_picture_and_times_are_those_of_the_ffmpeg_command(tmp_path, seed):
    rng = np.random.default_rng(seed)
    codec, suffix = KINDS[seed % len(KINDS)]
    path, rate = tmp_path / f"a.{suffix}", rng.choice(["24", "25", "30000/1001", "50"])
    filters = [f"setsar={rng.choice(['1', '1', '4/3', '8/9'])}"]
    if suffix not in ("h264", "mpg") and rng.random() < 0.5:
        filters.append("select='not(between(n,6,11))'")
    tags = ["-colorspace", rng.choice(["bt709", "bt470bg", "bt2020nc"]), "-color_range", rng.choice(["tv", "pc"])]
    source = ["-f", "lavfi", "-i", f"testsrc2=s=128x96:r={rate}", "-frames:v", rng.integers(14, 24)]
    coding = ["-c:v", codec, "-threads", 1, "-g", 6, "-bf", rng.choice([0, 2]) * (codec[:4] in ("libx", "mpeg"))]
    ffmpeg(*source, "-vf", ",".join(filters), "-vsync", "vfr", *coding, *tags * (codec[:4] == "libx"), path)
    if suffix in ("mp4", "mov"):
        set_matrix(path, *MATRICES[rng.integers(8)])

    frames = list(iter_frames(path))
    width, height = frames[0].size
    view = ["-vsync", "passthrough", "-vf", "showinfo", "-pix_fmt", "rgb24"]
    done = ffmpeg("-i", path, *view, "-f", "rawvideo", "-")
    lines = re.findall(r"pts_time:(\S+).* sar:(\d+)/(\d+) s:(\d+)x(\d+)", done.stderr.decode())
    times, wide, tall, columns, rows = np.array(lines, float).T
    expected = np.frombuffer(done.stdout, np.uint8).reshape(-1, int(rows[0]), int(columns[0]), 3)
    assert len(frames) == len(expected)
    assert width / height == pytest.approx(columns[0] / rows[0] * (wide[0] / tall[0] or 1), rel=0.01)
    assert [frame.start for frame in frames] == pytest.approx(times - times[0] * (suffix == "avi"), abs=0.005)
    pairs = zip(frames, expected, strict=True)
    assert max(abs(frame.pixels() - resize(other, width, height).astype(int)).mean() for frame, other in pairs) < 2
