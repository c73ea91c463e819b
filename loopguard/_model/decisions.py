"""What a guard answers, and what it tells the operator."""

from dataclasses import dataclass, field
from typing import Literal

from loopguard._model.scope import Scope

Reason = Literal[
    "within_budget",
    "duplicate",
    "edit",
    "person",
    "own_message",
    "disabled",
    "exempt",
    "not_a_message",
    "budget_exceeded",
    "cooldown",
    "held",
    "runaway_turns",
    "runaway_crowd",
    "runaway_daily",
    "runaway_silent",
    "runaway_repeats",
    "runaway_redelivery",
    "runaway_flood",  # no rule gives it, but a database migrated from schema 0001 may hold such a stop
    "echo",
    "suspect",
]
NoticeKind = Literal["trip", "stop", "warning", "suspect", "blind", "backstop", "withheld", "summary"]


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the operator should hear of. Each kind, reason and subject is told once."""

    kind: NoticeKind
    reason: Reason | None
    channel: str
    account_id: str
    conversation_id: str
    conversation_name: str | None
    thread_id: str | None
    bot_id: str
    bot_name: str | None
    turns: int
    """The count that the rule went by: mostly, the messages that we answered."""
    cost: float | None
    """What those answers cost, if the host reports costs."""
    time_ms: int
    until_ms: int | None
    suppressing: bool
    """Whether a message was suppressed. False for a `stop` in `watch` mode."""
    scope: Scope
    """The selection to give `release`."""
    summary: str
    """What happened, in a sentence."""
    text: str
    """The summary, then how to resume or silence it."""


@dataclass(frozen=True, slots=True)
class Decision:
    """A verdict. It is true when `should_reply` is: answer the message only then."""

    should_reply: bool
    suppressed: bool
    reason: Reason
    remaining: int | None = None
    """Budget left after this event; None where no budget applies."""
    cooldown_until_ms: int | None = None
    """When the suppression ends; None if there is none, for a hold with no end, and for a single message."""
    tripped: bool = False
    """True only for the event that began a suppression."""
    notice: Notice | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return self.should_reply


PERSON = Decision(True, False, "person")
OWN_MESSAGE = Decision(False, False, "own_message")
NOT_A_MESSAGE = Decision(False, False, "not_a_message")
