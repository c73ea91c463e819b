"""The last day's turns, and each account's totals of them."""

from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Delete, Insert, Select, Update, func, select
from sqlalchemy.dialects.sqlite import insert

from loopguard._model.message import Key
from loopguard._model.state import Day, TurnId
from loopguard._model.time import DAY
from loopguard._store.ledger import Ledger
from loopguard._store.statements import all_given, given, matching, statement
from loopguard._store.tables import MILLIONTHS, accounts, turns

decode_day = msgspec.json.Decoder(Day, strict=False).decode
_ACCOUNT = "channel account"
_TURN = f"{_ACCOUNT} time_ms serial"


def day() -> ColumnElement[str]:
    """The account's `Day`, as JSON."""

    row, of_account = turns.c, matching(turns, _ACCOUNT)
    oldest = select(func.min(row.time_ms)).where(of_account)
    newest = select(func.json_array(row.time_ms, row.serial)).where(of_account)
    newest = newest.order_by(row.time_ms.desc(), row.serial.desc()).limit(1)
    fields = {
        "cost": accounts.c.cost / MILLIONTHS,
        "oldest_ms": oldest.scalar_subquery(),
        "newest": func.json(newest.scalar_subquery()),
    }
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
    # The old time becomes part of the serial, so that each row keeps a key of its own.
    serial = turns.c.serial + (turns.c.time_ms - given("now")) * 1000
    ahead = turns.update().prefix_with("OR IGNORE").where(turns.c.time_ms > given("now"))
    return ahead.where(matching(turns, _ACCOUNT)).values(time_ms=given("now"), serial=serial)


def age(ledger: Ledger, key: Key, totals: Day, t: int) -> bool:
    """Drop the turns that are a day old at `t`. Returns whether anything changed."""
    if totals.newest and totals.newest.time_ms > key["now"]:  # the clock stepped back: they age from now
        return ledger.execute(_bring_back(), key).rowcount > 0
    return (totals.oldest_ms or 0) <= t - DAY and ledger.execute(_drop_old(), {**key, "t": t}).rowcount > 0


@statement
def _add() -> Insert:
    fields = all_given(f"{_TURN} conversation receiver sender thread event_id own_allowance cost")
    return turns.insert().values(status="counted", keep_until_ms=given("now") + 2 * DAY, **fields)


def add(ledger: Ledger, key: Key, totals: Day, t: int, cost: float, own_allowance: bool) -> TurnId:
    newest = totals.newest
    # An account's time never runs backwards, so that an old timestamp cannot make a turn age early.
    turn = TurnId(t, 0) if newest is None or t > newest.time_ms else TurnId(newest.time_ms, newest.serial + 1)
    ledger.execute(_add(), _row(key, turn, cost) | {"own_allowance": int(own_allowance)})
    return turn


@statement
def _add_cost() -> Update:
    return turns.update().where(matching(turns, _TURN)).values(cost=turns.c.cost + given("cost"))


def add_cost(ledger: Ledger, key: Key, turn: TurnId, cost: float) -> None:
    ledger.execute(_add_cost(), _row(key, turn, cost))


@statement
def _cost_of_latest(ids: str) -> Select[Any]:
    latest = select(turns.c.cost).where(matching(turns, ids)).order_by(turns.c.time_ms.desc())
    return select(func.total(latest.limit(given("count")).subquery().c.cost))


def cost_of_latest(ledger: Ledger, key: Key, ids: str, count: int) -> float:
    """What the last `count` turns cost, of those that have the same `ids` as `key`."""
    (total,) = ledger.execute(_cost_of_latest(ids), {**key, "count": count}).fetchone()
    return float(total) / MILLIONTHS


def _row(key: Key, turn: TurnId, cost: float) -> dict[str, object]:
    return {**key, "time_ms": turn.time_ms, "serial": turn.serial, "cost": round(cost * MILLIONTHS)}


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
