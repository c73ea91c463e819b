"""The last day's turns, and each account's totals of them."""

from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Delete, Insert, Update, func, select
from sqlalchemy.dialects.sqlite import insert

from loopguard._model.message import Key
from loopguard._model.state import Admitted, Day
from loopguard._model.time import DAY
from loopguard._store.ledger import Ledger
from loopguard._store.statements import all_given, given, matching, statement
from loopguard._store.tables import MILLIONTHS, accounts, turns

decode_day = msgspec.json.Decoder(Day, strict=False).decode
_ACCOUNT = "channel account"
_TURN = f"{_ACCOUNT} time_ms conversation receiver arrived_ms serial"


def day() -> ColumnElement[str]:
    """The account's `Day`, as JSON."""

    def time(extreme: Any) -> ColumnElement[int]:
        return select(extreme(turns.c.time_ms)).where(matching(turns, _ACCOUNT)).scalar_subquery()

    fields = {"cost": accounts.c.cost / MILLIONTHS, "oldest_ms": time(func.min), "newest_ms": time(func.max)}
    columns = (fields[name] if name in fields else accounts.c[name] for name in Day.__struct_fields__)
    return select(func.json_array(*columns)).where(matching(accounts, _ACCOUNT)).scalar_subquery()


def times_answered() -> ColumnElement[int]:
    same_event = matching(turns, "conversation channel event_id account receiver sender")
    return select(func.count()).where(same_event, turns.c.status != "released").scalar_subquery()


@statement
def _drop_old() -> Delete:
    return turns.delete().where(matching(turns, _ACCOUNT), turns.c.time_ms <= given("t") - DAY)


@statement
def _bring_back() -> Update:
    early = turns.update().prefix_with("OR IGNORE").where(turns.c.time_ms > given("now"))
    return early.where(matching(turns, _ACCOUNT)).values(time_ms=given("now"))


def age(ledger: Ledger, key: Key, totals: Day, t: int) -> bool:
    """Drop the turns that are a day old at `t`. Returns whether anything changed."""
    if (totals.newest_ms or 0) > key["now"]:  # the local clock has stepped back: they age from the new time
        return ledger.execute(_bring_back(), key).rowcount > 0
    return (totals.oldest_ms or 0) <= t - DAY and ledger.execute(_drop_old(), {**key, "t": t}).rowcount > 0


@statement
def _add() -> Insert:
    return turns.insert().values(
        status="counted", **all_given(f"{_TURN} sender thread event_id own_allowance cost")
    )


@statement
def _add_cost() -> Update:
    return turns.update().where(matching(turns, _TURN)).values(cost=turns.c.cost + given("cost"))


def add(ledger: Ledger, key: Key, message: Admitted, time_ms: int, cost: float, own_allowance: bool) -> None:
    ledger.execute(_add(), _turn(key, message, time_ms, cost) | {"own_allowance": +own_allowance})


def add_cost(ledger: Ledger, key: Key, message: Admitted, cost: float) -> None:
    ledger.execute(_add_cost(), _turn(key, message, message.turn_ms, cost))


def _turn(key: Key, message: Admitted, time_ms: int | None, cost: float) -> dict[str, object]:
    row = {"arrived_ms": message.arrived_ms, "serial": message.serial, "cost": round(cost * MILLIONTHS)}
    return {**key, **row, "time_ms": time_ms}


@statement
def _note(replied: bool) -> Insert:
    totals = {"turns": 0, "all_turns": 0, "cost": 0, "heard": int(not replied), "has_replied": replied}
    new = insert(accounts).values(**all_given(_ACCOUNT), **totals)
    change = {"has_replied": True} if replied else {"heard": accounts.c.heard + 1}
    return new.on_conflict_do_update(_ACCOUNT.split(), set_=change, where=~accounts.c.has_replied)


def note_heard(ledger: Ledger, key: Key) -> None:
    ledger.execute(_note(False), key)


def note_replied(ledger: Ledger, key: Key) -> None:
    ledger.execute(_note(True), key)
