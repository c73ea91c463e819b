"""The allowances: turns drain them, time refills them, and a bot is stopped when one that covers it is empty.

A message is admitted only while a whole turn is left, and every turn is charged, even to an allowance that
is empty by then. So in any time T a bot gets at most `maxTurns + T / quietSeconds` turns in one place, plus
those that were admitted and not yet answered.
"""

from loopguard._model.findings import Effect, Finding
from loopguard._model.message import Message
from loopguard._model.state import Allowance, Evidence
from loopguard._model.time import DAY, HOUR, SECOND

WIDER = 2  # a conversation's allowance, and a bot's across conversations, against one bot's in one place
_ATTENDED_MS = HOUR
_ROUNDING = 1e-9  # of a turn; refills are fractions


def check(message: Message, evidence: Evidence) -> Finding | None:
    settings, t, exchange = message.settings, message.time_ms, evidence.exchange
    if _is_empty(exchange.allowance, settings.max_turns, t):
        at = exchange.allowance.at_ms
        return Finding("stop", "runaway_turns", "bot_in_place", "stop", exchange.turns, exchange.cost, at)

    attended = is_attended(evidence, t)
    size = WIDER * (settings.account or settings).max_turns
    if not (attended or settings.own_allowance) and _is_empty(evidence.bot, size, t):
        return Finding("stop", "runaway_turns", "bot", "stop", size, not_before_ms=evidence.bot.at_ms)

    crowd, size = evidence.place.allowance if attended else evidence.conversation, WIDER * settings.max_turns
    if _is_empty(crowd, size, t):
        # A bot with no turns of its own here is a bystander.
        effect: Effect = "stop" if exchange.turns else "refuse"
        return Finding("stop", "runaway_crowd", "conversation", effect, size, not_before_ms=crowd.at_ms)
    return None


def warn(message: Message, evidence: Evidence) -> Finding | None:
    """Goes by the plain count, so that a loop too slow to drain anything is told too."""
    exchange = evidence.exchange
    if 2 * exchange.turns >= message.settings.max_turns:
        return Finding("warning", "runaway_turns", "bot_in_place", "tell", exchange.turns, exchange.cost)
    return None


def charge(post: Message, evidence: Evidence, t: int) -> None:
    """Take a turn, made at event time `t`, from every allowance that covers it."""
    settings, exchange, place = post.settings, evidence.exchange, evidence.place
    if t - exchange.allowance.at_ms >= DAY:  # after a quiet day, this is a new exchange
        exchange.turns, exchange.cost = 0, 0
    exchange.turns += 1
    place.turns += 1

    enforced, attended = settings.runaway_mode == "enforce", is_attended(evidence, t)
    size, refill_ms = settings.max_turns, settings.quiet_seconds * SECOND
    _take(exchange.allowance, t, size, refill_ms, enforced)
    _take(place.allowance, t, WIDER * size, refill_ms / WIDER, enforced and attended)
    _take(evidence.conversation, t, WIDER * size, refill_ms / WIDER, enforced and not attended)
    if not settings.own_allowance:
        account = settings.account or settings
        size, refill_ms = account.max_turns, account.quiet_seconds * SECOND
        _take(evidence.bot, t, WIDER * size, refill_ms / WIDER, enforced and not attended)


def follow_clock(evidence: Evidence, now: int) -> None:
    """After the local clock steps back, refills go on from the new time instead of waiting for the old."""
    for each in (evidence.exchange.allowance, evidence.place.allowance, evidence.conversation, evidence.bot):
        if each.at_ms > now:
            each.at_ms = now
    if evidence.place.person_ms is not None and evidence.place.person_ms > now:
        evidence.place.person_ms = now


def is_attended(evidence: Evidence, t: int) -> bool:
    """Whether a person spoke in the place within the hour. Only the turns taken there count, then."""
    place = evidence.place
    return place.person_ms is not None and max(t, place.allowance.at_ms) - place.person_ms <= _ATTENDED_MS


def _is_empty(allowance: Allowance, size: int, t: int) -> bool:
    most = size - 1 + _ROUNDING
    return allowance.used > most and allowance.used_at(t) > most


def _take(allowance: Allowance, t: int, size: int, refill_ms: float, in_force: bool) -> None:
    allowance.take(t)
    allowance.refill_ms = refill_ms
    if not in_force:  # nothing holds these turns back, so a debt could grow to last for days
        allowance.used = min(allowance.used, size)
