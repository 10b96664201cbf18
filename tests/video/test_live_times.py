"""The times of live frames: clocks that jump, gaps, and pictures that carry no time."""

import threading
import time
from pathlib import Path

import numpy as np
import pytest
import simplejpeg

from sact_mm.video import iter_frames
from sact_mm.video.live import LiveSource
from tests.helpers import encode
from tests.video.senders import FRAMES, http, piped, request, rtsp, served, watch

PART = b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"


def jpegs(multipart, padding=5000):
    """Return each frame as it is sent. Zeros pad it, since FFmpeg knows a large JPEG at once and a tiny one late."""
    pictures = [each[:-2] + bytes(padding) + each[-2:] for each in map(simplejpeg.encode_jpeg, FRAMES)]
    return [PART % (len(each), each) for each in pictures] if multipart else pictures


def send_steadily(stream, parts, period):
    """Return when each part was sent."""
    sent = []
    for part in parts:
        stream.write(part)
        stream.flush()
        sent.append(time.monotonic())
        time.sleep(period)
    return sent


@pytest.mark.parametrize("jump", [-3600, -30, 30, 3600])
def test_a_camera_whose_clock_is_set_keeps_its_times(jump):
    stamps = [at / 10 + (jump if at >= 25 else 0) for at in range(50)]
    with served(rtsp(stamps)) as host:
        numbers, times, _ = watch(LiveSource(f"rtsp://{host}/main", max_lag=60))
    assert numbers == list(range(50)) and times == sorted(times)
    assert times[-1] - times[9] == pytest.approx(4, abs=0.5)


def test_a_silence_in_which_a_cameras_clock_is_set_still_counts():
    stamps = [at / 25 - (3600 if at >= 45 else 0) for at in range(50)]
    started = threading.Event()

    def pause(index):
        if index == 45:
            started.wait(20)
            time.sleep(1)

    with served(rtsp(stamps, pause)) as host:
        times = watch(LiveSource(f"rtsp://{host}/main", max_lag=60), started.set)[1]
    assert 0.5 < times[45] - times[44] < 20


@pytest.mark.parametrize(("suffix", "gap", "kept"), [("ts", 30, 30), ("ts", 7200, 0), ("mkv", 7200, 7200)])
def test_a_gap_in_a_pipe_is_kept_unless_it_is_a_seam(monkeypatch, suffix, gap, kept):
    ticks = [at + (25 * gap if at >= 25 else 0) for at in range(50)]
    data = encode(Path(f"gap.{suffix}"), FRAMES, "libx264", options={"bf": "0"}, times=ticks).read_bytes()
    with piped(monkeypatch, lambda pipe, _: pipe.write(data)):
        _, times, error = watch(LiveSource("-"))
    assert error is None and times == pytest.approx([at / 25 + (kept if at >= 25 else 0) for at in range(50)])


def test_recordings_joined_in_a_pipe_are_timed_as_in_a_file(monkeypatch):
    late = encode(Path("late.ts"), FRAMES, "libx264", times=range(90000, 90050)).read_bytes()
    data = late + encode(Path("early.ts"), FRAMES, "libx264").read_bytes()
    Path("both.ts").write_bytes(data)
    with piped(monkeypatch, lambda pipe, _: pipe.write(data)):
        times = watch(LiveSource("-"))[1]
    assert len(times) == 100 and times == pytest.approx([frame.start for frame in iter_frames("both.ts")])


@pytest.mark.parametrize(("way", "padding"), [("http", 5000), ("http", 0), ("pipe", 5000)])
def test_bare_jpegs_are_timed_as_they_arrive(monkeypatch, way, padding):
    parts, sent = jpegs(multipart=False, padding=padding)[:14], []

    def answer(stream, _):
        request(stream)
        stream.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        sent.extend(send_steadily(stream, [b"%x\r\n%b\r\n" % (len(part), part) for part in parts], 0.12))
        stream.write(b"0\r\n\r\n")

    if way == "http":
        with served(answer) as host:
            numbers, times, error = watch(LiveSource(f"http://{host}/", max_lag=60))
    else:
        with piped(monkeypatch, lambda pipe, _: sent.extend(send_steadily(pipe, parts, 0.12))):
            numbers, times, error = watch(LiveSource("-", max_lag=60))
    assert (numbers, error) == (list(range(14)), None)
    assert times == pytest.approx(np.array(sent) - sent[0], abs=0.4)  # At 25 a second, the last is over 1 s early.


@pytest.mark.parametrize("multipart", [False, True])
def test_a_file_of_jpegs_is_timed_as_a_file_and_loses_nothing(monkeypatch, multipart):
    data = b"".join(jpegs(multipart))
    with served(http(data, f"Content-Length: {len(data)}\r\n")) as host:
        downloaded = watch(LiveSource(f"http://{host}/", max_lag=0))
    with piped(monkeypatch, lambda pipe, _: pipe.write(data)):
        from_pipe = watch(LiveSource("-", max_lag=0))
    for numbers, times, _ in (downloaded, from_pipe):
        assert numbers == list(range(50)) and times == pytest.approx([at / 25 for at in range(50)])


@pytest.mark.parametrize("multipart", [False, True])
def test_a_consumer_that_falls_behind_a_fast_web_camera_skips_frames(multipart):
    finished = threading.Event()

    def answer(stream, _):
        request(stream)
        stream.write(b"HTTP/1.0 200 OK\r\n\r\n")
        send_steadily(stream, jpegs(multipart), 1 / 50)
        time.sleep(0.2)
        finished.set()

    with served(answer) as host:
        source = LiveSource(f"http://{host}/", max_lag=0.1)
        numbers = watch(source, lambda: finished.wait(20))[0]
    assert source.dropped == source.received - len(numbers) > 40
