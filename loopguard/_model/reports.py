"""What an operator selects, and what the guard reports back."""

from dataclasses import astuple, dataclass
from typing import Literal, TypedDict

from loopguard._model.errors import InputError
from loopguard._model.facts import Reason, as_channel, as_id, printable

State = Literal["held", "stopped", "cooldown", "filtered", "ok"]
Kind = Literal["trip", "stop", "would_stop", "hold", "release"]


class Filters(TypedDict, total=False):
    """The keywords that select pairs. One that is left out matches everything."""

    channel: str | None
    account: str | int | None
    conversation: str | int | None
    bot: str | int | None


@dataclass(frozen=True, slots=True)
class Scope:
    """Some bot traffic. None stands for any; `bot` is either side of a pair."""

    channel: str | None = None
    account: str | None = None
    conversation: str | None = None
    bot: str | None = None

    @classmethod
    def of(cls, filters: Filters) -> "Scope":
        for name in filters.keys() - Filters.__annotations__.keys():
            raise InputError(f"{name!r} is not a filter. They are channel, account, conversation and bot.")
        if filters.get("channel") is not None:
            as_channel(filters["channel"])
        return cls(**{name: None if value is None else as_id(value, name) for name, value in filters.items()})

    def covers(self, other: "Scope") -> bool:
        return all(mine in (None, theirs) for mine, theirs in zip(astuple(self), astuple(other), strict=True))

    def includes(self, channel: str, account: str, conversation: str, bots: tuple[str, str]) -> bool:
        return (
            self.channel in (None, channel)
            and self.account in (None, account)
            and self.conversation in (None, conversation)
            and self.bot in (None, *bots)
        )

    def __str__(self) -> str:
        parts = [f"{name} {value}" for name in Filters.__annotations__ if (value := getattr(self, name))]
        return printable(", ".join(parts)) or "all bot traffic"


@dataclass(frozen=True, slots=True)
class PairStatus:
    channel: str
    account_id: str
    conversation_id: str
    bots: tuple[str, str]
    state: State
    """`filtered`: new messages pass, but redelivered ones are suppressed."""
    suppressed: bool
    reason: Reason | None
    until_ms: int | None
    used: int
    budget: int
    window_seconds: int
    would_stop: Reason | None
    """The runaway rule that would stop this pair now, were it enforced."""
    updated_ms: int


@dataclass(frozen=True, slots=True)
class Hold:
    scope: Scope
    since_ms: int
    until_ms: int | None
    suppressed: int


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    kind: Kind
    time_ms: int
    """The event's own time, for a trip or a stop."""
    channel: str | None
    account_id: str | None
    conversation_id: str | None
    bots: tuple[str, ...]
    reason: Reason | None = None
    until_ms: int | None = None
    settings: dict[str, int] | None = None
    suppressed: int = 0
    """Messages suppressed; for `would_stop`, those that would have been."""


@dataclass(frozen=True, slots=True)
class Released:
    pairs: int
    """Pairs whose budget was refilled."""
    suppressions: int
    """Those among them that were in a cooldown or stopped."""
    holds: tuple[Hold, ...]
    still_held: tuple[Hold, ...]
    """Wider holds that still apply to some of the selection."""


@dataclass(frozen=True, slots=True)
class Pruned:
    rows: int
    bytes_before: int
    bytes_after: int
