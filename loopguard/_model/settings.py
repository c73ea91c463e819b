"""The settings in force for one conversation."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["off", "watch", "enforce"]
Suspects = Literal["tell", "limit", "enforce"]


@dataclass(frozen=True, slots=True)
class Settings:
    enabled: bool = True
    max_events_per_window: int = 20
    window_seconds: int = 60
    cooldown_seconds: int = 60
    bot_ids: frozenset[str] = frozenset()
    exempt_ids: frozenset[str] = frozenset()
    person_ids: frozenset[str] = frozenset()
    runaway_mode: Mode = "enforce"
    max_turns: int = 100
    max_repetitive_turns: int = 8
    quiet_seconds: int = 180
    stop_seconds: int = 600
    max_turns_per_day: int = 1000
    max_cost_per_day: float | None = None
    suspects: Suspects = "limit"
    # The rest are not keys of the config. `Config` works them out.
    account: "Settings | None" = None  # the account's settings, for the allowances that are wider than a room
    own_allowance: bool = False  # the room raises maxTurns above the account's, and is charged only to itself
    has_pair_budget: bool = True  # false for the runs that OpenClaw's agents cause in each other

    @property
    def counts_turns(self) -> bool:
        return self.enabled and self.runaway_mode != "off"
