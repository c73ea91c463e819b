"""The runaway rules see only the replies and costs that the host reports. The operator is told of a gap."""

from loopguard._model.findings import Finding
from loopguard._model.message import Message
from loopguard._model.state import Evidence, PairState

UNANSWERED = 300  # messages
WITHOUT_COST = 20  # turns; several, because a cost may be reported some time after its post

_NO_REPLY_EVER = (
    "Slow loops cannot be seen on {account}: {turns} bots' messages were admitted, and no reply of ours was "
    "reported"
)
_NO_REPLY_TO_BOT = "No reply or run was reported for the last {turns} messages from {who}"
_NO_COST = "The cost cap cannot work on {account}: the last {turns} turns came with no cost"


def is_blind(state: PairState) -> bool:
    """Whether the account seems never to report replies. Until it does, only the pair budget is run."""
    return state.unreported is not None and state.unreported >= UNANSWERED


def check_replies(state: PairState, evidence: Evidence) -> Finding | None:
    """For a bot's message that is being admitted, and so is not yet in the counts."""
    if state.unreported is None:
        if evidence.totals.unanswered + 1 == UNANSWERED:
            return Finding("blind", None, "bot", "tell", _NO_REPLY_TO_BOT, UNANSWERED)
    elif state.unreported + 1 == UNANSWERED:
        return Finding("blind", None, "account", "tell", _NO_REPLY_EVER, UNANSWERED)
    return None


def check_costs(post: Message, evidence: Evidence) -> Finding | None:
    turns = evidence.totals.turns_without_cost
    if post.settings.max_cost_per_day is not None and turns >= WITHOUT_COST:
        return Finding("blind", "runaway_daily", "account", "tell", _NO_COST, turns)
    return None
