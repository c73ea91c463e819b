"""The daily caps: one account's turns and their cost, and one bot's silent runs, in any 24 hours."""

from loopguard._model.findings import Effect, Finding
from loopguard._model.message import Message
from loopguard._model.state import Evidence
from loopguard._model.time import DAY
from loopguard._rules.allowance import is_attended

_REACHED = "{account} reached its daily cap, with {answers} to bots"
_HALF = "Half a daily cap is used on {account}: {answers} to bots, the latest to {who}"
_SILENT = "the model read its messages {times} in a day, and posted nothing"


def check(message: Message, evidence: Evidence) -> Finding | None:
    settings, totals, allowances, t = message.settings, evidence.totals, evidence.allowances, message.time_ms
    is_over_cost = settings.max_cost_per_day is not None and totals.cost >= settings.max_cost_per_day
    is_over_turns = totals.turns >= settings.max_turns_per_day and not settings.own_allowance
    if is_over_turns and is_attended(allowances, t):  # a person's work is not cut for turns taken elsewhere
        is_over_turns = allowances["place"].turns >= settings.max_turns_per_day
    if not (is_over_cost or is_over_turns):
        return None
    bot = allowances["bot"]
    took_part = allowances["bot_in_place"].turns or totals.silent_runs or (bot.at_ms and t - bot.at_ms < DAY)
    effect: Effect = "stop" if took_part else "refuse"
    turns, cost = totals.all_turns, totals.cost
    return Finding("stop", "runaway_daily", "account", effect, _REACHED, turns, cost, totals.latest_turn_ms)


def check_silent_runs(message: Message, evidence: Evidence) -> Finding | None:
    """A run that posts nothing cannot feed a loop, but it costs money. Only its own sender is stopped."""
    runs, latest_ms = evidence.totals.silent_runs, evidence.totals.latest_turn_ms
    if runs >= message.settings.max_turns_per_day:
        return Finding("stop", "runaway_silent", "bot", "stop", _SILENT, runs, None, latest_ms)
    return None


def warn(post: Message, evidence: Evidence) -> Finding | None:
    """Counts forgiven turns too, so that a loop in a place where people keep talking is told."""
    settings, totals = post.settings, evidence.totals
    if 2 * totals.all_turns >= settings.max_turns_per_day or (
        settings.max_cost_per_day is not None and 2 * totals.cost >= settings.max_cost_per_day
    ):
        return Finding("warning", "runaway_daily", "account", "tell", _HALF, totals.all_turns, totals.cost)
    return None
