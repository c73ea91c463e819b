"""The reports: pairs, holds, history, usage and marks."""

from collections import defaultdict
from math import ceil
from sys import intern
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, func, select

from loopguard._model.decisions import Reason
from loopguard._model.reports import HistoryEntry, Hold, Mark, PairStatus, State, Usage
from loopguard._model.scope import Scope
from loopguard._model.state import PairMode, Suppression, TokenBucket
from loopguard._model.time import DAY, FOREVER, SECOND
from loopguard._store import clock, names, tables
from loopguard._store.statements import AnySelect, pair_columns, within
from loopguard._store.tables import IS_OPEN, IS_OPEN_HOLD, allowances, messages, pair_events

PairKey = tuple[str, str, str, str, str]  # a channel, an account, a conversation and two bots
_past = tables.history
_STATES: tuple[State, ...] = ("stopped", "cooldown", "filtered")  # the first that applies is shown


def _not_yet_over(now: int) -> AnySelect:
    """Open rows of the history, with the times that the next message would find."""
    row, (start, until) = _past.c, clock.restarted_times(now)
    times = start.label("start_ms"), until.label("until_ms")
    query = select(*pair_columns(_past), row.id, row.kind, row.reason, row.blocks, row.suppressed, *times)
    return query.where(func.coalesce(until, FOREVER) > now)


def holds(connection: Connection, scope: Scope, now: int) -> dict[int, Hold]:
    """The holds in force on any of `scope`, longest first, by their row in the history."""
    found = {}
    for row in connection.execute(_not_yet_over(now).where(IS_OPEN_HOLD, within(_past, scope, or_any=True))):
        held = Scope(row.channel, row.account, row.conversation, row.bot_a)
        found[row.id] = Hold(held, row.start_ms, row.until_ms, row.suppressed)
    return dict(sorted(found.items(), key=lambda each: -(each[1].until_ms or FOREVER)))


def open_suppressions(connection: Connection, scope: Scope, now: int) -> dict[PairKey, list[Suppression]]:
    found = defaultdict(list)
    for row in connection.execute(
        _not_yet_over(now).where(IS_OPEN, _past.c.kind != "hold", within(_past, scope))
    ):
        found[row.channel, row.account, row.conversation, row.bot_a, row.bot_b].append(
            Suppression(row.kind, row.reason, row.start_ms, row.until_ms, row.blocks, row.id)
        )
    return dict(found)


def pairs(connection: Connection, scope: Scope, now: int, held: list[Hold] | None = None) -> list[PairStatus]:
    """Suppressed pairs first, then those that would be stopped, then the closest to a limit."""
    if held is None:
        held = list(holds(connection, Scope(), now).values())
    suppressions, turns = open_suppressions(connection, scope, now), _turns_used(connection, scope, now)
    freed = {(each.channel, each.sender_id) for each in marks(connection) if each.kind != "bot"}
    name_of = names.load_all(connection)

    statuses = []
    for row in connection.execute(_pairs_with_events(scope, now)):
        (
            channel,
            account,
            conversation,
            a,
            b,
            budget,
            window_ms,
            mode,
            max_turns,
            is_unflagged,
            used,
            updated,
        ) = row
        key = (channel, account, conversation, a, b)
        if (channel, a) in freed or (channel, b) in freed:
            mode = "unguarded"
        own = [each for each in suppressions.get(key, ()) if not (is_unflagged and each.blocks)]
        running = _in_force(own, now, mode) if own else {}
        covering = (each for each in held if each.scope.includes(channel, account, conversation, (a, b)))
        state, reason, until = _state(running, None if is_unflagged else next(covering, None))
        watched, backstop = running.get("would_stop"), running.get("backstop")
        statuses.append(
            PairStatus(
                channel=intern(channel),
                account_id=intern(account),
                conversation_id=conversation,
                bots=(a, b),
                state=state,
                suppressed=state not in ("ok", "filtered"),
                reason=reason,
                until_ms=until,
                used=budget if state == "cooldown" else used,
                budget=budget,
                window_seconds=window_ms // SECOND,
                would_stop=watched.reason if watched else None,
                updated_ms=updated,
                turns=turns.get((key, is_unflagged), 0),
                max_turns=max_turns if mode in ("watch", "enforce") else None,
                bot_names=(name_of(channel, "bot", a), name_of(channel, "bot", b)),
                conversation_name=name_of(channel, "conversation", conversation),
                backstop_until_ms=backstop.until_ms if backstop else None,
            )
        )
    return sorted(statuses, key=_urgency)


def _pairs_with_events(scope: Scope, now: int) -> AnySelect:
    pair, event = tables.pairs.c, pair_events.c
    used = func.count(event.time_ms).filter(event.time_ms > now - pair.window_ms)
    updated = func.max(pair.written_ms, func.coalesce(func.max(event.written_ms), 0))
    settings = (pair.budget, pair.window_ms, pair.mode, pair.max_turns, pair.is_unflagged)
    query = select(*pair_columns(tables.pairs), *settings, used, updated)
    query = query.outerjoin_from(tables.pairs, pair_events, event.pair_id == pair.id)
    return query.where(within(tables.pairs, scope)).group_by(pair.id)


def _in_force(suppressions: list[Suppression], now: int, mode: PairMode) -> dict[str, Suppression]:
    """By the state that each puts its pair in, or else by its kind."""
    states = {"trip": "cooldown", "stop": "stopped"}
    return {
        "filtered" if each.kind == "stop" and not each.blocks else states.get(each.kind, each.kind): each
        for each in sorted(suppressions, key=lambda each: each.until_ms or 0)
        if each.in_force(max(now, each.start_ms), mode)  # the platform's clock may be ahead of ours
    }


def _state(running: dict[str, Suppression], hold: Hold | None) -> tuple[State, Reason | None, int | None]:
    if hold:
        return "held", "held", hold.until_ms
    for state in _STATES:
        if state in running:
            return state, running[state].reason, running[state].until_ms
    return "ok", None, None


def _urgency(pair: PairStatus) -> tuple[bool, bool, bool, float, int]:
    share = max(pair.used / pair.budget if pair.budget else 0, pair.turns / (pair.max_turns or FOREVER))
    return not pair.suppressed, pair.state == "ok", not pair.would_stop, -share, -pair.updated_ms


def _turns_used(connection: Connection, scope: Scope, now: int) -> dict[tuple[PairKey, bool], int]:
    """By the pair and whether its sender is unflagged: the most that is gone from any of its allowances."""
    found: dict[tuple[PairKey, bool], int] = {}
    query = select(allowances).where(
        allowances.c.kind.in_(("bot_in_place", "unflagged")), within(allowances, scope)
    )
    for row in connection.execute(query):
        a, b = sorted((row.sender, row.receiver))
        key = (row.channel, row.account, row.conversation, a, b), row.kind == "unflagged"
        used = TokenBucket(used=row.used, at_ms=row.at_ms, refill_ms=row.refill_ms).used_at(now)
        found[key] = max(found.get(key, 0), ceil(used))
    return found


def history(connection: Connection, scope: Scope, since: int) -> list[HistoryEntry]:
    query = select(_past).where(_past.c.written_ms >= since, within(_past, scope, or_any=True))
    return [as_entry(row) for row in connection.execute(query.order_by(_past.c.id.desc()))]


def as_entry(row: Row[Any]) -> HistoryEntry:
    was_told = row.notice and row.delivery != "grouped"
    fields = {
        **{str(name): value for name, value in row._asdict().items()},
        "account_id": row.account,
        "conversation_id": row.conversation,
        "bots": [bot for bot in (row.bot_a, row.bot_b) if bot is not None],
        "settings": row.settings and msgspec.json.decode(row.settings),
        "notice": msgspec.json.decode(row.notice) if was_told else None,
    }
    return msgspec.convert(fields, HistoryEntry)


def usage(connection: Connection, scope: Scope, now: int) -> list[Usage]:
    """The costliest first, then the busiest."""
    turn = messages.c
    group = (turn.channel, turn.account, turn.conversation, turn.sender)
    count, cost = func.count().label("turns"), func.total(turn.cost).label("cost")
    query = select(*group, count, cost, func.count(turn.answered_ms).label("answered"))
    query = query.where(turn.turn_ms > now - DAY, within(messages, scope))
    name_of = names.load_all(connection)
    return [
        Usage(
            channel=row.channel,
            account_id=row.account,
            conversation_id=row.conversation,
            conversation_name=name_of(row.channel, "conversation", row.conversation),
            bot_id=row.sender,
            bot_name=name_of(row.channel, "bot", row.sender),
            turns=row.turns,
            cost=round(row.cost, 6) or None,
            silent_runs=row.turns - row.answered,
        )
        for row in connection.execute(query.group_by(*group).order_by(cost.desc(), count.desc(), *group))
    ]


def marks(connection: Connection, channel: str | None = None, sender: str | None = None) -> list[Mark]:
    query = select(tables.marks).where(within(tables.marks, Scope(channel)))
    if sender is not None:
        query = query.filter_by(sender=sender)
    return [Mark(row.channel, row.sender, row.kind) for row in connection.execute(query)]


class Reporting(NamedTuple):
    """What one account's host tells the guard."""

    channel: str
    account: str
    unreported: int | None  # bots' messages admitted with no reply ever reported; None once one has been
    turns_without_cost: int


def reporting(connection: Connection) -> list[Reporting]:
    query = select(*(tables.accounts.c[name] for name in Reporting._fields))
    return [Reporting(*row) for row in connection.execute(query)]
