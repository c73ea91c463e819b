"""A durable guard against chat bots that answer each other forever."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopguard import adapters
    from loopguard._config import Config
    from loopguard._database import Database
    from loopguard._guard import Guard
    from loopguard._model.errors import ConfigError, InputError, LoopguardError, StoreError
    from loopguard._model.facts import Decision, PairFacts
    from loopguard._model.reports import HistoryEntry, Hold, PairStatus
    from loopguard._replay import Replay

__version__ = "0.1.0"
__all__ = [
    "Config",
    "ConfigError",
    "Database",
    "Decision",
    "Guard",
    "HistoryEntry",
    "Hold",
    "InputError",
    "LoopguardError",
    "PairFacts",
    "PairStatus",
    "Replay",
    "StoreError",
    "adapters",
]

if not TYPE_CHECKING:
    # Names load on first use, so that `loopguard --help` does not pay for SQLAlchemy.
    def __getattr__(name: str) -> object:
        if name == "adapters":
            return import_module("loopguard.adapters")
        if name in __all__:
            for module in (
                "model.errors",
                "model.facts",
                "model.reports",
                "config",
                "database",
                "guard",
                "replay",
            ):
                if value := getattr(import_module(f"loopguard._{module}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'loopguard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
