"""A host that never reports its replies leaves the runaway rules blind, and the operator should know."""

from loopguard._model.findings import Finding
from loopguard._model.message import Message
from loopguard._model.state import Day, Evidence

HEARD_WITHOUT_REPLY = 300


def is_counting(day: Day) -> bool:
    """Counting stops at the limit, so that it does not cost every later message a write."""
    return not day.has_replied and day.heard < HEARD_WITHOUT_REPLY


def check(message: Message, evidence: Evidence) -> Finding | None:
    """For a message that is admitted."""
    if evidence.day.heard == HEARD_WITHOUT_REPLY - 1 and not evidence.day.has_replied:
        return Finding("blind", None, "account", "tell", HEARD_WITHOUT_REPLY)
    return None
