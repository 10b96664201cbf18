import pytest


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    """Keep the tests' connections on loopback."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
