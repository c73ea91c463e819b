"""The allowances: turns drain them, time refills them, and a bot is stopped when one that covers it is empty.

A turn is a bot's message that we answered. A message is admitted only while a whole turn is left, and every
turn is charged, even to an allowance that is empty by then. So in any time T a bot gets at most
`maxTurns + T / quietSeconds` turns in one place, plus those that were admitted and not yet answered.
"""

from functools import lru_cache
from typing import NamedTuple

from loopguard._model.decisions import Reason
from loopguard._model.findings import Effect, Finding, Subject
from loopguard._model.message import Message
from loopguard._model.settings import Settings
from loopguard._model.state import AllowanceKind, Allowances, Evidence
from loopguard._model.time import DAY, HOUR, SECOND

WIDER = 2  # the size and the refill rate of a shared allowance, against one bot's in one place
_ATTENDED_MS = HOUR


class Limit(NamedTuple):
    kind: AllowanceKind
    size: int
    refill_ms: float
    applies: bool  # if not, turns are still counted in it, but it stops nobody


class _About(NamedTuple):
    reason: Reason
    subject: Subject
    stop: str
    warning: str


_CROWD = _About(
    "runaway_crowd",
    "conversation",
    "we answered bots there {times} or more",
    "We have answered bots {times} or more in one conversation, the latest being {who}",
)
_ABOUT: dict[AllowanceKind, _About] = {
    "bot_in_place": _About(
        "runaway_turns",
        "bot_in_place",
        "we answered it {times} with no person speaking",
        "We have answered {who} {times} with no person speaking",
    ),
    "bot": _About(
        "runaway_turns",
        "bot",
        "we answered it {times} or more, across conversations",
        "We have answered {who} {times} or more, across conversations",
    ),
    "place": _CROWD,
    "conversation": _CROWD,
}
# One loop drains several allowances, and should earn one warning.
_ALL_WARNINGS = tuple(dict.fromkeys((about.reason, about.subject) for about in _ABOUT.values()))


def limits(settings: Settings, attended: bool) -> list[Limit]:
    """The allowances that a turn is charged to, in the order in which they are asked.

    Where a person has lately spoken, only that place's own turns count, so that a loop elsewhere does not
    cut the person's work.
    """
    account = settings.account or settings
    across_rooms = None if settings.own_allowance else (account.max_turns, account.quiet_seconds)
    return _limits(settings.max_turns, settings.quiet_seconds, across_rooms, attended)


@lru_cache(maxsize=256)
def _limits(
    size: int, quiet_seconds: int, across_rooms: tuple[int, int] | None, attended: bool
) -> list[Limit]:
    def shared(kind: AllowanceKind, size: int, quiet_seconds: int, applies: bool) -> Limit:
        return Limit(kind, WIDER * size, quiet_seconds * SECOND / WIDER, applies)

    return [
        Limit("bot_in_place", size, quiet_seconds * SECOND, True),
        *([shared("bot", *across_rooms, not attended)] if across_rooms else []),
        shared("place", size, quiet_seconds, attended),
        shared("conversation", size, quiet_seconds, not attended),
    ]


def is_attended(allowances: Allowances, t: int) -> bool:
    """Whether a person spoke in the place within the hour."""
    place = allowances["place"]
    return place.reset_ms is not None and max(t, place.at_ms) - place.reset_ms <= _ATTENDED_MS


def check(message: Message, evidence: Evidence) -> Finding | None:
    allowances, t = evidence.allowances, message.time_ms
    if not allowances:  # no turn has drained any of them
        return None
    own = allowances["bot_in_place"]
    for kind, size, _, applies in limits(message.settings, is_attended(allowances, t)):
        if applies and allowances[kind].is_empty(size, t):
            reason, subject, words, _ = _ABOUT[kind]
            turns, cost = (own.turns, own.cost) if kind == "bot_in_place" else (size, None)
            # A bot with no turns of its own in a crowded place is a bystander, and loses only this message.
            effect: Effect = "refuse" if reason == "runaway_crowd" and not own.turns else "stop"
            return Finding("stop", reason, subject, effect, words, turns, cost, allowances[kind].at_ms)
    return None


def warn(post: Message, evidence: Evidence) -> Finding | None:
    """At half of an allowance. A bot's own goes by its plain count, so that a slow loop is told too."""
    allowances = evidence.allowances
    for kind, size, _, applies in limits(post.settings, is_attended(allowances, post.time_ms)):
        bucket = allowances[kind]
        turns, cost = (bucket.turns, bucket.cost) if kind == "bot_in_place" else (int(bucket.used), None)
        if applies and 2 * turns >= size:
            reason, subject, _, words = _ABOUT[kind]
            return Finding("warning", reason, subject, "tell", words, turns, cost, same_news=_ALL_WARNINGS)
    return None


def charge(settings: Settings, allowances: Allowances, t: int) -> list[AllowanceKind]:
    """Take a turn, made at event time `t`, from every allowance that covers it. Returns their kinds."""
    own = allowances["bot_in_place"]
    if t - own.at_ms >= DAY:  # after a quiet day, the plain count starts again
        own.turns, own.cost = 0, 0
    is_enforced = settings.runaway_mode == "enforce"
    covering = limits(settings, is_attended(allowances, t))
    for kind, size, refill_ms, applies in covering:
        # An allowance that stops nobody gets no debt, since nothing would keep that from growing for days.
        allowances[kind].take(t, refill_ms, most=None if is_enforced and applies else size)
    return [limit.kind for limit in covering]
