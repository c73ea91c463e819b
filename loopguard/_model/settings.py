"""The settings in force for one conversation."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["off", "watch", "enforce"]


@dataclass(frozen=True, slots=True)
class Settings:
    enabled: bool = True
    max_events_per_window: int = 20
    window_seconds: int = 60
    cooldown_seconds: int = 60
    bot_ids: frozenset[str] = frozenset()
    exempt_ids: frozenset[str] = frozenset()
    runaway_mode: Mode = "watch"
    max_turns: int = 44
    max_repetitive_turns: int = 8
    quiet_seconds: int = 180
    stop_seconds: int = 600
