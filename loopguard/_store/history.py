"""Writing the history. Its open rows are the suppressions themselves, and it knows what has been told."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from sqlalchemy import ClauseElement, Insert, Update, and_, case, func, null, or_, select

from loopguard._model.decisions import Notice
from loopguard._model.message import Key
from loopguard._model.state import Delivery, Suppression
from loopguard._model.time import DAY, FOREVER, MINUTE
from loopguard._store.statements import compiled, matches, pair_columns, param, params
from loopguard._store.tables import IS_LIVE_STOP, IS_OPEN, history, meta
from loopguard._store.write_connection import WriteConnection

KEPT_MS = 30 * DAY
_SEEN_EVERY_MS = 10 * MINUTE  # a cause that goes on is noted only this often, to save a page a message

_row = history.c
SUPPRESSION = (_row.kind, _row.reason, _row.time_ms, _row.until_ms, _row.blocks, _row.id)
_update_one = history.update().where(matches(_row.id))
_NO_IDS = {column.name: None for column in (*pair_columns(history), _row.thread)}


@compiled
def _add() -> Insert:
    not_given = {_row.id, _row.written_ms, _row.clock_ms, _row.seen_ms, _row.delivery_error}
    given = params(*(column for column in history.c if column not in not_given))
    times = {"written_ms": param("now"), "clock_ms": param("now"), "seen_ms": param("time_ms")}
    return history.insert().inline().values(given | times)


@compiled
def _note_clock() -> Update:
    return meta.update().values(clock_ms=func.max(meta.c.clock_ms, param("now")))


def add(
    db: WriteConnection,
    ids: Mapping[str, object],
    entry: Suppression,
    now: int,
    *,
    is_open: bool = False,
    follows_clock: bool = True,
    suppressed: int = 0,
    settings: Mapping[str, float] | None = None,
    subject: str | None = None,
    notice: Notice | None = None,
    delivery: Delivery | None = None,
) -> int:
    """Add a row and return its id. `ids` say whose it is. See `tables.history` for the rest."""
    db.must_sync |= entry.blocks  # what changes later verdicts reaches the disk before anyone hears of it
    db.execute(_note_clock(), {"now": now})  # so that any step of the clock to before this is noticed
    lasts_ms = (entry.until_ms or FOREVER) - entry.start_ms if is_open else 0
    row = {
        "kind": entry.kind,
        "reason": entry.reason,
        "time_ms": entry.start_ms,
        "until_ms": entry.until_ms,
        "blocks": entry.blocks,
        "is_open": is_open,
        "follows_clock": follows_clock,
        "suppressed": suppressed,
        "now": now,
        "keep_until_ms": min(now + lasts_ms + KEPT_MS, FOREVER),
        "settings": settings and msgspec.json.encode(settings).decode(),
        "subject": subject,
        "notice": notice and msgspec.json.encode(notice).decode(),
        "delivery": delivery,
    }
    return db.execute(_add(), {**_NO_IDS, **ids, **row}).lastrowid or 0


@compiled
def _count() -> Update:
    keep_until = func.max(_row.keep_until_ms, param("now") + KEPT_MS)
    return _update_one.values(
        suppressed=_row.suppressed + 1, written_ms=param("now"), keep_until_ms=keep_until
    )


def count_message(db: WriteConnection, suppression: Suppression, now: int) -> None:
    db.execute(_count(), {"id": suppression.id, "now": now})


@compiled
def _close() -> Update:
    return _update_one.values(is_open=False)


def close(db: WriteConnection, suppressions: Iterable[Suppression]) -> None:
    """They can no longer be in force, whatever a later timestamp says."""
    for each in suppressions:
        db.execute(_close(), {"id": each.id})


@compiled
def _close_finished_stops() -> Update:
    is_finished_stop = and_(_row.thread.is_not(None), _row.until_ms <= param("time_ms"))
    query = history.update().where(IS_OPEN, matches(*pair_columns(history)), is_finished_stop)
    return query.values(is_open=False)


def close_finished_stops(db: WriteConnection, key: Key, time_ms: int) -> None:
    """A stop is closed by the next message in its place, but a bot that keeps opening threads sends none.

    Each of a pair's messages reads through its open rows, so they must not pile up.
    """
    db.execute(_close_finished_stops(), {**key, "time_ms": time_ms})


def cut_short(at: Any, now: Any) -> dict[str, Any]:
    """The changes that end open rows at a time, unless they have ended before it."""
    until = func.min(func.coalesce(_row.until_ms, FOREVER), func.max(at, _row.time_ms))
    return {"is_open": False, "until_ms": until, "keep_until_ms": now + KEPT_MS}


@compiled
def _end_stops() -> Update:
    # A daily cap's stop may be back with the very next message, and is not to be told each time.
    subject = case((_row.reason == "runaway_daily", _row.subject), else_=null())
    is_here = or_(_row.thread.is_(None), matches(_row.thread))
    return (
        history.update()
        .where(IS_LIVE_STOP, matches(_row.conversation, _row.channel), is_here)
        .where(_row.reason.not_in(("runaway_redelivery", "runaway_silent", "echo", "suspect")))
        .values(subject=subject, **cut_short(param("time_ms"), param("now")))
    )


def end_stops(db: WriteConnection, key: Key, time_ms: int) -> None:
    """End the stops in a place that a person can end, for every account, and let a new one there be told."""
    db.execute(_end_stops(), {**key, "time_ms": time_ms})


def end_backstops(db: WriteConnection, now: int, key: Key | None = None) -> None:
    """Note that OpenClaw's own cooldown is over, for one pair or for all."""
    query = history.update().where(IS_OPEN, _row.kind == "backstop").values(cut_short(now, now))
    if key is not None:
        query = query.where(*(column == key.get(column.name) for column in pair_columns(history)))
    db.connection.execute(query)


@compiled
def _told() -> ClauseElement:
    return select(_row.id, _row.seen_ms).where(matches(_row.subject))


@compiled
def _note_cause() -> Update:
    keep_until = func.max(_row.keep_until_ms, param("now") + KEPT_MS)
    return _update_one.values(seen_ms=param("t"), keep_until_ms=keep_until)


@compiled
def _forget_telling() -> Update:
    return _update_one.values(subject=null())


def note_cause(db: WriteConnection, subject: str, t: int, now: int) -> bool:
    """Note that there is cause for a notice at event time `t`. Returns whether that has been told.

    After a day with no cause, it is news again.
    """
    found = db.execute(_told(), {"subject": subject}).fetchall()
    if not found:
        return False
    entry, seen_ms = found[0]
    if t - seen_ms >= DAY:
        db.execute(_forget_telling(), {"id": entry})
        return False
    if t - seen_ms >= _SEEN_EVERY_MS:
        db.execute(_note_cause(), {"id": entry, "t": t, "now": now})
    return True
