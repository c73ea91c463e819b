"""The pair budget: so many events in a window, then a cooldown."""

from bisect import bisect_right

from loopguard._model.decisions import Reason
from loopguard._model.state import Pair, Suppression

# Only events that arrive newest first can pile cooldowns up. The latest ones are those worth keeping.
MAX_LATER_COOLDOWNS = 15


def spend(pair: Pair, t: int, event_id: str | None, cooling: bool) -> tuple[Reason, int]:
    """Apply an event at time `t`, during a cooldown or not. Returns the reason and the budget left."""
    _forget(pair, t - pair.window_ms)
    # Events later than `t` stay, but do not count: a late event is judged as of its own time.
    used = bisect_right(pair.times, t)
    if event_id is not None and event_id in pair.ids:
        return "duplicate", 0 if cooling else max(pair.budget - used, 0)
    if cooling:
        return "cooldown", 0
    if used < pair.budget:
        pair.times.insert(used, t)
        pair.ids.insert(used, event_id)
        return "within_budget", pair.budget - used - 1
    _forget(pair, t)
    return "budget_exceeded", 0


def replaced_by_trip(cooldowns: list[Suppression], t: int) -> list[Suppression]:
    """The cooldowns that a trip at `t` ends. A backlog that trips must not lift one which began after it."""
    ordered = sorted(cooldowns, key=lambda each: each.start_ms)
    earlier = [each for each in ordered if each.start_ms <= t]
    return earlier + ordered[len(earlier) : -MAX_LATER_COOLDOWNS]


def was_served(cooldown: Suppression, pair: Pair) -> bool:
    """Whether the pair has been admitted since this ended, so that no step of the clock should revive it."""
    return bool(pair.times) and pair.times[-1] >= (cooldown.until_ms or 0)


def _forget(pair: Pair, through: int) -> None:
    if count := bisect_right(pair.times, through):
        del pair.times[:count], pair.ids[:count]
