"""Findings in an operator's words, shared by notices and reports."""

import shlex
from collections.abc import Sequence

from loopguard._model.decisions import Notice, Reason
from loopguard._model.facts import printable
from loopguard._model.findings import Finding
from loopguard._model.reports import Hold, PairStatus, Released, Usage
from loopguard._model.scope import Scope
from loopguard._model.settings import Settings
from loopguard._model.time import SECOND, format_duration, format_time

WHY: dict[Reason | None, str] = {
    "budget_exceeded": "over budget",
    "held": "operator's hold",
    "runaway_turns": "too many turns",
    "runaway_crowd": "bots in a crowd",
    "runaway_daily": "daily cap",
    "runaway_repeats": "only repeating",
    "runaway_redelivery": "redelivered events",
    "runaway_flood": "flooding",
    "echo": "echoing us",
    "suspect": "may be a bot",
}
HOW_TO_ENFORCE = (
    'To enforce, set runaway.mode to "enforce" in botLoopProtection '
    "(OpenClaw: loopguard openclaw install --enforce)."
)

_FACTS = {
    ("trip", "budget_exceeded", "bot_in_conversation"): "it sent over {budget} messages in {window}",
    ("stop", "runaway_turns", "bot_in_place"): "we answered it {turns} times with no person speaking",
    ("stop", "runaway_turns", "bot"): "we answered it {turns} times or more, across conversations",
    ("stop", "runaway_crowd", "conversation"): "we answered bots there {turns} times or more",
    ("stop", "runaway_daily", "account"): "{account} reached its daily cap, with {turns} answers to bots",
    ("stop", "runaway_repeats", "bot_in_place"): "after {turns} answers, neither side says anything new",
    ("stop", "runaway_redelivery", "bot_in_conversation"): "we had answered that same event {turns} times",
    ("stop", "echo", "conversation"): "our own words came back {turns} times running",
    ("warning", "runaway_turns", "bot_in_place"): (
        "We have answered {who} {turns} times with no person speaking"
    ),
    ("warning", "runaway_repeats", "bot_in_place"): (
        "After {turns} answers to {who}, neither side is saying anything new"
    ),
    ("warning", "runaway_daily", "account"): (
        "Half a daily cap is used on {account}: {turns} answers to bots, the latest to {who}"
    ),
    ("suspect", "suspect", "bot_in_conversation"): (
        "The sender {who} is taken for a person, but has followed {turns} of our replies within seconds"
    ),
    ("blind", None, "account"): (
        "Slow loops cannot be seen on {account}: {turns} bots' messages were admitted, and no reply of ours "
        "was reported"
    ),
    ("backstop", None, "bot_in_conversation"): (
        "The bot {who} has used up the budget of OpenClaw's own guard too, with {turns} messages"
    ),
}


def label(name: str | None, identifier: str) -> str:
    """A name comes in quotes and with its id, since anyone can choose any name."""
    return printable(identifier if name in (None, identifier) else f'"{name}" ({identifier})')


def money(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.6f}".rstrip("0").rstrip(".")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def summary(notice: Notice, finding: Finding, settings: Settings) -> str:
    room = label(notice.conversation_name, notice.conversation_id)
    where = f"{'a thread of ' * bool(notice.thread_id)}{room} on {printable(notice.channel)}"
    who = f"{label(notice.bot_name, notice.bot_id)} in {where}"
    fact = _FACTS[notice.kind, notice.reason, finding.subject].format(
        who=who,
        turns=f"{notice.turns:,}",
        account=printable(f"{notice.channel} account {notice.account_id}"),
        budget=settings.max_events_per_window,
        window=format_duration(settings.window_seconds * SECOND),
    )
    if notice.cost:
        fact += f", at a cost of {money(notice.cost)}"
    if notice.kind not in ("trip", "stop"):
        return fact + (", so one message was suppressed." if notice.suppressing else ".")
    if notice.until_ms is None:
        return (
            f"{'Suppressed' if notice.suppressing else 'Would have suppressed'} a message from {who}: {fact}."
        )
    verb = (
        "Suppressing" if notice.kind == "trip" else "Stopped" if notice.suppressing else "Would have stopped"
    )
    return f"{verb} {who} for {format_duration(notice.until_ms - notice.time_ms)}: {fact}."


def advice(notice: Notice, release: str, hold: str, mark_bot: str, mark_exempt: str) -> str:
    """How to resume or silence it, given how the reader spells each command."""
    if notice.kind == "blind":
        return "Report each reply to the guard, as guard.protect(app) and the OpenClaw plugin do."
    if notice.kind == "backstop":
        return describe_backstop(notice.until_ms or 0)
    if notice.kind == "suspect":
        return f"If it is a bot: {mark_bot}"
    if notice.kind == "warning":
        return f"If that is unwanted: {hold} (to never limit this bot: {mark_exempt})"
    if not notice.suppressing:
        return HOW_TO_ENFORCE
    if notice.reason == "echo":
        return "Look for a bridge or an app that posts our messages back."
    a_word_will_do = notice.reason in ("runaway_turns", "runaway_crowd", "runaway_repeats")
    return f"To resume{', say something there, or' * a_word_will_do}: {release}"


def shell_advice(notice: Notice) -> str:
    here = Scope(notice.channel, None, notice.conversation_id, notice.bot_id)
    sender = "-- " * notice.bot_id.startswith("-") + _quoted(notice.bot_id)
    mark = f"loopguard mark {_options(Scope(notice.channel))} {sender}"
    return advice(
        notice,
        release=f"loopguard release {_options(notice.scope)}",
        hold=f"loopguard hold {_options(here)}",
        mark_bot=f"{mark} bot",
        mark_exempt=f"{mark} exempt",
    )


def _options(scope: Scope) -> str:
    return " ".join(f"--{name} {_quoted(str(value))}" for name, value in scope.filters().items() if value)


def _quoted(identifier: str) -> str:
    return shlex.quote(printable(identifier))


def describe_backstop(until_ms: int) -> str:
    return (
        f"If it went on posting, OpenClaw's own cooldown is running, until about {format_time(until_ms)}. "
        "Only a gateway restart lifts that early."
    )


def describe_hold(hold: Hold, now: int) -> str:
    end = "until released" if hold.until_ms is None else f"for {format_duration(hold.until_ms - now)}"
    so_far = f" Suppressed so far: {hold.suppressed:,}." if hold.suppressed else ""
    return f"Holding {hold.scope} {end}.{so_far}"


def describe_release(done: Released) -> list[str]:
    lines = []
    if done.pairs:
        lines.append(
            f"Refilled {count(done.pairs, 'pair')}; lifted {count(done.suppressions, 'suppression')}."
        )
    elif not done.holds:
        lines.append("Nothing to release: no pair or hold lies within that selection.")
    lines += [f"Ended the hold on {each.scope}." for each in done.holds]
    lines += [
        f"A hold on {each.scope} still applies. Release that same selection to end it."
        for each in done.still_held
    ]
    if done.backstop_until_ms:
        lines.append(f"A bot used up OpenClaw's own budget too. {describe_backstop(done.backstop_until_ms)}")
    return lines


def describe_mark(channel: str, sender: str, kind: str) -> str:
    meaning = {"bot": "counts as a bot", "exempt": "is an exempt feed: only a hold suppresses it"}
    return printable(f"{sender} on {channel} {meaning.get(kind, 'has no mark')}.")


def describe_suppressed(pairs: Sequence[PairStatus], holds: Sequence[Hold], now: int) -> list[str]:
    """A line for each hold, and for each pair that is or would be suppressed by anything else."""
    lines = [describe_hold(each, now) for each in holds]
    for pair in pairs:
        bots = " and ".join(map(label, pair.bot_names, pair.bots))
        who = f"{bots} in {label(pair.conversation_name, pair.conversation_id)} on {printable(pair.channel)}"
        if pair.suppressed and pair.state != "held":
            left = format_duration((pair.until_ms or 0) - now)
            lines.append(f"{who}: {pair.state}, {WHY[pair.reason]}, {left} left.")
        elif pair.would_stop:
            lines.append(f"{who}: would be stopped, {WHY[pair.would_stop]}.")
        if pair.backstop_until_ms:
            lines.append(
                f"{who}: OpenClaw's own budget is used up. {describe_backstop(pair.backstop_until_ms)}"
            )
    return lines


def describe_usage(rows: Sequence[Usage]) -> str:
    turns, cost = sum(row.turns for row in rows), sum(row.cost or 0 for row in rows)
    return f"{count(turns, 'turn')} in the last 24 hours" + (
        f", at a cost of {money(cost)}." if cost else "."
    )
