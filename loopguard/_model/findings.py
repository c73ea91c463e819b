"""What a rule returns, and what the engine makes of it."""

from typing import Literal

from msgspec import Struct

from loopguard._model.decisions import Decision, NoticeKind, Reason
from loopguard._model.state import Suppression

# What a finding is about. A notice is told once for each, and names it as the thing to release.
Subject = Literal["bot_in_place", "bot_in_conversation", "conversation", "bot", "account"]
# To stop the bot in this place for a while; to refuse this one message; or only to tell the operator.
Effect = Literal["stop", "refuse", "tell"]


class Finding(Struct, gc=False):
    kind: NoticeKind
    reason: Reason | None
    subject: Subject
    effect: Effect
    turns: int
    cost: float = 0
    not_before_ms: int = 0  # the latest event time behind the finding; a stop begins no earlier
    stop_ms: int | None = None  # if not `stopSeconds`


class Verdict(Struct, gc=False):
    """The decision, with all that is to be saved and told."""

    decision: Decision
    under: tuple[Suppression, ...] = ()  # those that it counts against, new ones included
    findings: tuple[tuple[Finding, Suppression | None], ...] = ()  # each with the suppression that it began
    replaced: tuple[Suppression, ...] = ()  # cooldowns that give way to a new one
    spent: bool = False  # the pair budget took part, so the pair may have changed
    watched: bool = False  # a runaway rule would have suppressed it
