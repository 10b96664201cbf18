"""Live sources: a pipe, and servers that the tests start on loopback."""

import errno
import re
import socket
import threading
import time
import weakref
from pathlib import Path

import av
import numpy as np
import pytest
import simplejpeg

from sact_mm.errors import UserError
from sact_mm.video import VideoError, connection, live, read_frames
from sact_mm.video.live import LiveSource, is_live
from sact_mm.video.live_timing import Pace
from tests.helpers import encode, frame_numbers
from tests.video.senders import FRAMES, SECRET, film, http, piped, request, rtsp, served, watch
from tests.videos import set_matrix


def test_only_explicit_sources_are_live():
    assert all(map(is_live, ["-", "camera:0", "/dev/video2", "rtsp://a/b", "HTTPS://a"]))
    assert not any(map(is_live, ["a.mp4", "0", "camera:", "file:///a.mp4", "concat:a|b", "C://a", Path("-")]))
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
    monkeypatch.setattr(connection, "QUICK_START", {"analyzeduration": "1", "fpsprobesize": "0"})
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
    with served(rtsp([at / 10 for at in range(50)])) as host:
        numbers, times, error = watch(LiveSource(f"rtsp://me:{SECRET}@{host}/main", max_lag=60))
    assert numbers == list(range(50)) and times[-1] - times[9] == pytest.approx(4, abs=0.01)
    assert f"rtsp://{host} broke off" in error and SECRET not in error


@pytest.mark.parametrize("suffix", ["ts", "mkv"])
@pytest.mark.parametrize("headers", ["", "Connection: close\r\n"])
@pytest.mark.parametrize("ending", [b"0\r\n\r\n", b"", b"ff\r\n"], ids=["whole", "between chunks", "inside a chunk"])
def test_a_chunked_stream_is_complete_only_with_its_last_chunk(suffix, headers, ending):
    data = film(suffix)

    def answer(stream, _):
        request(stream)
        stream.write(f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n{headers}\r\n".encode())
        stream.write(b"%x\r\n%b\r\n%b" % (len(data), data, ending))

    with served(answer) as host:
        numbers, _, error = watch(LiveSource(f"http://{host}/a", timeout=2))
    assert numbers == list(range(50))
    if ending.startswith(b"0"):
        assert error is None
    else:
        assert f"http://{host} broke off" in error


def test_a_cameras_frames_outlast_the_drivers_buffers(monkeypatch):
    buffers = []

    class Camera:
        """Lends its memory to the packets and takes it back on closing, as a driver does."""

        def __init__(self, container):
            self.container = container

        def __getattr__(self, name):
            return getattr(self.container, name)

        def demux(self, stream):
            for packet in self.container.demux(stream):
                buffers.append(packet)
                yield packet

        def close(self):
            for packet in buffers:
                if packet.size:
                    packet.update(bytes(packet.size))
            self.container.close()

    path = encode(Path("camera.nut"), FRAMES[:5], "rawvideo", "yuyv422")
    camera = Camera(av.open(str(path)))
    monkeypatch.setattr(av, "open", lambda *_, **__: camera)
    with LiveSource("camera:9", max_lag=60) as source:
        frames = list(source)
    source._thread.join(5)
    assert frame_numbers([frame.pixels() for frame in frames]) == list(range(5))
    assert [frame.start for frame in frames] == pytest.approx([at / 25 for at in range(5)])


def test_an_unplugged_camera_has_its_buffers_back_before_it_is_closed(monkeypatch):
    """Freeing a buffer after the camera has closed would call into memory that is gone."""
    lent, still_lent = [], []

    def lend(packet):
        buffer = np.frombuffer(bytes(packet), np.uint8)
        lent.append(weakref.ref(buffer))
        return av.Packet(buffer)

    class Camera:
        def __getattr__(self, name):
            return getattr(container, name)

        def demux(self, stream):
            yield from (lend(packet) for packet in container.demux(stream) if packet.size)
            raise OSError(errno.ENODEV, "No such device")

        def close(self):
            still_lent.append(sum(each() is not None for each in lent))
            container.close()

    container = av.open(str(encode(Path("camera.nut"), FRAMES[:5], "rawvideo", "yuyv422")))
    monkeypatch.setattr(av, "open", lambda *_, **__: Camera())
    source = LiveSource("camera:9", max_lag=60)
    numbers, _, error = watch(source)
    source._thread.join(5)
    assert numbers == list(range(5)) and "camera:9 broke off: No such device" in error and still_lent == [0]
