"""Reports as tables. Everything goes through `Text`, so that markup in an id stays text."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from loopguard._model.decisions import Notice
from loopguard._model.facts import printable
from loopguard._model.reports import HistoryEntry, Hold, PairStatus, Usage
from loopguard._model.time import format_duration, format_time
from loopguard._prose.reports import (
    HOW_TO_ENFORCE,
    WHY,
    count,
    describe_backstop,
    describe_hold,
    describe_usage,
    money,
)

if TYPE_CHECKING:
    from loopguard._replay import PairReplay, Totals

_COLOURS = {
    "ok": "green",
    "release": "green",
    "held": "magenta",
    "hold": "magenta",
    "filtered": "yellow",
    **dict.fromkeys(("would_stop", "warning", "suspect", "blind", "summary"), "yellow"),
}
_BAR = 10
_HEIGHTS = "▁▂▃▄▅▆▇█"


def console() -> Console:
    screen = Console(markup=False, emoji=False, highlight=False)
    if not screen.is_terminal and "COLUMNS" not in os.environ:
        screen.width = 10_000  # in a pipe nothing wraps, so that grep finds an id whole
    return screen


def inspection(pairs: Sequence[PairStatus], holds: Sequence[Hold], now: int, limit: int) -> RenderableType:
    parts: list[RenderableType] = [Text(describe_hold(hold, now), "magenta") for hold in holds]
    if not pairs:
        return Group(*parts, Text("No bot activity."))
    table = _table("Budget", "Allowance", "State")
    for pair in pairs[: limit or None]:
        table.add_row(
            _who(pair.bots, pair.bot_names),
            _where(pair, pair.conversation_name),
            *_gauges(pair),
            _state(pair, now),
        )
    suppressed = sum(pair.suppressed for pair in pairs)
    parts += [
        table,
        Text(f"{count(len(pairs), 'pair')}, {suppressed:,} suppressed.{_more(len(pairs), limit)}"),
    ]
    if backstop := max(pair.backstop_until_ms or 0 for pair in pairs):
        parts.append(
            Text(f"Backstop: a bot used up OpenClaw's own budget too. {describe_backstop(backstop)}")
        )
    if any(pair.would_stop for pair in pairs):
        parts.append(Text(HOW_TO_ENFORCE, "yellow"))
    return Group(*parts)


def history(entries: Sequence[HistoryEntry], limit: int) -> RenderableType:
    if not entries:
        return Text("No trips, stops, holds, releases or notices.")
    table = _table("When", "What", "Suppressed")
    for entry in entries[: limit or None]:
        what = Text.assemble((entry.kind.replace("_", " "), f"bold {_COLOURS.get(entry.kind, 'red')}"))
        if entry.until_ms is not None:
            what.append(f" {format_duration(entry.until_ms - entry.time_ms)}")
        if entry.kind == "trip" and entry.settings:
            window = format_duration(int(entry.settings["windowSeconds"]) * 1000)
            what.append(f"\nover {entry.settings['maxEventsPerWindow']} in {window}")
        elif entry.reason:
            what.append(f"\n{WHY[entry.reason]}")
        total = f"{entry.suppressed:,}" if entry.kind in ("trip", "stop", "hold") else ""
        if entry.kind == "would_stop":
            total = f"({entry.suppressed:,})"
        when = Text(format_time(entry.time_ms, "%Y-%m-%d\n%H:%M:%S"))
        names = {entry.notice.bot_id: entry.notice.bot_name} if entry.notice else {}
        who = _who(entry.bots, [names.get(bot) for bot in entry.bots])
        where = _where(entry, entry.notice.conversation_name if entry.notice else None)
        table.add_row(who, where, when, what, Text(total, justify="right"))
    parts: list[RenderableType] = [table]
    if more := _more(len(entries), limit):
        parts.append(Text(f"{len(entries):,} entries.{more}"))
    if any(entry.kind == "would_stop" for entry in entries):
        parts.append(Text(f"(n): would have been suppressed. {HOW_TO_ENFORCE}", "yellow"))
    return Group(*parts)


def usage(rows: Sequence[Usage], limit: int) -> RenderableType:
    if not rows:
        return Text("No bot was answered in the last 24 hours.")
    table = _table("Turns", "Cost")
    for row in rows[: limit or None]:
        figures = (f"{row.turns:,}", money(row.cost) if row.cost else "")
        where = _where(row, row.conversation_name)
        table.add_row(
            _who([row.bot_id], [row.bot_name]), where, *(Text(each, justify="right") for each in figures)
        )
    return Group(table, Text(describe_usage(rows) + _more(len(rows), limit)))


def replay(
    totals: "Totals", pairs: Iterable["PairReplay"], notices: Sequence[Notice], limit: int
) -> RenderableType:
    if totals.first_ms is None or totals.last_ms is None:
        return Text(f"No bot messages among {count(totals.other, 'line')}.")
    shown = list(islice(pairs, limit + 1 if limit else None))
    span = format_duration(totals.last_ms - totals.first_ms)
    table = _table(f"Timeline of {span}", "Needs")
    for pair in shown[: limit or None]:
        peak = max(admitted + suppressed for admitted, suppressed, _ in pair.timeline)
        line = Text()
        for admitted, suppressed, would_stop in pair.timeline:
            if suppressed or would_stop:
                line.append(*(("x", "red") if suppressed else ("!", "yellow")))
            elif admitted:
                line.append(_HEIGHTS[(admitted * len(_HEIGHTS) - 1) // peak], "green")
            else:
                line.append("·", "dim")
        line.append(f"\n{pair.admitted:,} admitted, {pair.suppressed:,} suppressed")
        table.add_row(_who(pair.bots), _where(pair), line, Text(f"{pair.smallest_budget:,}", justify="right"))
    notes = [
        f"From {format_time(totals.first_ms)}. x: suppressed, !: would stop.{_more(len(shown), limit)}",
        f"{totals.admitted:,} admitted, {totals.suppressed:,} suppressed, {totals.other:,} other lines.",
        f"Smallest budget that suppresses nothing: maxEventsPerWindow {totals.smallest_budget}.",
    ]
    if totals.would_stop:
        notes.append(f"The runaway rules would have stopped {totals.would_stop:,} more. {HOW_TO_ENFORCE}")
    if totals.out_of_order > (totals.admitted + totals.suppressed) / 2:
        notes.append(
            "Most lines are older than the one before. Replay takes them as they come: put the oldest first."
        )
    if notices:
        notes.append(f"\n{count(len(notices), 'notice')}.{_more(len(notices), limit)}")
        notes += [f"{format_time(each.time_ms)}  {each.summary}" for each in notices[: limit or None]]
    return Group(table, *map(Text, notes))


def _gauges(pair: PairStatus) -> tuple[Text, Text]:
    def gauge(used: int, size: int, caption: str) -> Text:
        filled = min(-(-used * _BAR // size), _BAR)
        bar = ("█" * filled, "red" if used >= size else "green"), ("░" * (_BAR - filled), "dim")
        return Text.assemble(*bar, f"\n{used}/{size} {caption}")

    window = format_duration(pair.window_seconds * 1000)
    budget = gauge(pair.used, pair.budget, f"in {window}") if pair.budget else Text()
    return budget, gauge(pair.turns, pair.max_turns, "turns") if pair.max_turns else Text()


def _state(pair: PairStatus, now: int) -> Text:
    state = Text.assemble((pair.state, f"bold {_COLOURS.get(pair.state, 'red')}"))
    if pair.suppressed and pair.until_ms is not None:
        state.append(f" {format_duration(pair.until_ms - now)}")
    if pair.reason:
        state.append(f"\n{WHY[pair.reason]}")
    if pair.would_stop:
        state.append(f"\nwould stop:\n{WHY[pair.would_stop]}", "yellow")
    if pair.backstop_until_ms:
        state.append(f"\nbackstop {format_duration(pair.backstop_until_ms - now)}", "red")
    return state


def _more(total: int, limit: int) -> str:
    return f" Showing the first {limit}; see --limit and --json." if 0 < limit < total else ""


def _table(*headers: str) -> Table:
    """A table that starts with a pair, whose ids wrap on a narrow screen and are never cut off."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, leading=1)
    for position, header in enumerate(("Bots", "Where", *headers)):
        table.add_column(header, overflow="fold", no_wrap=position >= 2)
    return table


def _named(identifier: str, name: str | None) -> Text:
    if name in (None, identifier):
        return Text(printable(identifier))
    return Text.assemble((printable(name or ""), "bold"), " ", printable(identifier))


def _who(bots: Sequence[str], names: Sequence[str | None] = (None, None)) -> Text:
    return Text("\n").join(map(_named, bots, names)) or Text("any")


def _where(row: "PairStatus | HistoryEntry | PairReplay | Usage", name: str | None = None) -> Text:
    account = "" if row.account_id in (None, "default") else f" ({row.account_id})"
    channel = (printable((row.channel or "any") + account), "dim")
    return Text.assemble(_named(row.conversation_id or "any", name), "\n", channel)
