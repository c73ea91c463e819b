"""The pair budget: so many events in a window, then a cooldown."""

from loopguard._model.decisions import Reason
from loopguard._model.state import PairState, Suppression

# Only events that arrive newest first can pile cooldowns up. The latest ones are those worth keeping.
MAX_LATER_COOLDOWNS = 15


def check(state: PairState, budget: int, is_cooling_down: bool, is_edit: bool) -> tuple[Reason, int]:
    """The reason for an event's verdict, and the budget that is left after it."""
    used = state.events_in_window
    if state.is_duplicate:
        return "duplicate", 0 if is_cooling_down else max(budget - used, 0)
    if is_cooling_down:
        return "cooldown", 0
    if is_edit:
        return "edit", max(budget - used, 0)
    if used < budget:
        return "within_budget", budget - used - 1
    return "budget_exceeded", 0


def replaced_by_trip(suppressions: list[Suppression], t: int) -> list[Suppression]:
    """The cooldowns that a trip at `t` ends. A backlog that trips must not lift one which began after it."""
    cooldowns = sorted((each for each in suppressions if each.kind == "trip"), key=lambda each: each.start_ms)
    earlier = [each for each in cooldowns if each.start_ms <= t]
    return earlier + cooldowns[len(earlier) : -MAX_LATER_COOLDOWNS]
