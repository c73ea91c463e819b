"""The operator's writes: holds, releases and marks."""

from dataclasses import replace

from sqlalchemy import Connection, and_, exists, select

from loopguard._model.reports import Hold, MarkKind, Released
from loopguard._model.scope import Scope
from loopguard._model.state import Suppression
from loopguard._store import clock, forgiving, history, queries, tables
from loopguard._store.queries import PairKey
from loopguard._store.statements import pair_columns, within
from loopguard._store.tables import IS_OPEN, marks, messages, pair_events, pairs
from loopguard._store.write_connection import WriteConnection

_past = tables.history


def hold(db: WriteConnection, scope: Scope, duration_ms: int | None, now: int) -> Hold:
    """Begin a hold. One on exactly the same scope is replaced, so its end can be moved either way."""
    clock.follow(db, now)
    found = queries.holds(db.connection, scope, now)
    _end_holds(db, [entry for entry, each in found.items() if each.scope == scope], now)
    until = None if duration_ms is None else now + duration_ms
    history.add(db, _ids(scope), Suppression("hold", None, now, until), now, is_open=True)
    return Hold(scope, now, until, 0, _doubts(db.connection, scope))


def release(db: WriteConnection, scope: Scope, now: int) -> Released:
    """End the holds, cooldowns and stops inside `scope`, refill what its pairs used, and tell anew."""
    clock.follow(db, now)
    run = db.connection.execute
    found = queries.holds(db.connection, scope, now)
    ended = {entry: each for entry, each in found.items() if scope.covers(each.scope)}
    _end_holds(db, list(ended), now)

    statuses = queries.pairs(db.connection, scope, now, held=[])
    forgiving.release(db, scope, now)
    for pair, suppressions in queries.open_suppressions(db.connection, scope, now).items():
        for stop in suppressions:
            if stop.in_force(now, "enforce"):
                _refill_for(db, stop, pair, now)
    released = and_(within(_past, scope), _past.c.kind.not_in(("hold", "backstop")))
    run(_past.update().where(IS_OPEN, released).values(history.cut_short(now, now)))
    run(_past.update().where(_past.c.subject.is_not(None), released).values(subject=None))
    _forget_pairs(db, scope, now)

    if statuses or ended:
        history.add(db, _ids(scope), Suppression("release", None, now, None), now)
    return Released(
        len(statuses),
        sum(each.suppressed for each in statuses),
        tuple(ended.values()),
        tuple(each for entry, each in found.items() if entry not in ended),
        max((each.backstop_until_ms or 0 for each in statuses), default=0) or None,
    )


def mark(db: WriteConnection, channel: str, sender: str, kind: MarkKind | None) -> None:
    db.must_sync = True
    db.connection.execute(marks.delete().filter_by(channel=channel, sender=sender))
    if kind is not None:
        db.connection.execute(marks.insert().values(channel=channel, sender=sender, kind=kind))


def _ids(scope: Scope) -> dict[str, object]:
    return {**scope.filters(), "bot_a": scope.bot}


def _end_holds(db: WriteConnection, entries: list[int], now: int) -> None:
    for entry in entries:
        db.connection.execute(_past.update().filter_by(id=entry).values(history.cut_short(now, now)))


def _refill_for(db: WriteConnection, stop: Suppression, pair: PairKey, now: int) -> None:
    """Refill the whole of the shared limit behind a stop, or turns taken elsewhere would bring it back."""
    channel, account, conversation, *bots = pair
    if stop.reason == "runaway_daily":
        forgiving.release_turns(db, Scope(channel, account), now)
    elif stop.reason == "runaway_crowd":
        forgiving.release_turns(db, Scope(channel, None, conversation), now)
        forgiving.refill(db, "conversation", channel=channel, conversation=conversation)
    for bot in bots:  # a pair does not say which of the two is the sender, and ours has nothing to refill
        if stop.reason == "runaway_turns":
            forgiving.refill(db, "bot", conversation="", channel=channel, account=account, sender=bot)
        elif stop.reason == "runaway_silent":
            forgiving.release_silent_runs(db, channel, account, bot)


def _forget_pairs(db: WriteConnection, scope: Scope, now: int) -> None:
    """A pair under OpenClaw's own cooldown only loses its events, so that reports go on showing that."""
    same_pair = (
        ours == theirs for ours, theirs in zip(pair_columns(_past), pair_columns(pairs), strict=True)
    )
    backstopped = exists().where(IS_OPEN, _past.c.kind == "backstop", _past.c.until_ms > now, *same_pair)
    db.connection.execute(pairs.delete().where(within(pairs, scope), ~backstopped))
    remaining = select(pairs.c.id).where(within(pairs, scope))
    db.connection.execute(pair_events.delete().where(pair_events.c.pair_id.in_(remaining)))


def _doubts(connection: Connection, scope: Scope) -> tuple[str, ...]:
    """Why a hold on `scope` may hold nothing."""
    if scope == Scope():
        return ()
    marked = queries.marks(connection, scope.channel, scope.bot) if scope.bot else []
    is_bots_pair = and_(within(pairs, scope), pairs.c.mode != "unguarded", ~pairs.c.is_unflagged)
    senders = select(messages.c.sender_kind).distinct().where(within(messages, replace(scope, bot=None)))
    if marked:
        kinds = {each.kind for each in marked}
    elif connection.scalar(select(exists().where(is_bots_pair))):
        return ()
    else:  # exempt feeds and people make no pair
        kinds = set(connection.scalars(senders.filter_by(sender=scope.bot) if scope.bot else senders))
    if kinds & {"bot", "exempt"}:
        return ()
    if scope.bot is not None and kinds:
        return ("That sender is taken for a person, and people are never held. Mark it as a bot first.",)
    return ("No bot has lately been seen within that selection. Check the ids: they must match exactly.",)
