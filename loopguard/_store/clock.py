"""A local clock that steps. It is dealt with here and nowhere else.

`meta.clock_ms` is the latest time that the database has seen. It is written about once a minute, and whenever
a suppression begins. If the clock is found to be before it, every stored time that is now in the future is
brought back to the present. So the rules never meet a time ahead of the clock, and a suppression is neither
lifted nor made any longer.

A leap forward cannot be told from a long pause. So nothing is deleted by the new time until it has lasted.
"""

from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Update, and_, case, exists, func, select

from loopguard._model.time import DAY
from loopguard._store.statements import compiled, pair_columns, param, params
from loopguard._store.tables import (
    IS_OPEN,
    accounts,
    allowances,
    exchanges,
    history,
    messages,
    meta,
    pair_events,
    pairs,
    posts,
    streaks,
)
from loopguard._store.write_connection import WriteConnection

# The times that a rule compares with the present. The pair budget's events are not among them: it is
# defined for events in any order.
_TIMES = (
    allowances.c.at_ms,
    allowances.c.reset_ms,
    accounts.c.latest_turn_ms,
    exchanges.c.replied_ms,
    streaks.c.replied_ms,
    streaks.c.echoed_ms,
    posts.c.time_ms,
    messages.c.time_ms,
    messages.c.delivered_ms,
    messages.c.answered_ms,
    messages.c.turn_ms,
    history.c.seen_ms,
    history.c.clock_ms,
    meta.c.clock_ms,
)


def restarted_times(now: Any) -> tuple[ColumnElement[int], ColumnElement[int]]:
    """The start and the end of an open row of the history, once any step back to `now` is allowed for."""
    row, event = history.c, pair_events.c
    same_pair = (
        ours == theirs for ours, theirs in zip(pair_columns(history), pair_columns(pairs), strict=True)
    )
    admitted_since = exists().where(*same_pair, event.pair_id == pairs.c.id, event.time_ms >= row.until_ms)
    is_over = func.coalesce(row.until_ms <= select(meta.c.clock_ms).scalar_subquery(), False)
    was_served = is_over | and_(row.kind == "trip", admitted_since)
    restarts = and_(row.follows_clock, row.time_ms > now, ~was_served)
    step = case((restarts, row.time_ms - now), else_=0)
    return row.time_ms - step, row.until_ms - step


@compiled
def _last_seen() -> ClauseElement:
    return select(meta.c.clock_ms)


@compiled
def _restart_suppressions() -> Update:
    start, until = restarted_times(param("now"))
    return history.update().where(IS_OPEN).values(time_ms=start, until_ms=until)


@compiled
def _bring_back(position: int) -> Update:
    column = _TIMES[position]
    return column.table.update().where(column > param("now")).values({column.name: param("now")})


def follow(db: WriteConnection, now: int) -> None:
    """Call it first in every transaction that goes by the time."""
    if now < db.execute(_last_seen()).fetchone()[0]:
        db.execute(_restart_suppressions(), {"now": now})
        for position in range(len(_TIMES)):
            db.execute(_bring_back(position), {"now": now})


@compiled
def _load_trust() -> ClauseElement:
    return select(meta.c.trusted_ms, meta.c.doubted_ms)


@compiled
def _save_trust() -> Update:
    return meta.update().values(clock_ms=param("now"), **params(meta.c.trusted_ms, meta.c.doubted_ms))


def trusted_time(db: WriteConnection, now: int) -> int:
    """Note the time, and return the one to delete by.

    State is kept a day longer than it is needed, so a smaller step forward loses nothing. A larger one is
    doubted, and is believed once the clock has gone on from there for a day.
    """
    trusted, doubted = db.execute(_load_trust()).fetchone()
    if doubted is not None and now >= doubted + DAY:
        trusted, doubted = doubted + DAY, None
    if trusted is None or now <= trusted + DAY:
        trusted, doubted = now, None
    elif doubted is None or now < doubted:
        doubted = now
    db.execute(_save_trust(), {"now": now, "trusted_ms": trusted, "doubted_ms": doubted})
    return int(trusted)
