"""The daily caps: one account's turns, and their cost, in any 24 hours."""

from loopguard._model.findings import Effect, Finding
from loopguard._model.message import Message
from loopguard._model.state import Evidence
from loopguard._model.time import DAY
from loopguard._rules.allowance import is_attended


def check(message: Message, evidence: Evidence) -> Finding | None:
    settings, day, t = message.settings, evidence.day, message.time_ms
    spent = settings.max_cost_per_day is not None and day.cost >= settings.max_cost_per_day
    drained = day.turns >= settings.max_turns_per_day and not settings.own_allowance
    if drained and is_attended(evidence, t):
        drained = evidence.place.turns >= settings.max_turns_per_day
    if not (spent or drained):
        return None
    took_part = evidence.exchange.turns or (evidence.bot.at_ms and t - evidence.bot.at_ms < DAY)
    effect: Effect = "stop" if took_part else "refuse"
    latest = day.newest.time_ms if day.newest else 0
    return Finding("stop", "runaway_daily", "account", effect, day.all_turns, day.cost, latest)


def warn(message: Message, evidence: Evidence) -> Finding | None:
    """Counts forgiven turns too, so that a loop among talking people is told."""
    settings, day = message.settings, evidence.day
    if 2 * day.all_turns >= settings.max_turns_per_day or (
        settings.max_cost_per_day is not None and 2 * day.cost >= settings.max_cost_per_day
    ):
        return Finding("warning", "runaway_daily", "account", "tell", day.all_turns, day.cost)
    return None
