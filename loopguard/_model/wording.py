"""Verdicts in an operator's words, shared by the log and the reports."""

from loopguard._model.facts import Reason, printable
from loopguard._model.reports import HistoryEntry
from loopguard._model.time import format_duration, format_time

WHY: dict[Reason | None, str] = {
    "budget_exceeded": "over budget",
    "held": "operator's hold",
    "runaway_turns": "too many turns",
    "runaway_repeats": "repeating itself",
    "runaway_crowd": "bots in a crowd",
    "runaway_flood": "flooding",
    "runaway_redelivery": "redelivered events",
}
HOW_TO_ENFORCE = (
    'To enforce, set runaway.mode to "enforce" in botLoopProtection '
    "(OpenClaw: loopguard openclaw install --enforce)."
)


def announce(entry: HistoryEntry) -> str:
    """The one log line for a trip or a stop."""
    assert entry.until_ms is not None
    place = f"{entry.channel}/{entry.account_id}/{entry.conversation_id}"
    pair = printable(f"{' <-> '.join(entry.bots)} in {place}")
    end = f"{format_time(entry.until_ms)} ({format_duration(entry.until_ms - entry.time_ms)})"
    why = WHY[entry.reason]
    if entry.kind == "would_stop":
        return f"Would have stopped {pair}: {why}. {HOW_TO_ENFORCE}"
    if entry.kind == "stop":
        return f"Stopped {pair}: {why}. Ends when a person speaks, on release, or if quiet until {end}."
    return f"Suppressing {pair} until {end}: {why}."
