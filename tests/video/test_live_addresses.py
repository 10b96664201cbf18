"""Network addresses: passwords, schemes, proxies and certificates."""

import base64
import shutil
import socket
import ssl
import subprocess
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sact_mm.errors import UserError
from sact_mm.video import VideoError, iter_frames
from sact_mm.video.live import LiveSource, is_live
from tests.video.senders import ASK_FOR_LOGIN, SECRET, film, http, request, rtsp, served, watch

STAMPS = [at / 25 for at in range(50)]


def serve_film(heard):
    data = film()

    def answer(stream, _):
        heard.append(request(stream))
        stream.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(data), data))

    return answer


def refusal(address):
    """Return the whole traceback, and check that the password is in no part of it."""
    with pytest.raises(UserError) as caught:
        LiveSource(address)
    text = "".join(traceback.format_exception(caught.value))
    assert SECRET not in text
    return text


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
@pytest.mark.parametrize("password", ["a#b", "a/b", "a?b", "a@b", "P@ss#1", "12#3", "a b+é:%", "/?#@"])
@pytest.mark.parametrize("escaped", [False, True])
def test_the_server_gets_the_password_as_it_was_meant(scheme, password, escaped):
    heard = []
    if scheme == "http":
        answers = [http(b"", ASK_FOR_LOGIN, "401 Unauthorized"), serve_film(heard)]
    else:
        answers = [rtsp(STAMPS, heard=heard)]
    with served(*answers) as host:
        source = LiveSource(f"{scheme}://me:{quote(password, safe='') if escaped else password}@{host}/a?b=c")
        assert source.name == f"{scheme}://{host}"  # Checked first, so that no other host is ever asked.
        numbers = watch(source)[0]
    assert numbers and "/a?b=c" in heard[-1].splitlines()[0]
    assert f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}\r\n" in heard[-1]


@given(st.text("a1.:/?#@% [", max_size=8), st.sampled_from(["camera.local", "192.0.2.7:554", "[::1]"]))
def test_any_password_leads_to_the_right_host_or_is_refused(password, host):
    try:
        name = LiveSource(f"rtsp://me:{password}@{host}/main").name
    except UserError as error:
        name = str(error)
    assert name == f"rtsp://{host}" or "%2F" in name


@pytest.mark.parametrize("rest", ["me:p@{}/x@host/a", "{}:123/x@host", "me:{}@host/?mail=a@b", "me:{}", ""])
def test_an_unclear_address_is_refused_with_how_to_write_it(rest):
    assert "%2F" in refusal("rtsp://" + rest.format(SECRET))


@pytest.mark.parametrize(
    ("rest", "host"),
    [
        ("host/user=me&password={}", "host"),
        ("host/?p=a@{}", "host"),
        ("me:{}@192.0.2.7:80/?mail=a@b", "192.0.2.7:80"),
        ("me@example.org:{}/@host", "host"),
    ],
)
def test_an_address_is_named_by_its_host(rest, host):
    assert LiveSource("http://" + rest.format(SECRET)).name == f"http://{host}"


@pytest.mark.parametrize("form", [" http://{}/a", "HTTP://{}/a", "http://{}/a\r\n"])
def test_spaces_around_an_address_and_capitals_do_no_harm(form):
    heard = []
    with served(serve_film(heard)) as host:
        assert is_live(form.format(host))
        numbers, _, error = watch(LiveSource(form.format(host)))
    assert (len(numbers), error) == (50, None) and heard[0].startswith("GET /a HTTP")


@pytest.mark.parametrize("scheme", ["rtmp", "srt", "UDP"])
def test_another_protocol_is_refused_with_a_way_round(scheme):
    address = f"{scheme}://me:{SECRET}@camera/{SECRET}"
    assert is_live(address) and f"{scheme.lower()}:// cannot be read" in refusal(address)
    assert "-f mpegts" in refusal(address)


def test_an_address_in_place_of_a_file_is_named_without_its_password():
    with pytest.raises(VideoError, match=r"rtsp://\*\*\*@camera/a is an address.*LiveSource"):
        iter_frames(f"rtsp://me:{SECRET}#1@camera/a")


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """Return a server's context, with a certificate of its own that is trusted."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=camera"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    return context


def tunnel(heard, tls, answer):
    """Play a proxy, and then the server behind it."""

    def proxy(stream, done):
        heard.append(request(stream))
        stream.write(b"HTTP/1.1 200 OK\r\n\r\n")
        stream.flush()
        with tls.wrap_socket(stream.connection, server_side=True) as secure, secure.makefile("rwb") as inner:
            answer(inner, done)

    return proxy


@pytest.mark.parametrize(("variable", "exempt"), [("http_proxy", ""), ("https_proxy", "127.0.0.1")])
def test_https_passes_by_a_proxy_that_is_not_meant_for_it(monkeypatch, tls, variable, exempt):
    monkeypatch.setenv("no_proxy", exempt)
    with socket.create_server(("127.0.0.1", 0)) as proxy, served(serve_film([]), tls=tls) as host:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        numbers, _, error = watch(LiveSource(f"https://{host}/a", timeout=2))
    assert (len(numbers), error) == (50, None)


@pytest.mark.parametrize(("scheme", "variable"), [("https", "https_proxy"), ("rtsps", "http_proxy")])
def test_an_encrypted_stream_passes_through_a_proxy(monkeypatch, tls, scheme, variable):
    heard = []
    answer = serve_film([]) if scheme == "https" else rtsp(STAMPS)
    with socket.create_server(("127.0.0.1", 0)) as silent, served(tunnel(heard, tls, answer)) as proxy:
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv(variable, f"http://{proxy}")
        numbers = watch(LiveSource(f"{scheme}://{host}/a", timeout=2, max_lag=60))[0]
    assert len(numbers) == 50 and heard[0].startswith(f"CONNECT {host} ")


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_an_unknown_certificate_is_refused(monkeypatch, tls, scheme):
    monkeypatch.delenv("SSL_CERT_FILE")
    with served(serve_film([]) if scheme == "https" else rtsp(STAMPS), tls=tls) as host:
        numbers, _, error = watch(LiveSource(f"{scheme}://{host}/a", timeout=2))
    assert not numbers and "SSL_CERT_FILE" in error
