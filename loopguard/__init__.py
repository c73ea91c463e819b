"""A durable guard against chat bots that answer each other forever."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopguard import adapters
    from loopguard._config import Config, Setting
    from loopguard._database import Database
    from loopguard._guard import Guard
    from loopguard._model.decisions import Decision, Notice, NoticeKind, Reason
    from loopguard._model.errors import ConfigError, GatewayError, InputError, LoopguardError, StoreError
    from loopguard._model.facts import PairFacts
    from loopguard._model.reports import (
        HistoryEntry,
        HistoryKind,
        Hold,
        Mark,
        MarkKind,
        PairStatus,
        Pruned,
        Released,
        State,
        Usage,
    )
    from loopguard._model.scope import Filters, Scope
    from loopguard._model.settings import Mode, Settings
    from loopguard._replay import PairReplay, Replay, Totals

__version__ = "0.2.0"
__all__ = [
    "Config",
    "ConfigError",
    "Database",
    "Decision",
    "Filters",
    "GatewayError",
    "Guard",
    "HistoryEntry",
    "HistoryKind",
    "Hold",
    "InputError",
    "LoopguardError",
    "Mark",
    "MarkKind",
    "Mode",
    "Notice",
    "NoticeKind",
    "PairFacts",
    "PairReplay",
    "PairStatus",
    "Pruned",
    "Reason",
    "Released",
    "Replay",
    "Scope",
    "Setting",
    "Settings",
    "State",
    "StoreError",
    "Totals",
    "Usage",
    "adapters",
]

_LIGHTEST_FIRST = (
    *(f"_model.{name}" for name in ("errors", "facts", "scope", "decisions", "reports", "settings")),
    *("_config", "_database", "_guard", "_replay"),
)

if not TYPE_CHECKING:
    # Names load on first use, so that `loopguard --help` does not pay for SQLAlchemy.
    def __getattr__(name: str) -> object:
        if name == "adapters":
            return import_module("loopguard.adapters")
        if name in __all__:
            for module in _LIGHTEST_FIRST:
                if value := getattr(import_module(f"loopguard.{module}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'loopguard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
