"""The reports: pairs, holds, history and health."""

from collections.abc import Iterator, Sequence
from sys import intern
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, func, or_, select
from sqlalchemy.sql import ColumnElement

from loopguard._model.facts import Reason
from loopguard._model.reports import HistoryEntry, Hold, PairStatus, Scope, State
from loopguard._model.time import FOREVER, SECOND
from loopguard._store import tables
from loopguard._store.ledger import decode_conversation, decode_pair


def within(table: Table, scope: Scope, or_any: bool = False) -> Iterator[ColumnElement[bool]]:
    """Conditions for rows in `scope`. With `or_any`, a row's NULL stands for anything, as in a hold."""
    for name in ("channel", "account", "conversation", "bot"):
        wanted = getattr(scope, name)
        columns = [column for column in table.c if column.name.partition("_")[0] == name]
        if wanted is not None and columns:
            yield or_(*(column == wanted for column in columns), *[columns[0].is_(None)] * or_any)


def holds(connection: Connection, scope: Scope, now: int) -> dict[int, Hold]:
    """The holds in force on any of `scope`, longest first, by their history entry."""
    held, past = tables.holds, tables.history
    query = (
        select(held, past.c.time_ms, past.c.suppressed)
        .outerjoin_from(held, past, past.c.id == held.c.entry)
        .where(held.c.until_ms > now, *within(held, scope, or_any=True))
        .order_by(held.c.until_ms.desc())
    )
    return {
        row.entry: Hold(
            Scope(row.channel, row.account, row.conversation, row.bot),
            row.time_ms,
            None if row.until_ms == FOREVER else row.until_ms,
            row.suppressed,
        )
        for row in connection.execute(query)
    }


def pairs(connection: Connection, scope: Scope, now: int) -> list[PairStatus]:
    """Suppressed pairs first, then those that would be stopped, then the closest to their budget."""
    held = list(holds(connection, Scope(), now).values())
    rows = connection.execute(select(tables.pairs).where(*within(tables.pairs, scope)))
    return sorted(
        (_status(connection, row, held, now) for row in rows),
        key=lambda pair: (
            pair.state == "ok",
            not pair.would_stop,
            -pair.used / pair.budget,
            -pair.updated_ms,
        ),
    )


def _status(connection: Connection, row: Sequence[Any], held: list[Hold], now: int) -> PairStatus:
    pair_id, channel, account, conversation, a, b, written_ms, _, stored = row
    pair = decode_pair(stored)
    if now < written_ms:  # the clock has stepped back, which the pair's next message will put right
        pair.follow_clock(now)
    horizon = now - pair.window_ms
    used = sum(time > horizon for time in pair.times)
    if pair.shelf and pair.shelf.newest_ms > horizon:
        recent = tables.shelf.c.time_ms > max(horizon, pair.shelf.floor_ms)
        query = select(func.count()).where(tables.shelf.c.pair_id == pair_id, recent)
        used += connection.execute(query).scalar_one()

    stops = [stop for stop in (pair.stop, pair.redelivery) if stop and not stop.over and now < stop.until_ms]
    enforced = next((stop for stop in stops if stop.enforced), None)
    cooldown = next((each for each in pair.cooldowns if now < each.until_ms), None)
    hold = next((each for each in held if each.scope.includes(channel, account, conversation, (a, b))), None)
    verdict: tuple[State, bool, Reason | None, int | None]
    if hold:
        verdict = ("held", True, "held", hold.until_ms)
    elif enforced and enforced is pair.stop:
        verdict = ("stopped", True, enforced.reason, enforced.until_ms)
    elif cooldown:
        verdict, used = ("cooldown", True, "budget_exceeded", cooldown.until_ms), pair.budget
    elif enforced:
        verdict = ("filtered", False, enforced.reason, enforced.until_ms)
    else:
        verdict = ("ok", False, None, None)
    state, suppressed, reason, until = verdict
    return PairStatus(
        intern(channel),
        intern(account),
        conversation,
        (a, b),
        state,
        suppressed,
        reason,
        until,
        used,
        pair.budget,
        pair.window_ms // SECOND,
        next((stop.reason for stop in stops if not stop.enforced), None),
        written_ms,
    )


def history(connection: Connection, scope: Scope, since: int) -> list[HistoryEntry]:
    past = tables.history
    query = select(past).where(past.c.written_ms >= since, *within(past, scope, or_any=True))
    return [
        HistoryEntry(
            row.kind,
            row.time_ms,
            row.channel,
            row.account,
            row.conversation,
            tuple(bot for bot in (row.bot_a, row.bot_b) if bot is not None),
            row.reason,
            row.until_ms,
            row.settings and msgspec.json.decode(row.settings),
            row.suppressed,
        )
        for row in connection.execute(query.order_by(past.c.id.desc()))
    ]


def problems(connection: Connection) -> list[str]:
    found = [line for (line,) in connection.exec_driver_sql("PRAGMA integrity_check") if line != "ok"]
    for table, decode in ((tables.pairs, decode_pair), (tables.conversations, decode_conversation)):
        for row_id, stored in connection.execute(select(table.c.id, table.c.state)):
            try:
                decode(stored)
            except msgspec.MsgspecError as error:
                found.append(f"row {row_id} of {table.name} is unreadable: {error}")
    for table in tables.metadata.sorted_tables:
        connection.execute(select(table).limit(1)).close()  # raises if a table or column is gone
    return found
