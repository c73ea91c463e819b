"""Pairs and their events, and the one statement that loads what every incoming message is judged by."""

from typing import Any

from msgspec.structs import asdict
from sqlalchemy import ClauseElement, Delete, Insert, Select, Update, and_, exists, func, or_, select

from loopguard._model.message import Key, Message
from loopguard._model.state import Pair, PairState, Suppression
from loopguard._model.time import DAY, FOREVER, HOUR, SECOND
from loopguard._store.history import SUPPRESSION
from loopguard._store.statements import columns_for, compiled, is_alive, matches, pair_columns, param, params
from loopguard._store.tables import IS_OPEN, IS_OPEN_HOLD, accounts, history, marks, meta, pair_events, pairs
from loopguard._store.write_connection import WriteConnection

_event = pair_events.c
_SETTINGS = columns_for(Pair, pairs)


def _longest_hold() -> Select[Any]:
    row = history.c
    covers_pair = (
        or_(each.is_(None), matches(each)) for each in (row.channel, row.account, row.conversation)
    )
    covers_bot = or_(row.bot_a.is_(None), row.bot_a == param("bot_a"), row.bot_a == param("bot_b"))
    until = func.coalesce(row.until_ms, FOREVER)
    in_force = select(row.id).where(IS_OPEN_HOLD, until > param("now"), *covers_pair, covers_bot)
    return in_force.order_by(row.until_ms.desc().nulls_first()).limit(1).correlate(None)


@compiled
def _load() -> ClauseElement:
    """One row for each of the pair's open suppressions, or a single row if it has none."""
    mark = select(marks.c.kind).where(matches(marks.c.channel, marks.c.sender))
    unreported = select(func.coalesce(accounts.c.unreported, -1))
    unreported = unreported.where(matches(accounts.c.channel, accounts.c.account))
    # Events that are later than this one do not count: a late event is judged as of its own time.
    unforgotten = and_(_event.pair_id == pairs.c.id, _event.time_ms > param("stamp") - param("window_ms"))
    in_window = select(func.count()).where(unforgotten, _event.time_ms <= param("stamp"))
    is_duplicate = exists().where(unforgotten, matches(_event.event_id))
    is_here = or_(history.c.thread.is_(None), matches(history.c.thread))
    source = meta.outerjoin(pairs, matches(*pair_columns(pairs))).outerjoin(
        history, and_(IS_OPEN, matches(*pair_columns(history)), is_here, is_alive(history))
    )
    return select(
        mark.scalar_subquery(),
        unreported.scalar_subquery(),
        _longest_hold().scalar_subquery(),
        in_window.scalar_subquery(),
        is_duplicate,
        pairs.c.id,
        pairs.c.keep_until_ms,
        *_SETTINGS,
        *SUPPRESSION,
    ).select_from(source)


@compiled
def _load_hold() -> ClauseElement:
    return select(*SUPPRESSION).where(matches(history.c.id))


def load(db: WriteConnection, message: Message) -> PairState:
    window_ms = message.settings.window_seconds * SECOND
    rows = db.execute(_load(), {**message.key, "stamp": message.stamp_ms, "window_ms": window_ms}).fetchall()
    mark, unreported, hold_id, in_window, is_duplicate, pair_id, keep_until_ms = rows[0][:7]
    suppression_at = 7 + len(_SETTINGS)
    return PairState(
        mark,
        None if unreported == -1 else unreported or 0,
        hold_id and Suppression(*db.execute(_load_hold(), {"id": hold_id}).fetchone()),
        [Suppression(*row[suppression_at:]) for row in rows] if rows[0][-1] else [],
        pair_id,
        pair_id and Pair(*rows[0][7:suppression_at]),
        keep_until_ms or 0,
        in_window,
        is_duplicate and not message.facts.edited,
    )


@compiled
def _insert() -> Insert:
    columns = (*pair_columns(pairs), *_SETTINGS, pairs.c.keep_until_ms)
    return pairs.insert().inline().values(written_ms=param("now"), **params(*columns))


@compiled
def _update() -> Update:
    changes = params(*_SETTINGS, pairs.c.keep_until_ms)
    return pairs.update().where(matches(pairs.c.id)).values(written_ms=param("now"), **changes)


def save(db: WriteConnection, key: Key, state: PairState, pair: Pair, needed_ms: int) -> None:
    """Store the pair's settings, and keep it for at least a day longer than `needed_ms` from now.

    It is kept an hour more than that, so that most messages need not write the row at all.
    """
    keep_until = min(key["now"] + needed_ms + DAY, FOREVER - HOUR)
    if pair == state.pair and keep_until <= state.keep_until_ms:
        return
    values = {**key, **asdict(pair), "keep_until_ms": max(keep_until + HOUR, state.keep_until_ms)}
    if state.pair_id is None:
        state.pair_id = db.execute(_insert(), values).lastrowid
    else:
        db.execute(_update(), values | {"id": state.pair_id})


@compiled
def _forget_events() -> Delete:
    return pair_events.delete().where(matches(_event.pair_id), _event.time_ms <= param("through_ms"))


def forget_events(db: WriteConnection, state: PairState, through_ms: int) -> None:
    db.execute(_forget_events(), {"pair_id": state.pair_id, "through_ms": through_ms})


@compiled
def _add_event() -> Insert:
    serial = select(func.count()).where(matches(_event.pair_id, _event.time_ms)).scalar_subquery()
    given = params(_event.pair_id, _event.time_ms, _event.event_id, _event.written_ms)
    return pair_events.insert().inline().values(serial=serial, **given)


def add_event(db: WriteConnection, state: PairState, message: Message) -> None:
    event = {"time_ms": message.stamp_ms, "event_id": message.facts.event_id, "written_ms": message.now_ms}
    db.execute(_add_event(), event | {"pair_id": state.pair_id})
