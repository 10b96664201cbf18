"""Taking apart the address of a network stream, whose password may be typed as it is."""

import ipaddress
import os
import re
from typing import NamedTuple
from urllib.parse import quote

from sact_mm.errors import UserError

SCHEMES = ("rtsp", "rtsps", "http", "https")
# One letter before the colon is a Windows drive.
_ADDRESS = re.compile(r"(?!file:)([a-z][a-z\d+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)
_HOST_AND_PATH = re.compile(r"(?P<host>[\w.-]+|\[[\w:.%]+\])(?P<port>:\d+)?(?P<path>[/?].*)?", re.DOTALL)
# A user's name, and perhaps a password. Only the password may hold the characters that end a host.
_LOGIN = re.compile(r"[^:/?#]*(:.*)?", re.DOTALL)
# What an address allows in a login. With % among them, a password that is already escaped stays as it is.
_ALLOWED_IN_LOGIN = "%:!$&'()*+,;="


def is_address(text: str) -> bool:
    """Whether a text names something on a network, by a supported protocol or not."""
    return bool(_ADDRESS.match(text.strip()))


class StreamAddress(NamedTuple):
    """The parts of ``scheme://login@host:port/path``. The port keeps its colon, and the path its query."""

    scheme: str
    login: str
    host: str
    port: str
    path: str

    @classmethod
    def parse(cls, text: str) -> "StreamAddress":
        """Read what the user typed. A refusal repeats only the scheme, since any other part may be a password."""
        match = _ADDRESS.match(text.strip())
        if not match:
            raise UserError("A live source is -, camera:0, /dev/video0, or starts with rtsp://, http:// or https://.")
        scheme = match[1].lower()
        if scheme not in SCHEMES:
            raise UserError(
                f"An address that starts with {scheme}:// cannot be read; rtsp://, rtsps://, http:// and https:// can. "
                "Pipe it in, and give - as the source: ffmpeg -i ADDRESS -c copy -f mpegts -"
            )
        readings = _readings(scheme, match[2])
        # No password looks like an IP address, so what follows one is a path.
        if len(readings) == 1 or (readings and _is_ip_address(readings[0].host)):
            return readings[0]
        raise UserError(
            f"It is not clear which part of the {scheme}:// address is the host. Write it as "
            f"{scheme}://USER:PASSWORD@HOST:PORT/PATH, with %2F for /, %3F for ? and %23 for # in the password, "
            "and %40 for each @ other than the one before the host."
        )

    @property
    def name(self) -> str:
        """What messages call it. The path is left out too, since cameras take passwords anywhere in it."""
        return f"{self.scheme}://{self.host}{self.port}"

    @property
    def url(self) -> str:
        """The whole address for FFmpeg, with the login escaped."""
        login = quote(os.fsencode(self.login), safe=_ALLOWED_IN_LOGIN) + "@" if self.login else ""
        return f"{self.scheme}://{login}{self.host}{self.port}{self.path}"


def _readings(scheme: str, rest: str) -> list[StreamAddress]:
    """List each way to read what follows the scheme: with no login, or with a login that ends at any one @."""
    splits = [("", rest)] + [(rest[:at], rest[at + 1 :]) for at, character in enumerate(rest) if character == "@"]
    readings = []
    for login, after in splits:
        place = _HOST_AND_PATH.fullmatch(after)
        if place and _LOGIN.fullmatch(login):
            readings.append(StreamAddress(scheme, login, place["host"], place["port"] or "", place["path"] or ""))
    return readings


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True
