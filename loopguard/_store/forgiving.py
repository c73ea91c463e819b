"""Taking turns back: a person's message forgives those in its place, and the operator releases any."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import ClauseElement, Delete, Table, Update, and_, select

from loopguard._model.message import Key
from loopguard._model.scope import Scope
from loopguard._model.state import AllowanceKind, Allowances, TokenBucket
from loopguard._store import allowances, history, tables
from loopguard._store.statements import compiled, is_alive, matches, within
from loopguard._store.tables import IS_IN_DAILY_TOTALS, IS_NOT_EXEMPT, accounts, exchanges, messages, streaks
from loopguard._store.write_connection import WriteConnection

_row = messages.c
_IS_COUNTED = and_(IS_IN_DAILY_TOTALS, _row.turn_status == "counted", _row.answered_ms.is_not(None))
_SHARED: tuple[AllowanceKind, ...] = ("place", "conversation", "bot")


class _Turn(NamedTuple):
    id: int
    channel: str
    account: str
    conversation: str
    thread: str
    sender: str
    turn_ms: int
    own_allowance: bool


_TURN = [_row[name] for name in _Turn._fields]


def has_forgiven(db: WriteConnection, key: Key) -> bool:
    """Whether this same message has forgiven turns before, through any of our accounts.

    A message that forgives also refills the allowance of the thread that could be started under it, whose id
    is the message's own. So if that allowance was ever refilled, the message has been here before.
    """
    if key["event_id"] is None:
        return False
    return allowances.load(db, {**key, "thread": key["event_id"]}, ("place",))["place"].reset_ms is not None


def forgive_place(db: WriteConnection, key: Key, place: TokenBucket, time_ms: int) -> None:
    """A person spoke in the key's place, whose allowance is `place`."""
    if place.turns:
        counted = _counted_turns(db, key["channel"], key["now"])
        here = [
            turn
            for turn in counted
            if (turn.conversation, turn.thread) == (key["conversation"], key["thread"])
        ]
        for turn in here:
            db.execute(_forgive(), {"id": turn.id})
        _give_back(db, here, key["now"])
        for table in (tables.allowances, exchanges):
            db.execute(_forget_exchanges(table), key)
    history.end_stops(db, key, time_ms)
    # The message also belongs to any thread that is started under it.
    for thread in (key["thread"], key["event_id"]):
        if thread is not None:
            full = Allowances(place=TokenBucket(reset_ms=time_ms))
            allowances.save(db, {**key, "thread": thread}, full, ["place"])


def release(db: WriteConnection, scope: Scope, now: int) -> None:
    """Forget all that the runaway rules hold against the senders in `scope`."""
    run, buckets = db.connection.execute, tables.allowances
    release_turns(db, scope, now)
    run(buckets.delete().where(buckets.c.kind.in_(("bot_in_place", "unflagged")), within(buckets, scope)))
    run(exchanges.delete().where(within(exchanges, scope)))
    run(streaks.delete().where(within(streaks, scope)))
    counts_against_event = (_row.deliveries > 1) | _row.answered_ms.is_not(None)
    redelivered = messages.update().where(IS_NOT_EXEMPT, within(messages, scope), counts_against_event)
    run(redelivered.values(deliveries=0))


def release_turns(db: WriteConnection, scope: Scope, now: int) -> None:
    """Unlike forgiven turns, these no longer count towards a day's cost."""
    run = db.connection.execute
    counted = run(select(*_TURN).where(_IS_COUNTED, within(messages, scope), _row.keep_until_ms > now)).all()
    run(messages.update().where(IS_IN_DAILY_TOTALS, within(messages, scope)).values(turn_status="released"))
    _give_back(db, [_Turn._make(row) for row in counted], now)


def release_silent_runs(db: WriteConnection, channel: str, account: str, sender: str) -> None:
    runs = messages.update().filter_by(channel=channel, account=account, sender=sender, answered_ms=None)
    db.connection.execute(runs.where(IS_IN_DAILY_TOTALS).values(turn_status="released"))


def refill(db: WriteConnection, kind: AllowanceKind, **ids: str) -> None:
    db.connection.execute(tables.allowances.delete().filter_by(kind=kind, **ids))


def _give_back(db: WriteConnection, taken_back: list[_Turn], now: int) -> None:
    """Return turns that no longer count to the allowances that they share with other turns."""
    channels = {turn.channel for turn in taken_back}
    still_counted = [turn for channel in channels for turn in _counted_turns(db, channel, now)]
    for kind in _SHARED:
        other_times = defaultdict(list)
        for ids, turn in _charged_to(kind, still_counted):
            other_times[ids].append(turn.turn_ms)
        for ids, count in Counter(ids for ids, _ in _charged_to(kind, taken_back)).items():
            key = {"now": now, **dict(ids)}
            if buckets := allowances.load(db, key, (kind,)):  # one that is not stored is full already
                buckets[kind].give_back(count, other_times[ids])
                allowances.save(db, key, buckets, [kind])


def _charged_to(
    kind: AllowanceKind, turns: list[_Turn]
) -> Iterator[tuple[tuple[tuple[str, str], ...], _Turn]]:
    """Each turn that drained an allowance of this kind, after that allowance's ids with their names."""
    names = [column.name for column in allowances.IDS[kind]]
    for turn in turns:
        if not (kind == "bot" and turn.own_allowance):
            yield tuple([(name, getattr(turn, name)) for name in names]), turn


def _counted_turns(db: WriteConnection, channel: str, now: int) -> list[_Turn]:
    """All on a channel, oldest first. They are at most a day's."""
    return [_Turn._make(row) for row in db.execute(_counted(), {"channel": channel, "now": now}).fetchall()]


@compiled
def _counted() -> ClauseElement:
    # Naming the channel's accounts changes no result, but lets SQLite use the index that holds only turns.
    of_any_account = _row.account.in_(select(accounts.c.account).where(matches(accounts.c.channel)))
    query = select(*_TURN).where(_IS_COUNTED, of_any_account, matches(_row.channel), is_alive(messages))
    return query.order_by(_row.turn_ms)


@compiled
def _forgive() -> Update:
    return messages.update().where(matches(_row.id)).values(turn_status="forgiven")


@compiled
def _forget_exchanges(table: Table) -> Delete:
    query = table.delete().where(matches(table.c.conversation, table.c.channel, table.c.thread))
    return query if table is exchanges else query.where(table.c.kind == "bot_in_place")
