"""A host that never reports its replies leaves the runaway rules blind, and the operator should know."""

from loopguard._model.findings import Finding
from loopguard._model.state import Standing

HEARD_WITHOUT_REPLY = 300


def is_blind(standing: Standing) -> bool:
    """Such an account has no turns, so until it reports a reply nothing is recorded for those rules."""
    return (standing.unanswered or 0) >= HEARD_WITHOUT_REPLY


def check(standing: Standing) -> Finding | None:
    """For a message that is admitted."""
    if standing.unanswered == HEARD_WITHOUT_REPLY - 1:
        return Finding("blind", None, "account", "tell", HEARD_WITHOUT_REPLY)
    return None
