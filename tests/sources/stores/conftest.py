import pytest

from tokshard import storage


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(storage, "FIRST_PAUSE", 0.0001)
