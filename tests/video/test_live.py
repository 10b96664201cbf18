"""Live sources: a pipe, and servers that the tests start on loopback."""

import os
import re
import socket
import struct
import sys
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import pytest
import simplejpeg

from sact_mm.errors import UserError
from sact_mm.video import VideoError, inlets, live, read_frames
from sact_mm.video.live import LiveSource, Pace, is_live
from tests.helpers import encode, frame_numbers, numbered_frames
from tests.videos import set_matrix

FRAMES = numbered_frames(50)
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)


def film(suffix="ts", frames=FRAMES):
    return encode(Path(f"film.{suffix}"), frames, "libx264", options={"g": "10", "bf": "2"}).read_bytes()


@contextmanager
def in_background(work):
    """Run ``work(done)`` in a thread; the event is set when the block ends."""

    def quietly():
        with suppress(OSError):
            work(done)

    done, thread = threading.Event(), threading.Thread(target=quietly, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(10)


@contextmanager
def piped(monkeypatch, send):
    reader, writer = os.pipe()

    def work(done):
        with open(writer, "wb") as pipe:
            send(pipe, done)

    with in_background(work), open(reader, "rb") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield


@contextmanager
def served(answer):
    """Answer one connection, and yield its host and port."""

    def work(done):
        with server.accept()[0] as connection, connection.makefile("rwb") as stream:
            answer(stream, done)

    with socket.create_server(("127.0.0.1", 0)) as server, in_background(work):
        yield f"127.0.0.1:{server.getsockname()[1]}"


def request(stream):
    return b"".join(iter(lambda: stream.readline().lstrip(b"\r\n"), b"")).decode()


def http(body, headers="", status="200 OK", *, stall=False):
    def answer(stream, done):
        request(stream)
        stream.write(f"HTTP/1.1 {status}\r\n{headers}Connection: close\r\n\r\n".encode() + body)
        stream.flush()
        done.wait(30 * stall)

    return answer


def watch(source, each=lambda: None):
    """Return the frames' numbers and times, and the whole traceback of the error, if any."""
    numbers, times = [], []
    try:
        with source:
            for frame in source:
                numbers += frame_numbers([frame.pixels()])
                times.append(frame.start)
                each()
    except VideoError as error:
        return numbers, times, "".join(traceback.format_exception(error))
    return numbers, times, None


def test_only_explicit_sources_are_live():
    assert all(map(is_live, ["-", "camera:0", "/dev/video2", "rtsp://a/b", "HTTPS://a"]))
    assert not any(map(is_live, ["a.mp4", "0", "camera:", "file:///a.mp4", "concat:a|b", "udp://a", Path("-")]))
    with pytest.raises(UserError, match="A live source is"):
        LiveSource("a.mp4")
    assert re.search("camera:987 cannot be opened", watch(LiveSource("camera:987"))[2])


@pytest.mark.parametrize("suffix", ["ts", "mkv", "nut", "h264"])
def test_a_file_piped_in_loses_nothing_to_a_slow_consumer(monkeypatch, suffix):
    monkeypatch.setattr(live, "BUFFER_PACKETS", 8)
    data, source, held = film(suffix), LiveSource("-", max_lag=0), []
    with piped(monkeypatch, lambda pipe, _: pipe.write(data)):
        numbers, times, error = watch(source, lambda: (time.sleep(0.002), held.append(len(source._packets))))
    assert (numbers, error, source.dropped, source.received) == (list(range(50)), None, 0, 50)
    assert times == pytest.approx([index / 25 for index in range(50)]) and max(held) <= 8


def test_a_consumer_that_falls_behind_a_live_pipe_skips_frames_and_counts_them(monkeypatch):
    monkeypatch.setattr(Pace, "PATIENCE", 0.2)
    monkeypatch.setattr(inlets, "QUICK_START", {"analyzeduration": "1", "fpsprobesize": "0"})
    sent = threading.Event()

    def send(pipe, _):
        pipe.write(b"YUV4MPEG2 W144 H96 F100:1 C444\n")
        for frame in FRAMES:
            planes = av.VideoFrame.from_ndarray(frame, format="rgb24").to_ndarray(format="yuv444p", threads=1)
            time.sleep(0.015)
            pipe.write(b"FRAME\n" + planes.tobytes())
            pipe.flush()
        time.sleep(0.3)
        sent.set()

    source = LiveSource("-", max_lag=0.1)
    with piped(monkeypatch, send):
        numbers, times, error = watch(source, lambda: sent.wait(20))
    assert (numbers[0], numbers[-1], error) == (0, 49, None)
    assert source.dropped == 50 - len(numbers) > 40 and times == pytest.approx([each / 100 for each in numbers])


def test_a_live_source_is_told_from_a_fast_one():
    def verdicts(waits):
        pace = Pace()
        return [pace.note(0.04, wait, wait) or pace.live for wait in waits]

    assert verdicts([0.04] * 50)[-1] and verdicts([0] * 500 + [0.02, 0.06] * 30)[-1], "steady, also after a backlog"
    assert all(verdicts(([2] + [0] * 49) * 5)[150:]), "in bursts"
    assert not any(verdicts([0.001] * 5000)) and not any(verdicts([0.025] * 5000)), "faster than real time"
    assert not any(verdicts([0] * 100 + [8] + [0] * 500)), "a file that pauses once"


@pytest.mark.parametrize("count", [5, 50])
def test_a_stalled_pipe_gives_all_that_came_and_the_reason(monkeypatch, count):
    data = film(frames=FRAMES[:count])
    with piped(monkeypatch, lambda pipe, done: (pipe.write(data), pipe.flush(), done.wait(30))):
        numbers, _, error = watch(LiveSource("-", timeout=0.3))
    assert numbers == list(range(count)) and "standard input has stalled: no video came for 0.3 s" in error


def test_leaving_early_ends_the_thread(monkeypatch):
    data = film()
    with piped(monkeypatch, lambda pipe, done: (pipe.write(data), pipe.flush(), done.wait(30))):
        with LiveSource("-") as source:
            next(iter(source))
        source._thread.join(5)
        assert not source._thread.is_alive()


@pytest.mark.parametrize("data", [b"", b"Hello\n" * 100, b"ffconcat version 1.0\nfile film.ts\n"])
def test_a_pipe_without_video_is_named_and_leads_to_no_file(monkeypatch, data):
    film()
    with piped(monkeypatch, lambda pipe, _: pipe.write(data)):
        numbers, _, error = watch(LiveSource("-"))
    assert not numbers and re.search("standard input cannot be opened.*-f mpegts", error)


def test_an_address_is_shown_as_a_file_is():
    data = set_matrix(encode(Path("a.mp4"), FRAMES[:9, :, ::-1]), -1, 0, 0, 1).read_bytes()
    with served(http(data, f"Content-Length: {len(data)}\r\n")) as host:
        numbers, _, error = watch(LiveSource(f"http://{host}/a.mp4"))
    assert (numbers, error) == (list(range(9)), None)


@pytest.mark.parametrize(("stall", "reason"), [(False, "broke off"), (True, "has stalled")])
def test_a_server_that_fails_gives_what_came_and_the_reason(stall, reason):
    data = film()
    with served(http(data, f"Content-Length: {2 * len(data)}\r\n", stall=stall)) as host:
        numbers, _, error = watch(LiveSource(f"http://me:{SECRET}@{host}/a?key={SECRET}", timeout=0.5 if stall else 10))
    assert numbers[:45] == list(range(45)) and f"http://{host} {reason}" in error and SECRET not in error


def test_a_refusal_is_named_without_the_password():
    with served(http(b"", status="404 Not Found")) as host:
        error = watch(LiveSource(f"http://me:{SECRET}@{host}/{SECRET}"))[2]
    assert re.search(f"http://{host} cannot be opened: .*404", error) and SECRET not in error
    for rest in (
        "me:{0}/x@host/a",
        "me:{0}#1@host",
        "me:p@{0}@host",
        "host/user=me&password={0}",
        "h/?p=a@{0}",
        "me:{0}",
    ):
        assert SECRET not in LiveSource("rtsp://" + rest.format(SECRET)).name


def test_a_served_playlist_leads_nowhere():
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.setblocking(False)
        text = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nhttp://127.0.0.1:{other.getsockname()[1]}/a.ts\n"
        with served(http(text.encode())) as host:
            assert "not a page or a playlist" in watch(LiveSource(f"http://{host}/a.m3u8", timeout=2))[2]
        Path("a.m3u8").write_text(text)
        with pytest.raises(VideoError, match=r"a\.m3u8"):
            read_frames("a.m3u8", [0])
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_web_cameras_jpegs_are_timed_as_they_arrive():
    def answer(stream, _):
        request(stream)
        stream.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=cut\r\n\r\n")
        for index, frame in enumerate(FRAMES[:30]):
            if index == 29:
                first.wait(20)
                time.sleep(0.2)
            jpeg = simplejpeg.encode_jpeg(frame)
            stream.write(b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg))
            stream.flush()

    first = threading.Event()
    with served(answer) as host:
        numbers, times, _ = watch(LiveSource(f"http://{host}/stream", max_lag=60), first.set)
    assert numbers == list(range(30)) and times[-1] >= 0.2 and times != pytest.approx([at / 25 for at in range(30)])


def test_an_rtsp_camera_is_read_until_it_hangs_up():
    units = re.split(b"\0?\0\0\1", encode(Path("a.h264"), FRAMES, "libx264", options={"bf": "0"}).read_bytes())[1:]
    session = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
    extra = {
        "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(session)}\r\n\r\n{session}",
        "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    def answer(stream, _):
        method, shown = "", 0
        while method != "PLAY":
            text = request(stream)
            method, number = text.split()[0], re.search(r"CSeq: (\d+)", text)[1]
            stream.write((f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\n" + extra.get(method, "\r\n")).encode())
            stream.flush()
        for at, unit in enumerate(units):
            picture = unit[0] & 31 in (1, 5)
            header = struct.pack(">BBHII", 0x80, 96 + 128 * picture, at + 1, 9000 + 9000 * shown, 7)
            stream.write(b"$\0" + struct.pack(">H", len(header + unit)) + header + unit)
            shown += picture

    with served(answer) as host:
        numbers, times, error = watch(LiveSource(f"rtsp://me:{SECRET}@{host}/main", max_lag=60))
    assert numbers == list(range(50)) and times[-1] - times[9] == pytest.approx(4, abs=0.01)
    assert f"rtsp://{host} broke off" in error and SECRET not in error
