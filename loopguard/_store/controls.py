"""The operator's writes: holds, releases and marks."""

from dataclasses import replace

from sqlalchemy import ColumnElement, Connection, Table, and_, exists, func, select

from loopguard._model.reports import Hold, MarkKind, Released
from loopguard._model.scope import Scope
from loopguard._model.state import Suppression
from loopguard._store import forgiving, history, queries, tables
from loopguard._store.evidence import BOT, CONVERSATION, PERSON
from loopguard._store.inbox import decode_lines
from loopguard._store.ledger import Ledger
from loopguard._store.queries import PairKey
from loopguard._store.statements import PAIR, within
from loopguard._store.tables import IS_OPEN, evidence, marks, pairs

_past = tables.history


def hold(ledger: Ledger, scope: Scope, until: int | None, now: int) -> Hold:
    """Begin a hold. One on exactly the same scope is replaced, so its end can be moved either way."""
    found = queries.holds(ledger.connection, scope, now)
    _end_holds(ledger, [entry for entry, each in found.items() if each.scope == scope], now)
    history.add(ledger, _ids(scope), Suppression("hold", None, now, until, now), is_open=True)
    return Hold(scope, now, until, 0, _doubts(ledger.connection, scope))


def release(ledger: Ledger, scope: Scope, now: int) -> Released:
    """End the holds, cooldowns and stops inside `scope`, refill what its pairs used, and tell anew."""
    run = ledger.connection.execute
    found = queries.holds(ledger.connection, scope, now)
    ended = {entry: each for entry, each in found.items() if scope.covers(each.scope)}
    _end_holds(ledger, list(ended), now)

    suppressions = queries.open_suppressions(ledger.connection, scope, now)
    statuses = queries.pairs(ledger.connection, scope, now, held=[])
    forgiving.for_a_release(ledger, scope, now)
    for pair, own in suppressions.items():
        for stop in own:
            if stop.in_force(now, "enforce"):
                _refill_for(ledger, stop, pair, now)
    ours = and_(within(_past, scope), _past.c.kind.not_in(("hold", "backstop")))
    run(_past.update().where(IS_OPEN, ours).values(history.cut_short(now, now)))
    run(_past.update().where(_past.c.subject.is_not(None), ours).values(subject=None))
    _forget_pairs(ledger, scope, now)

    if statuses or ended:
        history.add(ledger, _ids(scope), Suppression("release", None, now, None, now))
    return Released(
        len(statuses),
        sum(each.suppressed for each in statuses),
        tuple(ended.values()),
        tuple(each for entry, each in found.items() if entry not in ended),
        max((each.backstop_until_ms or 0 for each in statuses), default=0) or None,
    )


def mark(ledger: Ledger, channel: str, sender: str, kind: MarkKind | None) -> None:
    ledger.must_sync = True
    ledger.connection.execute(marks.delete().filter_by(channel=channel, sender=sender))
    if kind is not None:
        ledger.connection.execute(marks.insert().values(channel=channel, sender=sender, kind=kind))


def _ids(scope: Scope) -> dict[str, object]:
    return {**scope.filters(), "bot_a": scope.bot}


def _end_holds(ledger: Ledger, entries: list[int], now: int) -> None:
    for entry in entries:
        ledger.connection.execute(_past.update().filter_by(id=entry).values(history.cut_short(now, now)))


def _refill_for(ledger: Ledger, stop: Suppression, pair: PairKey, now: int) -> None:
    """Refill the whole of the shared allowance behind a stop, or others' turns would bring it back."""
    channel, account, conversation, *bots = pair
    if stop.reason == "runaway_daily":
        forgiving.release_turns(ledger, Scope(channel, account), now)
    elif stop.reason == "runaway_crowd":
        forgiving.release_turns(ledger, Scope(channel, None, conversation), now)
        forgiving.refill(ledger, CONVERSATION, channel=channel, conversation=conversation)
    elif stop.reason == "runaway_turns":
        for bot in bots:
            forgiving.refill(ledger, BOT, conversation="", channel=channel, account=account, sender=bot)


def _forget_pairs(ledger: Ledger, scope: Scope, now: int) -> None:
    """A pair under OpenClaw's own cooldown only loses its events, so that reports go on showing that."""
    same_pair = (_past.c[name] == pairs.c[name] for name in PAIR.split())
    backstopped = exists().where(IS_OPEN, _past.c.kind == "backstop", _past.c.until_ms > now, *same_pair)
    ledger.connection.execute(pairs.delete().where(within(pairs, scope), ~backstopped))
    emptied = func.json_set(pairs.c.state, "$.times", func.json_array(), "$.ids", func.json_array())
    ledger.connection.execute(pairs.update().where(within(pairs, scope)).values(state=emptied))


def _doubts(connection: Connection, scope: Scope) -> tuple[str, ...]:
    """Why a hold on `scope` may hold nothing."""

    def any_in(table: Table, condition: ColumnElement[bool], bots: str = "bot_a bot_b") -> bool:
        return bool(connection.scalar(select(exists().where(within(table, scope, bots), condition))))

    is_marked = any(each.sender_id == scope.bot for each in queries.marks(connection, scope.channel))
    if scope == Scope() or is_marked:
        return ()
    guarded = func.coalesce(func.json_extract(pairs.c.state, "$.regime"), "") != "unguarded"
    if any_in(pairs, guarded) or _has_exempt_feed(connection, scope):
        return ()
    if scope.bot is not None and any_in(evidence, evidence.c.kind == PERSON.name, bots="sender"):
        return ("That sender is taken for a person, and people are never held. Mark it as a bot first.",)
    return ("No bot has lately been seen within that selection. Check the ids: they must match exactly.",)


def _has_exempt_feed(connection: Connection, scope: Scope) -> bool:
    """Such a feed makes no pair, so only an inbox shows it."""
    query = select(tables.inbox.c.messages).where(within(tables.inbox, replace(scope, bot=None)))
    query = query.where(tables.inbox.c.messages.contains('"exempt"'))
    admitted = (each for stored in connection.scalars(query) for each in decode_lines(stored))
    return any(each.sender == "exempt" and scope.bot in (None, each.sender_id) for each in admitted)
