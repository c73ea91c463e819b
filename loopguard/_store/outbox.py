"""The history's notices, by how far each has got on its way to the operator."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ClauseElement, Connection, Update, func, null, select

from loopguard._model.decisions import Notice
from loopguard._model.reports import HistoryKind
from loopguard._model.state import Delivery
from loopguard._store.statements import compiled, matches, param, params
from loopguard._store.tables import IS_UNSENT, history
from loopguard._store.write_connection import WriteConnection

_row = history.c
_decode = msgspec.json.Decoder(Notice).decode
_STORED = (_row.id, _row.notice, _row.clock_ms, _row.delivery_error)


class StoredNotice(NamedTuple):
    id: int  # its row in the history
    notice: Notice
    made_ms: int  # by the local clock
    error: str | None = None  # why the last try to send it failed


def _stored(rows: Iterable[Any]) -> list[StoredNotice]:
    return [StoredNotice(row_id, _decode(notice), made_ms, error) for row_id, notice, made_ms, error in rows]


@compiled
def _count_since() -> ClauseElement:
    found = select(_row.id).where(_row.delivery.is_not(None), matches(_row.kind))
    found = found.where(_row.subject.is_not(None))
    return select(func.count()).select_from(
        found.where(_row.clock_ms > param("since_ms")).limit(param("most")).subquery()
    )


def count_since(db: WriteConnection, kind: HistoryKind, since_ms: int, most: int) -> int:
    """The notices of a kind since then that nobody has dealt with, counted no further than `most`."""
    return int(db.execute(_count_since(), {"kind": kind, "since_ms": since_ms, "most": most}).fetchone()[0])


@compiled
def _unsent() -> ClauseElement:
    return select(*_STORED).where(IS_UNSENT, matches(_row.delivery)).order_by(_row.id)


def unsent(db: WriteConnection, delivery: Delivery) -> list[StoredNotice]:
    """Oldest first."""
    return _stored(db.execute(_unsent(), {"delivery": delivery}).fetchall())


@compiled
def _set_delivery() -> Update:
    # `notice` holds what the operator was told, and of these the operator was told only the summary.
    notice = func.iif(param("delivery") == "summarised", null(), _row.notice)
    changes = params(_row.delivery, _row.delivery_error)
    return history.update().where(matches(_row.id)).values(notice=notice, **changes)


def set_delivery(
    db: WriteConnection, ids: Iterable[int], delivery: Delivery, error: str | None = None
) -> None:
    for each in ids:
        db.execute(_set_delivery(), {"id": each, "delivery": delivery, "delivery_error": error})


def latest(connection: Connection, delivery: Delivery, most: int) -> list[StoredNotice]:
    """Newest first."""
    query = select(*_STORED).where(_row.delivery == delivery, _row.notice.is_not(None))
    return _stored(connection.execute(query.order_by(_row.id.desc()).limit(most)))


def by_id(connection: Connection, row_id: int) -> StoredNotice | None:
    query = select(*_STORED).where(_row.id == row_id, _row.notice.is_not(None))
    return next(iter(_stored(connection.execute(query))), None)


def still_true(connection: Connection, ids: list[int]) -> set[int]:
    """Those of these notices that no release and no person has dealt with, since either clears `subject`."""
    is_true = _row.subject.is_not(None) | (_row.kind == "summary")
    return set(connection.scalars(select(_row.id).where(_row.id.in_(ids), is_true)))


def failed_since(connection: Connection, since_ms: int) -> list[StoredNotice]:
    """Those that could not be sent, whether or not they are still being tried."""
    query = select(*_STORED).where(_row.delivery_error.is_not(None), _row.clock_ms > since_ms)
    return _stored(connection.execute(query.order_by(_row.id)))


def waiting_error(connection: Connection) -> str | None:
    """Why the newest notice that is still queued has not been sent, if it has been tried."""
    query = select(_row.delivery_error).where(IS_UNSENT, _row.delivery_error.is_not(None))
    error: str | None = connection.scalar(query.order_by(_row.id.desc()).limit(1))
    return error


@compiled
def _grouped_since() -> ClauseElement:
    return select(_row.clock_ms).where(IS_UNSENT, _row.delivery == "grouped").order_by(_row.id).limit(1)


def grouped_since(db: WriteConnection) -> int | None:
    """When the oldest notice that waits for a summary was made; None if there is none."""
    row = db.execute(_grouped_since()).fetchone()
    return None if row is None else int(row[0])
