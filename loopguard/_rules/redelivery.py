"""Redelivery: one event that keeps coming back, as in a crash loop. Platforms retry, so a few are allowed."""

from loopguard._model.findings import Finding
from loopguard._model.message import Message
from loopguard._model.state import Deliveries
from loopguard._model.time import HOUR

MAX_ANSWERS = 3
MAX_DELIVERIES = 10
_IN_A_ROW_MS = HOUR

_ANSWERED = "we had answered that same event {times}"
_DELIVERED = "that same event had been delivered {times}"


def check(message: Message, earlier: Deliveries | None, reports_replies: bool) -> Finding | None:
    if earlier is None or message.facts.edited:
        return None
    if earlier.answers >= MAX_ANSWERS:
        return _finding(_ANSWERED, earlier.answers, cost=None)
    # This catches a host that dies before each answer. On an account that reports no replies it must not
    # apply, since there the verdicts are promised to be exactly the pair budget's.
    if reports_replies and count_in_a_row(message, earlier) >= MAX_DELIVERIES:
        return _finding(_DELIVERED, earlier.count, cost=0)
    return None


def count_in_a_row(message: Message, earlier: Deliveries | None) -> int:
    """The deliveries before this one. A redelivery keeps its timestamp, so this goes by the local clock."""
    return earlier.count if earlier and message.now_ms - earlier.delivered_ms <= _IN_A_ROW_MS else 0


def _finding(words: str, count: int, cost: float | None) -> Finding:
    return Finding("stop", "runaway_redelivery", "bot_in_conversation", "refuse", words, count, cost)
