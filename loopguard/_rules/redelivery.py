"""Redelivery: one event that keeps coming back, as in a crash loop. Platforms retry, so a few are allowed."""

from loopguard._model.findings import Finding
from loopguard._model.message import Message
from loopguard._model.state import Evidence

MAX_ANSWERS = 3


def check(message: Message, evidence: Evidence) -> Finding | None:
    if evidence.times_answered >= MAX_ANSWERS:
        return Finding("stop", "runaway_redelivery", "bot_in_conversation", "refuse", evidence.times_answered)
    return None
