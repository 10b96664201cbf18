"""What sends live video in the tests: a pipe, and servers on loopback."""

import os
import re
import socket
import struct
import sys
import threading
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

from sact_mm.video import VideoError
from tests.helpers import encode, frame_numbers, numbered_frames

FRAMES = numbered_frames(50)
SECRET = "hunter2"
ASK_FOR_LOGIN = 'WWW-Authenticate: Basic realm="camera"\r\n'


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
def served(*answers, tls=None):
    """Give each answer to one connection, and yield the host and port. ``tls`` is a server's ``SSLContext``."""

    def work(done):
        for answer in answers:
            connection = server.accept()[0]
            if tls:
                connection = tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rwb") as stream:
                stream.connection = connection  # For an answer that starts TLS later.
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


def rtsp(stamps, pause=lambda index: None, heard=None):
    """Play a camera that sends a frame for each stamp, in seconds. With a list in ``heard``, it wants a login."""
    path = encode(Path("a.h264"), FRAMES[: len(stamps)], "libx264", options={"bf": "0"})
    units = re.split(b"\0?\0\0\1", path.read_bytes())[1:]
    session = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
    extra = {
        "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(session)}\r\n\r\n{session}",
        "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    def answer(stream, _):
        method, shown = "", 0
        while method != "PLAY":
            text = request(stream)
            if not text:
                return
            method, number = text.split()[0], re.search(r"CSeq: (\d+)", text)[1]
            status, rest = "200 OK", extra.get(method, "\r\n")
            if heard is not None:
                heard.append(text)
                if "Authorization" not in text:
                    status, rest = "401 Unauthorized", ASK_FOR_LOGIN + "\r\n"
            stream.write(f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{rest}".encode())
            stream.flush()
        for at, unit in enumerate(units):
            picture = unit[0] & 31 in (1, 5)
            if picture:
                pause(shown)
            ticks = round(90000 * (5000 + stamps[shown]))
            header = struct.pack(">BBHII", 0x80, 96 + 128 * picture, at + 1, ticks, 7)
            stream.write(b"$\0" + struct.pack(">H", len(header + unit)) + header + unit)
            stream.flush()
            shown += picture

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
