"""Passwords leave addresses, and everything else stays."""

import string
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.utils.addresses import hide_passwords


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        (" RTMP://me:secret@camera:1935/live", " RTMP://***@camera:1935/live"),
        ("svn+ssh://me@work.example:12/a#b?c@d@camera/x", "svn+ssh://***@camera/x"),
        ("/data/rtsp:/me:secret@camera does not exist.", "/data/rtsp:/***@camera does not exist."),
        ("rtsp://me:two words@camera/x and a@2x.mp4", "rtsp://***@camera/x and a@2x.mp4"),
        ("'rtsp://a:b@one', 'rtsp://:d@two' a@2x.mp4", "'rtsp://***@one', 'rtsp://***@two' a@2x.mp4"),
        ("https://secret@host/a.mp4", "https://***@host/a.mp4"),
        ("me:secret@192.0.2.7/live", "***@192.0.2.7/live"),
        ("http://host/a?user=me&password=a#b&c&channel=2", "http://host/a?user=me&password=***&channel=2"),
        ("Got 'http:/host/a?PWD=secret'.", "Got 'http:/host/a?PWD=***'."),
        ("srt://host:9000?passphrase=a&access_token=b", "srt://host:9000?passphrase=***&access_token=***"),
        ("rtsp://host/user=me_password=secret", "rtsp://host/user=me_password=***"),
        ("http://host:80/a?pwd=one@two", "http://***"),
        ("rtsp://me:one?token=two@host", "rtsp://***"),
    ],
)
def test_secrets_are_masked_once(text, hidden):
    assert hide_passwords(text) == hidden == hide_passwords(hidden)


@pytest.mark.parametrize(
    "text",
    [
        "clips/12:30@gym #1?.mp4",
        "token=3/password=reset.mp4",
        r"C:\clips\12:30@gym.mp4",
        "C:/Users/me@work/key=1.mp4",
        "takes:/me@home.mp4",
        "https://host/@channel/a.mp4?start=3",
        "Part of rtsp://camera:554. They are in a@2x.json.",
        "Part of rtsp://[::1]:554 is in a@2x.json.",
        "The model is behind rtsp://camera: see a@2x.json.",
        "sact_mm::sact_tiny.py",
    ],
)
def test_other_names_stay(text):
    assert hide_passwords(text) == text


@given(password=st.text(string.ascii_letters + string.digits + string.punctuation, min_size=1))
def test_any_password_is_masked_also_in_a_path(password):
    for form in (str, PurePosixPath, PureWindowsPath):
        hidden = hide_passwords(f"Cannot read {form(f'rtmp://me:{password}@camera/live')} now.")
        assert hidden == f"Cannot read {form('rtmp://***@camera/live')} now."
