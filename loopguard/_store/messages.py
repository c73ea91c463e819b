"""Admitted messages: adding them, finding them again, and noting their answers."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Delete, Insert, Update, and_, func, or_, select

from loopguard._model.message import Key, Message
from loopguard._model.state import AdmittedMessage, Deliveries
from loopguard._model.time import DAY, FOREVER, MINUTE
from loopguard._store.statements import columns_for, compiled, is_alive, matches, param, params
from loopguard._store.tables import IS_NOT_EXEMPT, accounts, messages
from loopguard._store.write_connection import WriteConnection

# A search through a conversation's latest messages gives up after this many, so that its time is bounded.
_MOST_SEARCHED = 500
_FIRST_PAGE = 4  # most searches end at the newest message or two

_row = messages.c
_ADMITTED = columns_for(AdmittedMessage, messages)
_CAME_TO_US = and_(matches(_row.channel, _row.account, _row.receiver), is_alive(messages))


@compiled
def _load_deliveries() -> ClauseElement:
    def is_same_event(row: Any) -> ColumnElement[bool]:
        ids = matches(row.event_id, row.conversation, row.channel, row.account, row.receiver, row.sender)
        return and_(ids, row.keep_until_ms > param("now"))

    other = messages.alias("other").c
    answers = select(func.count(other.answered_ms)).where(
        is_same_event(other),
        other.deliveries > 0,
        or_(other.sender_kind == "bot", other.fingerprint.is_not_distinct_from(_row.fingerprint)),
    )
    is_waiting = and_(_row.answered_ms.is_(None), _row.turn_ms.is_(None), _row.cost.is_(None))
    latest = select(
        _row.id, is_waiting, _row.deliveries, _row.delivered_ms, _row.fingerprint, answers.scalar_subquery()
    )
    return latest.where(is_same_event(_row)).order_by(_row.id.desc()).limit(1)


def load_deliveries(db: WriteConnection, key: Key) -> Deliveries | None:
    row = None if key["event_id"] is None else db.execute(_load_deliveries(), key).fetchone()
    return None if row is None else Deliveries(*row)


@compiled
def _note_delivery() -> Update:
    keep_until = func.max(_row.keep_until_ms, param("now") + DAY)
    return (
        messages.update().where(matches(_row.id)).values(delivered_ms=param("now"), keep_until_ms=keep_until)
    )


def note_refused_delivery(db: WriteConnection, earlier: Deliveries, now: int) -> None:
    """Keep the run of deliveries going. Once a minute is enough, and spares a storm of them a page each."""
    if now - earlier.delivered_ms >= MINUTE:
        db.execute(_note_delivery(), {"id": earlier.message_id, "now": now})


@compiled
def _add() -> Insert:
    ids = params(_row.channel, _row.account, _row.conversation, _row.thread, _row.receiver, _row.sender)
    facts = params(_row.sender_kind, _row.event_id, _row.time_ms, _row.is_edit)
    judged = params(_row.deliveries, _row.continues_exchange, _row.fingerprint)
    times = {"delivered_ms": param("now"), "keep_until_ms": param("now") + DAY}
    return messages.insert().inline().values(ids | facts | judged | times)


@compiled
def _delete() -> Delete:
    return messages.delete().where(matches(_row.id))


def add(
    db: WriteConnection,
    message: Message,
    earlier: Deliveries | None,
    deliveries: int,
    continues_exchange: bool = False,
    fingerprint: int | None = None,
) -> None:
    """An event that comes again before it is answered is one message, so the new row replaces the old."""
    values = {
        **message.key,
        "sender_kind": message.sender_kind,
        "time_ms": message.time_ms,
        "is_edit": 1 if message.facts.edited else 0,
        "deliveries": deliveries,
        "continues_exchange": 1 if continues_exchange else 0,
        "fingerprint": fingerprint,
    }
    db.execute(_add(), values)
    if earlier and earlier.is_waiting:
        db.execute(_delete(), {"id": earlier.message_id})


@compiled
def _by_id() -> ClauseElement:
    return select(*_ADMITTED).where(matches(_row.id), is_alive(messages))


def by_id(db: WriteConnection, message_id: int, now: int) -> AdmittedMessage | None:
    row = db.execute(_by_id(), {"id": message_id, "now": now}).fetchone()
    return None if row is None else AdmittedMessage(*row)


@compiled
def _by_event(in_own_conversation: bool) -> ClauseElement:
    query = select(*_ADMITTED).where(_row.event_id == param("named"), _CAME_TO_US).limit(1)
    if in_own_conversation:
        return query.where(matches(_row.conversation)).order_by(_row.id.desc())
    return query.order_by(_row.answered_ms.is_not(None), _row.id.desc())


def by_event(db: WriteConnection, key: Key, event_id: str) -> AdmittedMessage | None:
    """Ids may repeat between rooms, so the key's own conversation comes first."""
    values = {**key, "named": event_id}
    row = db.execute(_by_event(True), values).fetchone() or db.execute(_by_event(False), values).fetchone()
    return None if row is None else AdmittedMessage(*row)


@compiled
def _latest() -> ClauseElement:
    query = select(*_ADMITTED).where(IS_NOT_EXEMPT, matches(_row.conversation), _CAME_TO_US)
    query = query.where(_row.id > param("after_id"), _row.id < param("before_id"))
    return query.order_by(_row.id.desc()).limit(param("most"))


class LatestMessages:
    """A conversation's messages, newest first, read only as far as they are iterated over."""

    def __init__(
        self, db: WriteConnection, key: Key, conversation: str, since_ms: int, after_id: int
    ) -> None:
        self._db, self._since_ms = db, since_ms
        self._values = {**key, "conversation": conversation, "after_id": after_id}
        self._first_page = self._page(FOREVER, _FIRST_PAGE)

    def __iter__(self) -> Iterator[AdmittedMessage]:
        page, read = self._first_page, 0
        while True:
            for each in page:
                if each.delivered_ms < self._since_ms:
                    return
                yield each
            is_last_page = len(page) < max(read, _FIRST_PAGE)
            read += len(page)
            if is_last_page or read >= _MOST_SEARCHED:
                return
            page = self._page(page[-1].id, read)  # each page doubles what has been read

    def _page(self, before_id: int, most: int) -> list[AdmittedMessage]:
        rows = self._db.execute(_latest(), self._values | {"before_id": before_id, "most": most}).fetchall()
        return [AdmittedMessage(*row) for row in rows]


@compiled
def _save_answer() -> Update:
    keep_until = func.max(_row.keep_until_ms, param("now") + DAY)
    changes = params(_row.answered_ms, _row.cost)
    return messages.update().where(matches(_row.id)).values(keep_until_ms=keep_until, **changes)


@compiled
def _save_first_turn() -> Update:
    # An account's time never runs backwards, so that an old timestamp cannot make a turn expire early.
    latest = select(accounts.c.latest_turn_ms).where(matches(accounts.c.channel, accounts.c.account))
    return (
        messages.update()
        .where(matches(_row.id))
        .values(
            turn_ms=func.max(_row.time_ms, latest.scalar_subquery()),
            turn_status="counted",
            keep_until_ms=param("now")
            + 2 * DAY,  # it counts for a day, and like all state is kept a day more
            **params(_row.answered_ms, _row.cost, _row.own_allowance),
        )
    )


def save_answer(db: WriteConnection, key: Key, message: AdmittedMessage, own_allowance: bool) -> None:
    """Store when it was answered and at what cost. The first report about a bot's message makes its turn."""
    values = {**key, "id": message.id, "answered_ms": message.answered_ms, "cost": message.cost}
    if message.makes_new_turn():
        db.execute(_save_first_turn(), values | {"own_allowance": int(own_allowance)})
    else:
        db.execute(_save_answer(), values)
