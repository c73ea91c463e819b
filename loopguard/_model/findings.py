"""What a rule returns."""

from typing import Literal

from msgspec import Struct

from loopguard._model.decisions import NoticeKind, Reason

# What a finding is about. A notice is told once for each subject, and names it as the thing to release.
Subject = Literal["bot_in_place", "bot_in_conversation", "conversation", "bot", "account"]
Effect = Literal[
    "stop",  # suppress this sender in this place for a while
    "refuse",  # suppress this one message
    "tell",  # suppress nothing
]


class Finding(Struct, frozen=True, gc=False):
    kind: NoticeKind
    reason: Reason | None
    subject: Subject
    effect: Effect
    # What happened, in the notice's words. It may use {who} and {account}, and `turns` in four forms:
    # {turns} ("3"), {times} ("3 times"), {answers} ("3 answers") and {messages} ("3 messages").
    words: str
    turns: int
    cost: float | None = 0  # None asks for the cost of the subject's latest `turns` turns to be added up
    not_before_ms: int = 0  # the latest event time behind the finding; a stop begins no earlier
    stop_ms: int | None = None  # if not `stopSeconds`
    stage: str | None = None  # findings that differ only in this are each told once
    # Other findings that would tell the same story. If one of those has been told, this one is not.
    same_news: tuple[tuple[Reason, Subject], ...] = ()
