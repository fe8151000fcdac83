import socket

import pytest

from tokshard.storage import retries


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.0001)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Fails a test before it reaches a real host, as it would if a library ignored our mock."""
    look_up = socket.getaddrinfo

    def guarded(host, *rest, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a test tried to reach {host}")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
