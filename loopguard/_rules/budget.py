"""The pair budget. No SQL and no clock: state, event and settings in, verdict and new state out."""

from bisect import bisect_right

from loopguard._model.facts import Reason
from loopguard._model.settings import Settings
from loopguard._model.state import Cooldown, Pair, Shelved
from loopguard._model.time import SECOND

# Only events that arrive newest first can pile cooldowns up. The latest ones are those worth keeping.
MAX_LATER_COOLDOWNS = 15


def spend(
    pair: Pair, shelved: Shelved, t: int, event_id: str | None, settings: Settings, now: int
) -> tuple[Reason, int, Cooldown | None]:
    """Apply an event at time `t`. Returns the reason, the budget left, and the cooldown if suppressed."""
    budget = settings.max_events_per_window
    _forget(pair, t - settings.window_seconds * SECOND, shelved.expired)

    # Events later than `t` stay, but do not count: a late event is judged as of its own time.
    position = bisect_right(pair.times, t)
    used = position + shelved.counted
    cooldown = running(pair, t) if pair.cooldowns else None

    if event_id is not None and (shelved.duplicate or event_id in pair.ids):
        return "duplicate", 0 if cooldown else max(budget - used, 0), None
    if cooldown:
        return "cooldown", 0, cooldown
    if used < budget:
        pair.times.insert(position, t)
        pair.ids.insert(position, event_id)
        return "within_budget", budget - used - 1, None

    _forget(pair, t, shelved.counted)
    cooldown = Cooldown(t, t + settings.cooldown_seconds * SECOND, now)
    # A backlog that trips must not lift a cooldown which began after it.
    later = [other for other in pair.cooldowns if other.start_ms > t]
    pair.cooldowns = (cooldown, *later[-MAX_LATER_COOLDOWNS:])
    return "budget_exceeded", 0, cooldown


def running(pair: Pair, t: int) -> Cooldown | None:
    for cooldown in reversed(pair.cooldowns):
        if cooldown.start_ms <= t < cooldown.until_ms:
            return cooldown
    return None


def closed(pair: Pair, t: int) -> bool:
    """Whether any event at `t` is suppressed: a cooldown runs, and there is no event to be a duplicate of."""
    return not pair.times and not pair.shelf and running(pair, t) is not None


def _forget(pair: Pair, through: int, shelved: int) -> None:
    if count := bisect_right(pair.times, through):
        del pair.times[:count], pair.ids[:count]
    if shelved and pair.shelf:
        pair.shelf.floor_ms = through
        pair.shelf.count -= shelved
