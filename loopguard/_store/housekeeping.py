"""Deleting dead rows, a few at a time."""

from sqlalchemy import ClauseElement, Delete, Insert, Table, func, select

from loopguard._model.time import FOREVER
from loopguard._store import clock
from loopguard._store.statements import compiled, param, params
from loopguard._store.tables import messages, metadata, sweeps
from loopguard._store.write_connection import WriteConnection

SWEEP_EVERY = 256  # messages
# A message adds at most two rows to a table, so looking through that many for each keeps up.
_SWEEP_ROWS = 2 * SWEEP_EVERY
_PRUNE_ROWS = 5000

_TABLES = [table for table in metadata.sorted_tables if "keep_until_ms" in table.c]


@compiled
def _load_positions() -> ClauseElement:
    return select(sweeps.c.table_name, sweeps.c.last_id)


@compiled
def _save_position() -> Insert:
    return sweeps.insert().prefix_with("OR REPLACE").inline().values(params(*sweeps.c))


def sweep(db: WriteConnection, now: int) -> None:
    """Look through the next few rows of each table. An index on expiry would cost every check a page."""
    trusted_ms = clock.trusted_time(db, now)
    positions = dict(db.execute(_load_positions()).fetchall())
    for table in _TABLES:
        after_id = positions.get(table.name, 0)
        _, last_id = _delete_dead(db, table, after_id, _SWEEP_ROWS, trusted_ms)
        if last_id != after_id:
            db.execute(_save_position(), {"table_name": table.name, "last_id": last_id})


class FullPass:
    """Deletes every dead row, a batch for each call of `step`, so that guards get their turns between."""

    def __init__(self) -> None:
        self.deleted = 0
        self.tables_left = list(_TABLES)
        self._last_id = 0

    def step(self, db: WriteConnection, now: int) -> None:
        deleted, self._last_id = _delete_dead(db, self.tables_left[0], self._last_id, _PRUNE_ROWS, now)
        self.deleted += deleted
        if not self._last_id:
            del self.tables_left[0]


def give_space_back(db: WriteConnection) -> None:
    if db.checkpoint():  # with a reader in the way, the rewritten file would only pile up in the log
        db.execute("VACUUM")
        db.checkpoint()


def _delete_dead(db: WriteConnection, table: Table, after_id: int, rows: int, now: int) -> tuple[int, int]:
    """Delete the dead among so many rows. Returns how many, and the id to go on after; 0 at the end."""
    last = db.execute(_find_last(table, rows), {"after_id": after_id}).fetchone()
    values = {"after_id": after_id, "last_id": last[0] if last else FOREVER, "now": now}
    return db.execute(_delete(table), values).rowcount, last[0] if last else 0


@compiled
def _find_last(table: Table, rows: int) -> ClauseElement:
    return select(table.c.id).where(table.c.id > param("after_id")).order_by(table.c.id).limit(1).offset(rows)


@compiled
def _delete(table: Table) -> Delete:
    row = table.c
    query = table.delete().where(row.id > param("after_id"), row.id <= param("last_id"))
    if table is messages:
        # Posts go by these ids to tell which messages came after them. SQLite gives a new row the highest
        # id plus one, so the newest row stays, and ids never start again.
        query = query.where(row.id != select(func.max(row.id)).correlate(None).scalar_subquery())
    return query.where(row.keep_until_ms <= param("now"))
