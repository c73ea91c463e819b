"""Admitted messages: recording them, and finding the one that a post of ours answers."""

from typing import Any

import msgspec
from sqlalchemy import ClauseElement, ColumnElement, Insert, Select, Update, exists, func, or_, select

from loopguard._model.message import Key, Message
from loopguard._model.state import Admitted
from loopguard._store.ledger import Ledger
from loopguard._store.statements import all_given, given, matching, statement
from loopguard._store.tables import IS_BY_PERSON, messages

_INBOX = "conversation channel account receiver"
_row = messages.c
_ADMITTED = {
    "arrived_ms": _row.arrived_ms,
    "serial": _row.serial,
    "sender_id": _row.sender,
    "sender": _row.role,
    "thread": _row.thread,
    "event_id": _row.event_id,
    "time_ms": _row.time_ms,
    "carries_on": _row.carries_on,
    "answered_ms": _row.answered_ms,
    "turn_ms": _row.turn_ms,
}


@statement
def _add() -> Insert:
    same_moment = select(func.max(_row.serial)).where(
        matching(messages, _INBOX), _row.arrived_ms == given("now")
    )
    return messages.insert().values(
        arrived_ms=given("now"),
        serial=func.coalesce(same_moment.scalar_subquery(), 0) + 1,
        **all_given(f"{_INBOX} sender role thread event_id time_ms carries_on"),
    )


def add(ledger: Ledger, key: Key, message: Message, carries_on: bool = False) -> None:
    ledger.execute(
        _add(), {**key, "role": message.sender, "time_ms": message.time_ms, "carries_on": +carries_on}
    )


def heard_before() -> ColumnElement[bool]:
    """Whether any account of ours has had this event from a person."""
    return exists().where(IS_BY_PERSON, matching(messages, "conversation channel event_id"))


def _latest(*conditions: ColumnElement[bool]) -> Select[Any]:
    columns = (_ADMITTED[name] for name in Admitted.__struct_fields__)
    query = select(*columns).where(matching(messages, _INBOX), *conditions)
    return query.order_by(_row.arrived_ms.desc(), _row.serial.desc()).limit(1)


@statement
def _named() -> ClauseElement:
    return _latest(_row.event_id == given("reply_to"))


@statement
def _recent(in_place: bool) -> ClauseElement:
    # A message also belongs to the thread that it starts.
    here = [or_(_row.thread == given("thread"), _row.event_id == given("thread"))] if in_place else []
    return _latest(_row.arrived_ms.between(given("since"), given("now")), _row.role != "exempt", *here)


@statement
def _waiting() -> ClauseElement:
    recent = _row.arrived_ms.between(given("since"), given("now"))
    return _latest(recent, matching(messages, "sender thread"), _row.answered_ms.is_(None))


def waiting(ledger: Ledger, key: Key, recent_ms: int, like: Admitted) -> Admitted | None:
    """The latest recent message from the same sender in the same place that has had no answer."""
    whose = {"sender": like.sender_id, "thread": like.thread, "since": key["now"] - recent_ms}
    return _admitted(ledger.execute(_waiting(), {**key, **whose}).fetchone())


def named(ledger: Ledger, key: Key, event_id: str) -> Admitted | None:
    return _admitted(ledger.execute(_named(), {**key, "reply_to": event_id}).fetchone())


def latest(ledger: Ledger, key: Key, recent_ms: int, in_place: bool) -> Admitted | None:
    """The latest recent message in the conversation, or only in the key's place, exempt feeds aside."""
    return _admitted(ledger.execute(_recent(in_place), {**key, "since": key["now"] - recent_ms}).fetchone())


def _admitted(row: tuple[Any, ...] | None) -> Admitted | None:
    return None if row is None else msgspec.convert(row, Admitted, strict=False)


@statement
def _answer() -> Update:
    query = messages.update().where(matching(messages, f"{_INBOX} arrived_ms serial"))
    return query.values(answered_ms=given("now"), turn_ms=given("turn_ms"))


def mark_answered(ledger: Ledger, key: Key, message: Admitted, turn_ms: int | None) -> None:
    row = {"arrived_ms": message.arrived_ms, "serial": message.serial, "turn_ms": turn_ms}
    ledger.execute(_answer(), {**key, **row})
