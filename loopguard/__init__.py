"""A durable guard against chat bots that answer each other forever."""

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

__version__ = "0.3.0"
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
