"""Deleting dead state, a little at a time, and never on the word of a clock that has just leapt."""

from functools import cache

import msgspec
from sqlalchemy import Table, bindparam, select, tuple_

from loopguard._model.time import DAY, FOREVER
from loopguard._store.ledger import Ledger, encode
from loopguard._store.tables import compiled, conversations, deliveries, history, holds, meta, pairs

SWEEP_EVERY = 256  # messages
# A message adds at most one row to a table, so a sweep of more rows than that always catches up.
_SWEEP_ROWS = 2 * SWEEP_EVERY
_PRUNE_ROWS = 20_000
_TABLES = (pairs, conversations, deliveries, history, holds)

_READ = compiled(select(meta.c.housekeeping))
_WRITE = compiled(meta.update().values(housekeeping=bindparam("state")), "state")


class _Progress(msgspec.Struct):
    trusted_ms: int | None = None
    doubted_ms: int | None = None  # when the clock was first seen more than a day ahead of that
    cursors: dict[str, list[int]] = {}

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


def sweep(ledger: Ledger, now: int) -> None:
    """Look through the next few rows of each table. An index on expiry would cost every decision a page."""
    progress = msgspec.json.decode(ledger.execute(_READ).fetchone()[0], type=_Progress)
    horizon = progress.trust(now)
    for table in _TABLES:
        cursor = progress.cursors.get(table.name, [])
        _, progress.cursors[table.name] = _step(ledger, table, cursor, horizon, _SWEEP_ROWS)
    ledger.execute(_WRITE, (encode(progress),))


def prune_some(ledger: Ledger, now: int, cursors: dict[str, list[int]]) -> int:
    """One batch of a full pass, which is over when every cursor is empty. Returns the rows deleted."""
    total = 0
    for table in _TABLES:
        if (cursor := cursors.get(table.name)) != []:
            deleted, cursors[table.name] = _step(ledger, table, cursor or [], now, _PRUNE_ROWS)
            total += deleted
    return total


def give_space_back(ledger: Ledger) -> None:
    if ledger.empty_log():  # with a reader in the way, the rewritten file would only pile up in the log
        ledger.execute("VACUUM")
        ledger.empty_log()


def _step(ledger: Ledger, table: Table, after: list[int], horizon: int, rows: int) -> tuple[int, list[int]]:
    find_end, delete = _statements(table, rows)
    width = len(table.primary_key)
    after = after or [-1] * width
    end = ledger.execute(find_end, after).fetchone()
    deleted = ledger.execute(delete, (*after, *(end or [FOREVER] * width), horizon)).rowcount
    return deleted, list(end or ())


@cache
def _statements(table: Table, rows: int) -> tuple[str, str]:
    columns = list(table.primary_key)
    starts, ends = ([f"{word}_{column.name}" for column in columns] for word in ("after", "through"))
    key = tuple_(*columns)
    after = key > tuple_(*map(bindparam, starts))
    find_end = select(*columns).where(after).order_by(*columns).suffix_with(f"LIMIT 1 OFFSET {rows}")
    expiry = holds.c.until_ms if table is holds else table.c.keep_until_ms
    delete = table.delete().where(after, key <= tuple_(*map(bindparam, ends)), expiry <= bindparam("horizon"))
    return compiled(find_end, " ".join(starts)), compiled(delete, " ".join([*starts, *ends, "horizon"]))
