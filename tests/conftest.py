import os

import pytest
from freezegun import freeze_time
from hypothesis import settings

from loopguard import Guard
from tests.helpers import Talk, config_with

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may find the real OpenClaw, config or database."""
    for name in list(os.environ):
        if name.startswith("OPENCLAW_") or name in ("LOOPGUARD_DB", "FORCE_COLOR", "NO_COLOR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def db(tmp_path):
    return tmp_path / "state" / "guard.db"


@pytest.fixture
def open_guard(db):
    """Opens guards on `db`, with the given keys as the shared defaults."""
    guards = []

    def opener(timeout=5, **block):
        guards.append(Guard(db, config_with(**block), timeout=timeout))
        return guards[-1]

    yield opener
    for guard in guards:
        guard.close()


@pytest.fixture
def clock():
    with freeze_time("2026-05-28 20:26:40") as frozen:  # helpers.T0
        yield frozen


@pytest.fixture
def talk(open_guard, clock):
    """Starts a `Talk` with the given runaway settings, and a pair budget too large to get in the way."""

    def start(block=None, **runaway):
        return Talk(open_guard(**{"maxEventsPerWindow": 10_000} | (block or {}), runaway=runaway), clock)

    return start
