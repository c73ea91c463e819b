"""Reports as tables. Everything goes through `Text`, so that markup in an id stays text."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from loopguard._model.facts import printable
from loopguard._model.reports import HistoryEntry, Hold, PairStatus
from loopguard._model.time import format_duration, format_time
from loopguard._model.wording import HOW_TO_ENFORCE, WHY

if TYPE_CHECKING:
    from loopguard._replay import PairReplay, Totals

_COLOURS = {
    "ok": "green",
    "release": "green",
    "held": "magenta",
    "hold": "magenta",
    "filtered": "yellow",
    "would_stop": "yellow",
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
    table = _table("Budget used", "State", "Left")
    for pair in pairs[: limit or None]:
        colour = _COLOURS.get(pair.state, "red")
        filled = min(-(-pair.used * _BAR // pair.budget), _BAR)
        used = Text.assemble(("█" * filled, colour), ("░" * (_BAR - filled), "dim"))
        used.append(f"\n{pair.used}/{pair.budget} in {format_duration(pair.window_seconds * 1000)}")
        state = Text.assemble((pair.state, f"bold {colour}"))
        if pair.reason:
            state.append(f"\n{WHY[pair.reason]}")
        if pair.would_stop:
            state.append(f"\nwould stop:\n{WHY[pair.would_stop]}", "yellow")
        left = "" if pair.until_ms is None else format_duration(pair.until_ms - now)
        table.add_row(*_who_and_where(pair), used, state, Text(left))
    suppressed = sum(pair.suppressed for pair in pairs)
    parts += [
        table,
        Text(f"{count(len(pairs), 'pair')}, {suppressed:,} suppressed.{_more(len(pairs), limit)}"),
    ]
    if any(pair.would_stop for pair in pairs):
        parts.append(Text(HOW_TO_ENFORCE, "yellow"))
    return Group(*parts)


def history(entries: Sequence[HistoryEntry], limit: int) -> RenderableType:
    if not entries:
        return Text("No trips, stops, holds or releases.")
    table = _table("When", "What", "Suppressed")
    for entry in entries[: limit or None]:
        what = Text.assemble((entry.kind.replace("_", " "), f"bold {_COLOURS.get(entry.kind, 'red')}"))
        if entry.until_ms is not None:
            what.append(f" {format_duration(entry.until_ms - entry.time_ms)}")
        if entry.kind == "trip" and entry.settings:
            window = format_duration(entry.settings["windowSeconds"] * 1000)
            what.append(f"\nover {entry.settings['maxEventsPerWindow']} in {window}")
        elif entry.reason:
            what.append(f"\n{WHY[entry.reason]}")
        total = {"release": "", "would_stop": f"({entry.suppressed:,})"}.get(
            entry.kind, f"{entry.suppressed:,}"
        )
        when = Text(format_time(entry.time_ms, "%Y-%m-%d\n%H:%M:%S"))
        table.add_row(*_who_and_where(entry), when, what, Text(total, justify="right"))
    parts: list[RenderableType] = [table]
    if more := _more(len(entries), limit):
        parts.append(Text(f"{len(entries):,} entries.{more}"))
    if any(entry.kind == "would_stop" for entry in entries):
        parts.append(Text(f"(n): would have been suppressed. {HOW_TO_ENFORCE}", "yellow"))
    return Group(*parts)


def replay(totals: "Totals", pairs: Iterable["PairReplay"], limit: int) -> RenderableType:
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
        table.add_row(*_who_and_where(pair), line, Text(f"{pair.smallest_budget:,}", justify="right"))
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
    return Group(table, *map(Text, notes))


def describe_hold(hold: Hold, now: int) -> str:
    end = "until released" if hold.until_ms is None else f"for {format_duration(hold.until_ms - now)}"
    return f"Holding {hold.scope} {end}." + f" Suppressed so far: {hold.suppressed:,}." * bool(
        hold.suppressed
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _more(total: int, limit: int) -> str:
    return f" Showing the first {limit}; see --limit and --json." if 0 < limit < total else ""


def _table(*headers: str) -> Table:
    """A table that starts with a pair, whose ids wrap on a narrow screen and are never cut off."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, leading=1)
    for position, header in enumerate(("Bots", "Where", *headers)):
        table.add_column(header, overflow="fold", no_wrap=position >= 2)
    return table


def _who_and_where(row: "PairStatus | HistoryEntry | PairReplay") -> tuple[Text, Text]:
    account = "" if row.account_id in (None, "default") else f" ({row.account_id})"
    return (
        Text("\n".join(map(printable, row.bots)) or "any"),
        Text.assemble(
            printable(row.conversation_id or "any"),
            "\n",
            (printable((row.channel or "any") + account), "dim"),
        ),
    )
