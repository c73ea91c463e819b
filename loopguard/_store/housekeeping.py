"""Deleting dead state, a little at a time, and never on the word of a clock that has just leapt."""

from typing import Any

import msgspec
from sqlalchemy import ClauseElement, ColumnElement, Delete, Table, Update, select, true, tuple_

from loopguard._model.time import DAY
from loopguard._store import tables
from loopguard._store.history import save_restarted
from loopguard._store.ledger import Ledger
from loopguard._store.queries import as_suppression
from loopguard._store.statements import given, statement
from loopguard._store.tables import IS_OPEN_HOLD, history, meta

SWEEP_EVERY = 256  # messages
# Over time a message adds under two rows to any table, so looking through that many for each catches up.
_SWEEP_ROWS = 2 * SWEEP_EVERY
_PRUNE_ROWS = 5000

_TABLES = [table for table in tables.metadata.sorted_tables if "keep_until_ms" in table.c]
Position = list[int | str]  # the primary key of the last row looked at


class _Progress(msgspec.Struct):
    trusted_ms: int | None = None
    doubted_ms: int | None = None  # when the clock was first seen more than a day ahead of that
    positions: dict[str, Position] = {}

    def trust(self, now: int) -> int:
        """The time to prune by.

        State is kept a day longer than it is needed, so a smaller step forward loses nothing. A larger one
        may be a wrong clock as well as a long pause, and is believed once it has lasted for a day.
        """
        if self.doubted_ms is not None and now >= self.doubted_ms + DAY:
            self.trusted_ms, self.doubted_ms = self.doubted_ms + DAY, None
        if self.trusted_ms is None or now <= self.trusted_ms + DAY:
            self.trusted_ms, self.doubted_ms = now, None
        elif self.doubted_ms is None or now < self.doubted_ms:
            self.doubted_ms = now
        return self.trusted_ms


@statement
def _read_progress() -> ClauseElement:
    return select(meta.c.housekeeping)


@statement
def _write_progress() -> Update:
    return meta.update().values(housekeeping=given("state"))


@statement
def _any_hold_ahead() -> ClauseElement:
    return select(select(history.c.id).where(IS_OPEN_HOLD, history.c.time_ms > given("now")).exists())


def sweep(ledger: Ledger, now: int) -> None:
    """Look through the next few rows of each table. An index on expiry would cost every decision a page."""
    progress = msgspec.json.decode(ledger.execute(_read_progress()).fetchone()[0], type=_Progress)
    horizon = progress.trust(now)
    for table in _TABLES:
        _, end = _step(ledger, table, progress.positions.pop(table.name, None), horizon, _SWEEP_ROWS)
        if end:
            progress.positions[table.name] = end
    ledger.execute(_write_progress(), {"state": msgspec.json.encode(progress).decode()})
    # A hold that was set by a clock far ahead must start to run down even if no message falls under it.
    if ledger.execute(_any_hold_ahead(), {"now": now}).fetchone()[0]:
        holds = map(as_suppression, ledger.connection.execute(select(history).where(IS_OPEN_HOLD)).all())
        save_restarted(ledger, [each for each in holds if each.follow_clock(now)])


class FullPass:
    """Deletes every dead row, a batch for each call of `step`, so that guards get their turns between."""

    def __init__(self) -> None:
        self.deleted = 0
        self.tables_left = list(_TABLES)
        self._position: Position | None = None

    def step(self, ledger: Ledger, now: int) -> None:
        deleted, self._position = _step(ledger, self.tables_left[0], self._position, now, _PRUNE_ROWS)
        self.deleted += deleted
        if self._position is None:
            del self.tables_left[0]


def give_space_back(ledger: Ledger) -> None:
    if ledger.empty_log():  # with a reader in the way, the rewritten file would only pile up in the log
        ledger.execute("VACUUM")
        ledger.empty_log()


def _step(
    ledger: Ledger, table: Table, after: Position | None, horizon: int, rows: int
) -> tuple[int, Position | None]:
    """Delete the dead among so many rows. Returns how many, and where to go on; None at the table's end."""
    values = {f"after{number}": value for number, value in enumerate(after or ())}
    end = ledger.execute(_find_end(table, after is not None, rows), values).fetchone()
    values |= {f"through{number}": value for number, value in enumerate(end or ())}
    delete = _delete(table, after is not None, end is not None)
    return ledger.execute(delete, values | {"horizon": horizon}).rowcount, end and list(end)


def _bound(table: Table, word: str) -> ColumnElement[Any]:
    return tuple_(*(given(f"{word}{number}") for number in range(len(table.primary_key))))


def _after(table: Table, has_start: bool) -> ColumnElement[bool]:
    return tuple_(*table.primary_key) > _bound(table, "after") if has_start else true()


@statement
def _find_end(table: Table, has_start: bool, rows: int) -> ClauseElement:
    query = select(*table.primary_key).where(_after(table, has_start))
    return query.order_by(*table.primary_key).limit(1).offset(rows)


@statement
def _delete(table: Table, has_start: bool, has_end: bool) -> Delete:
    through = tuple_(*table.primary_key) <= _bound(table, "through") if has_end else true()
    return table.delete().where(_after(table, has_start), through, table.c.keep_until_ms <= given("horizon"))
