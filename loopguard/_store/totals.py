"""The running totals of accounts and bots, and letting turns leave them as they become a day old."""

from typing import Any

from sqlalchemy import ClauseElement, Insert, Update, and_, func, null, select
from sqlalchemy.dialects.sqlite import insert

from loopguard._model.message import Key
from loopguard._model.state import RunningTotals
from loopguard._model.time import DAY
from loopguard._store.statements import compiled, constant, is_alive, matches, param, params
from loopguard._store.tables import IS_IN_DAILY_TOTALS, accounts, bots, messages
from loopguard._store.write_connection import WriteConnection

_account, _bot, _turn = accounts.c, bots.c, messages.c
_IS_THE_ACCOUNT = matches(_account.channel, _account.account)
_BOT_KEY = (_bot.sender, _bot.channel, _bot.account)
_IS_ITS_TURN = and_(IS_IN_DAILY_TOTALS, matches(_turn.account, _turn.channel))
# A bot's row must outlive the silent runs that it counts, and those are kept for two days.
_BOT_KEPT_MS = 3 * DAY


@compiled
def _load() -> ClauseElement:
    oldest_turn = select(func.min(_turn.turn_ms)).where(_IS_ITS_TURN).scalar_subquery()
    source = accounts.outerjoin(bots, and_(matches(*_BOT_KEY), is_alive(bots)))
    query = select(
        _account.turns,
        _account.all_turns,
        _account.cost_millionths * 1.0 / 1_000_000,
        func.coalesce(_bot.silent_runs, 0),
        func.coalesce(_bot.unanswered, 0),
        _account.turns_without_cost,
        _account.latest_turn_ms,
        oldest_turn,
    )
    return query.select_from(source).where(_IS_THE_ACCOUNT)


@compiled
def _expire() -> Update:
    query = messages.update().where(_IS_ITS_TURN, _turn.turn_ms <= param("through_ms"))
    return query.values(turn_status="expired")


def load(db: WriteConnection, key: Key, t: int) -> RunningTotals:
    """The totals as of event time `t`."""
    row = db.execute(_load(), key).fetchone()
    if row is None:
        return RunningTotals()
    oldest_turn_ms = row[-1]
    if oldest_turn_ms is not None and oldest_turn_ms <= t - DAY:
        db.execute(_expire(), {**key, "through_ms": t - DAY})
        row = db.execute(_load(), key).fetchone()
    return RunningTotals(*row[:-1])


def _new_account(unreported: object) -> Any:
    zeros = {column.name: 0 for column in accounts.c if not column.primary_key}
    return (
        insert(accounts).inline().values(zeros | params(*accounts.primary_key) | {"unreported": unreported})
    )


@compiled
def _count_unreported() -> Insert:
    one_more = {"unreported": _account.unreported + constant(1)}
    statement: Insert = _new_account(1).on_conflict_do_update(list(accounts.primary_key), set_=one_more)
    return statement


def count_unreported(db: WriteConnection, key: Key) -> None:
    """Count a bot's message on an account that has never reported a reply."""
    db.execute(_count_unreported(), key)


@compiled
def _note_report() -> Insert:
    without_cost = _account.turns_without_cost + param("new_turns")
    changes = {
        "unreported": null(),
        "latest_turn_ms": func.max(_account.latest_turn_ms, param("turn_ms")),
        "turns_without_cost": func.iif(param("has_cost"), constant(0), without_cost),
    }
    new = _new_account(null())
    statement: Insert = new.on_conflict_do_update(list(accounts.primary_key), set_=changes)
    return statement


def note_report(
    db: WriteConnection, key: Key, new_turn_ms: int | None = None, has_cost: bool = False
) -> None:
    """Note that the account reports its replies, and keep those of its totals that no trigger keeps."""
    values = {
        "turn_ms": new_turn_ms or 0,
        "new_turns": int(new_turn_ms is not None),
        "has_cost": int(has_cost),
    }
    db.execute(_note_report(), {**key, **values})


@compiled
def _save_unanswered() -> Insert:
    changes = {"unanswered": param("unanswered"), "keep_until_ms": param("now") + constant(_BOT_KEPT_MS)}
    new = insert(bots).inline().values(silent_runs=0, **params(*_BOT_KEY), **changes)
    return new.on_conflict_do_update(list(_BOT_KEY), set_=changes)


def save_unanswered(db: WriteConnection, key: Key, unanswered: int) -> None:
    db.execute(_save_unanswered(), {**key, "unanswered": unanswered})


@compiled
def _cost_of_latest(ids: tuple[str, ...], silent: bool) -> ClauseElement:
    is_kind = _turn.answered_ms.is_(None) if silent else _turn.answered_ms.is_not(None)
    latest = select(_turn.cost).where(IS_IN_DAILY_TOTALS, is_kind, matches(*(_turn[name] for name in ids)))
    latest = latest.order_by(_turn.turn_ms.desc(), _turn.id.desc()).limit(param("count"))
    return select(func.total(latest.subquery().c.cost))


def cost_of_latest(db: WriteConnection, key: Key, ids: tuple[str, ...], count: int, silent: bool) -> float:
    """What the last `count` turns, or silent runs, cost among those that have the same `ids` as `key`."""
    return float(db.execute(_cost_of_latest(ids, silent), {**key, "count": count}).fetchone()[0])
