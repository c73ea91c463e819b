"""Reports in an operator's words, for the commands in a shell and in a chat."""

from collections.abc import Sequence

from loopguard._model.decisions import Reason
from loopguard._model.facts import printable
from loopguard._model.reports import Hold, PairStatus, Released, Usage
from loopguard._model.time import format_duration, format_time

WHY: dict[Reason | None, str] = {
    "budget_exceeded": "over budget",
    "held": "operator's hold",
    "runaway_turns": "too many turns",
    "runaway_crowd": "bots in a crowd",
    "runaway_daily": "daily cap",
    "runaway_silent": "too many silent runs",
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


def label(name: str | None, identifier: str) -> str:
    """A name comes in quotes and with its id, since anyone can choose any name."""
    return printable(identifier if name in (None, identifier) else f'"{name}" ({identifier})')


def money(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 0.1 else f"{cost:.6f}".rstrip("0").rstrip(".")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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
    meaning = {
        "bot": "counts as a bot",
        "exempt": "is an exempt feed: only a hold suppresses it",
        "person": "counts as a person, whatever the platform says",
    }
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


def describe_usage(rows: Sequence[Usage], currency: str = "") -> str:
    turns, cost = sum(row.turns for row in rows), sum(row.cost or 0 for row in rows)
    silent = sum(row.silent_runs for row in rows)
    return "".join(
        [
            f"{count(turns, 'turn')} in the last 24 hours",
            f" ({silent:,} posted nothing)" if silent else "",
            f", at a cost of {currency}{money(cost)}." if cost else ".",
        ]
    )
