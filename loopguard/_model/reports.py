"""What a database reports to its operator."""

from dataclasses import dataclass, field
from typing import Literal

from loopguard._model.decisions import Notice, Reason
from loopguard._model.scope import Scope

State = Literal["held", "stopped", "cooldown", "filtered", "ok"]
HistoryKind = Literal[
    "trip",
    "stop",
    "would_stop",
    "hold",
    "release",
    "warning",
    "suspect",
    "blind",
    "backstop",
    "withheld",
    "summary",
]
MarkKind = Literal["bot", "exempt", "person"]


@dataclass(frozen=True, slots=True)
class PairStatus:
    channel: str
    account_id: str
    conversation_id: str
    bots: tuple[str, str]
    state: State
    """`filtered`: not stopped, but single messages were lately suppressed."""
    suppressed: bool
    reason: Reason | None
    until_ms: int | None
    used: int
    budget: int
    """0 where no pair budget applies, as to a sender with no bot flag."""
    window_seconds: int
    would_stop: Reason | None
    """The runaway rule that would stop this pair now, were it enforced."""
    updated_ms: int
    turns: int
    """How much of the allowance is used, in the place where the pair has used most."""
    max_turns: int | None
    """None where the runaway rules do not apply."""
    bot_names: tuple[str | None, str | None]
    conversation_name: str | None
    backstop_until_ms: int | None
    """When OpenClaw's own cooldown should end, if the pair has used up that guard's budget too."""


@dataclass(frozen=True, slots=True)
class Hold:
    scope: Scope
    since_ms: int
    until_ms: int | None
    suppressed: int
    warnings: tuple[str, ...] = field(default=(), compare=False)
    """On a new hold: why it may hold nothing."""


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    kind: HistoryKind
    time_ms: int
    """The event's own time, except for a hold or a release."""
    channel: str | None
    account_id: str | None
    conversation_id: str | None
    bots: tuple[str, ...]
    reason: Reason | None = None
    until_ms: int | None = None
    settings: dict[str, int | float] | None = None
    suppressed: int = 0
    """Messages suppressed; for `would_stop`, those that would have been."""
    notice: Notice | None = None
    """What the operator was told; None if that had been told before, or went into a summary."""


@dataclass(frozen=True, slots=True)
class Usage:
    """The last day's turns with one bot in one conversation, forgiven ones included."""

    channel: str
    account_id: str
    conversation_id: str
    conversation_name: str | None
    bot_id: str
    bot_name: str | None
    turns: int
    """Messages that we answered, or ran the model on without posting."""
    cost: float | None
    silent_runs: int = 0
    """Those of `turns` that posted nothing."""


@dataclass(frozen=True, slots=True)
class Mark:
    channel: str
    sender_id: str
    kind: MarkKind


@dataclass(frozen=True, slots=True)
class Released:
    pairs: int
    """Pairs whose budget and allowance were refilled."""
    suppressions: int
    """Those among them that were in a cooldown or stopped."""
    holds: tuple[Hold, ...]
    still_held: tuple[Hold, ...]
    """Wider holds that still apply to some of the selection."""
    backstop_until_ms: int | None = None
    """When OpenClaw's own cooldown, which no release lifts, should end for all of the selection."""


@dataclass(frozen=True, slots=True)
class Pruned:
    rows: int
    bytes_before: int
    bytes_after: int
