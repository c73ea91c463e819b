"""A notice's words: what happened, and what the operator can do about it."""

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from loopguard._model.decisions import Notice
from loopguard._model.facts import printable
from loopguard._model.scope import Scope
from loopguard._model.time import format_duration
from loopguard._prose.reports import HOW_TO_ENFORCE, count, describe_backstop, label, money

MORE_TO_COME = " Several like this came in a short time, so any more will be told together, in a few minutes."
_ROOMS_NAMED = 3  # in a summary


class Commands(NamedTuple):
    """How the reader spells each command for one notice."""

    release: str
    hold: str
    history: str
    mark: Callable[[str], str]  # from the kind of mark
    speak: str = "mention your bot there"  # how a person ends a stop


def describe(notice: Notice, words: str, currency: str) -> str:
    """`words` are the finding's own, with their blanks still to be filled."""
    room = label(notice.conversation_name, notice.conversation_id)
    where = f"{'a thread of ' * bool(notice.thread_id)}{room} on {printable(notice.channel)}"
    who = f"{label(notice.bot_name, notice.bot_id)} in {where}"
    fact = words.format(
        who=who,
        account=printable(f"{notice.channel} account {notice.account_id}"),
        turns=f"{notice.turns:,}",
        times="once" if notice.turns == 1 else f"{notice.turns:,} times",
        answers=count(notice.turns, "answer"),
        messages=count(notice.turns, "message"),
    )
    if notice.cost:
        fact += f", at a cost of {currency}{money(notice.cost)}"
    if notice.kind not in ("trip", "stop"):
        return fact + (", so one message was suppressed." if notice.suppressing else ".")
    if notice.until_ms is None:
        verb = "Suppressed" if notice.suppressing else "Would have suppressed"
        return f"{verb} a message from {who}: {fact}."
    verb = (
        "Suppressing" if notice.kind == "trip" else "Stopped" if notice.suppressing else "Would have stopped"
    )
    return f"{verb} {who} for {format_duration(notice.until_ms - notice.time_ms)}: {fact}."


def summary_of(notices: Sequence[Notice], now: int, database: str | None) -> Notice:
    """One notice that stands for several on one channel. Its ids are those of the most urgent."""
    ordered = sorted(notices, key=lambda each: not each.suppressing)
    first = ordered[0]
    kinds = Counter(each.kind for each in ordered)
    rooms = list(dict.fromkeys(label(each.conversation_name, each.conversation_id) for each in ordered))
    what = ", ".join(count(number, f"{kind} notice") for kind, number in kinds.items())
    where = ", ".join(rooms[:_ROOMS_NAMED])
    if len(rooms) > _ROOMS_NAMED:
        where += f" and {count(len(rooms) - _ROOMS_NAMED, 'other conversation')}"
    summary = f"More has happened on {printable(first.channel)}: {what}, about {where}."
    notice = replace(first, kind="summary", reason=None, turns=len(notices), cost=None, summary=summary)
    notice = replace(notice, time_ms=now, until_ms=None, scope=Scope(first.channel))
    return replace(notice, text=f"{summary} {shell_advice(notice, database)}")


def advice(notice: Notice, commands: Commands) -> str:
    """What to do about it. The command that is most often wanted comes last, where it is easy to copy."""
    if notice.kind == "summary":
        return f"To see them: {commands.history}"
    if notice.kind == "withheld":
        return f"That session may hold finished work. To let results through again: {commands.release}"
    if notice.kind == "backstop":
        return describe_backstop(notice.until_ms or 0)
    if notice.kind == "blind" and notice.reason:
        return "Report a cost with each reply. In OpenClaw, use a model that has prices, or a cap on turns."
    if notice.kind == "blind":
        reporting = "Report each reply to the guard, as guard.protect(app) and the OpenClaw plugin do."
        ignoring = f" If you never answer this bot, it is a feed: {commands.mark('exempt')}"
        return reporting + ignoring * bool(notice.scope.bot)
    if notice.kind == "suspect":
        return f"If it is a person: {commands.mark('person')} (if it is a bot: {commands.mark('bot')})"
    if notice.reason == "echo":
        cause = "Look for a bridge or an app that posts our messages back."
        return f"{cause} If it is a person: {commands.mark('person')}"
    freeing = (
        f"To never limit this sender: {commands.mark('exempt')} (or person, if people speak through it)."
    )
    if notice.kind == "warning":
        return f"{freeing} To stop it: {commands.hold}"
    if not notice.suppressing:
        return f"{freeing} {HOW_TO_ENFORCE}"
    a_person_ends_it = notice.reason in ("runaway_turns", "runaway_crowd", "runaway_repeats")
    return f"{freeing} To resume{f', {commands.speak}, or' * a_person_ends_it}: {commands.release}"


def shell_advice(notice: Notice, database: str | None) -> str:
    def command(name: str, scope: Scope) -> str:
        given = {"db": database, **scope.filters()}
        options = (f"--{option} {_quoted(str(value))}" for option, value in given.items() if value)
        return " ".join(["loopguard", name, *options])

    channel = Scope(notice.channel)
    sender = "-- " * notice.bot_id.startswith("-") + _quoted(notice.bot_id)
    commands = Commands(
        release=command("release", notice.scope),
        hold=command("hold", Scope(notice.channel, None, notice.conversation_id, notice.bot_id)),
        history=command("db history", channel),
        mark=lambda kind: f"{command('mark', channel)} {sender} {kind}",
    )
    return advice(notice, commands)


def _quoted(identifier: str) -> str:
    return shlex.quote(printable(identifier))
