import pytest


@pytest.fixture
def without_workers(monkeypatch):
    """A mix that cleans has many rounds, and a fork for each would take most of a test's time."""
    monkeypatch.setattr("tokshard.runner.pool._can_fork", lambda: False)
