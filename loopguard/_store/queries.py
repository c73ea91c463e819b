"""The reports: pairs, holds, history, usage and marks."""

from collections import defaultdict
from math import ceil
from sys import intern
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, case, func, null, select

from loopguard._model.decisions import Reason
from loopguard._model.reports import HistoryEntry, Hold, Mark, PairStatus, State, Usage
from loopguard._model.scope import Scope
from loopguard._model.state import Regime, Suppression
from loopguard._model.time import DAY, FOREVER, SECOND
from loopguard._store import names, tables
from loopguard._store.evidence import EXCHANGE
from loopguard._store.history import SUPPRESSION
from loopguard._store.standings import decode_pair
from loopguard._store.statements import PAIR, within
from loopguard._store.tables import IS_OPEN, IS_OPEN_HOLD, MILLIONTHS, evidence, turns

PairKey = tuple[str, str, str, str, str]  # the columns that PAIR names
_past = tables.history
_STATES: tuple[State, ...] = ("stopped", "cooldown", "filtered")  # the first that applies is shown


def as_suppression(row: Row[Any]) -> Suppression:
    return msgspec.convert([row._mapping[column] for column in SUPPRESSION], Suppression, strict=False)


def holds(connection: Connection, scope: Scope, now: int) -> dict[int, Hold]:
    """The holds in force on any of `scope`, longest first, by their row in the history."""
    found = {}
    for row in connection.execute(select(_past).where(IS_OPEN_HOLD, within(_past, scope, or_any=True))):
        hold = as_suppression(row)
        hold.follow_clock(now)
        if hold.in_force(now, "unguarded"):
            held = Scope(row.channel, row.account, row.conversation, row.bot_a)
            found[row.id] = Hold(held, hold.start_ms, hold.until_ms, row.suppressed)
    return dict(sorted(found.items(), key=lambda each: -(each[1].until_ms or FOREVER)))


def open_suppressions(connection: Connection, scope: Scope, now: int) -> dict[PairKey, list[Suppression]]:
    """Those not yet over, as the pair's next message would find them."""
    found = defaultdict(list)
    query = select(_past).where(IS_OPEN, _past.c.kind != "hold", _past.c.until_ms > now, within(_past, scope))
    for row in connection.execute(query):
        found[row.channel, row.account, row.conversation, row.bot_a, row.bot_b].append(
            each := as_suppression(row)
        )
        each.follow_clock(now)
    return dict(found)


def pairs(connection: Connection, scope: Scope, now: int, held: list[Hold] | None = None) -> list[PairStatus]:
    """Suppressed pairs first, then those that would be stopped, then the closest to a limit."""
    if held is None:
        held = list(holds(connection, Scope(), now).values())
    suppressions, drained = open_suppressions(connection, scope, now), _turns_used(connection, scope, now)
    exempt = {(each.channel, each.sender_id) for each in marks(connection) if each.kind == "exempt"}
    name_of = names.load_all(connection)
    columns = (tables.pairs.c[name] for name in (*PAIR.split(), "written_ms", "state"))

    statuses = []
    for channel, account, conversation, a, b, written_ms, stored in connection.execute(
        select(*columns).where(within(tables.pairs, scope))
    ):
        key, pair = (channel, account, conversation, a, b), decode_pair(stored)
        regime = "unguarded" if (channel, a) in exempt or (channel, b) in exempt else pair.regime
        running = _in_force(suppressions[key], now, regime) if key in suppressions else {}
        hold = next(
            (each for each in held if each.scope.includes(channel, account, conversation, (a, b))), None
        )
        state, reason, until = _state(running, hold)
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
                used=pair.budget
                if state == "cooldown"
                else sum(t > now - pair.window_ms for t in pair.times),
                budget=pair.budget,
                window_seconds=pair.window_ms // SECOND,
                would_stop=watched.reason if watched else None,
                updated_ms=written_ms,
                turns=drained.get(key, 0),
                max_turns=pair.max_turns if regime in ("watch", "enforce") else None,
                bot_names=(name_of(channel, "bot", a), name_of(channel, "bot", b)),
                conversation_name=name_of(channel, "conversation", conversation),
                backstop_until_ms=backstop.until_ms if backstop else None,
            )
        )
    return sorted(statuses, key=_urgency)


def _in_force(suppressions: list[Suppression], now: int, regime: Regime) -> dict[str, Suppression]:
    """By the state that each puts its pair in, or else by its kind."""
    states = {"trip": "cooldown", "stop": "stopped"}
    return {
        "filtered" if each.kind == "stop" and not each.blocks else states.get(each.kind, each.kind): each
        for each in sorted(suppressions, key=lambda each: each.until_ms or 0)
        if each.in_force(max(now, each.start_ms), regime)  # the platform's clock may be ahead of ours
    }


def _state(running: dict[str, Suppression], hold: Hold | None) -> tuple[State, Reason | None, int | None]:
    if hold:
        return "held", "held", hold.until_ms
    for state in _STATES:
        if state in running:
            return state, running[state].reason, running[state].until_ms
    return "ok", None, None


def _urgency(pair: PairStatus) -> tuple[bool, bool, bool, float, int]:
    share = max(pair.used / pair.budget, pair.turns / pair.max_turns if pair.max_turns else 0)
    return not pair.suppressed, pair.state == "ok", not pair.would_stop, -share, -pair.updated_ms


def _turns_used(connection: Connection, scope: Scope, now: int) -> dict[PairKey, int]:
    found: dict[PairKey, int] = {}
    query = select(evidence).where(
        evidence.c.kind == EXCHANGE.name, within(evidence, scope, "sender receiver")
    )
    for row in connection.execute(query):
        a, b = sorted((row.sender, row.receiver))
        key = (row.channel, row.account, row.conversation, a, b)
        found[key] = max(found.get(key, 0), ceil(EXCHANGE.decode(row.state).allowance.used_at(now)))
    return found


def history(connection: Connection, scope: Scope, since: int) -> list[HistoryEntry]:
    query = select(_past).where(_past.c.written_ms >= since, within(_past, scope, or_any=True))
    return [as_entry(row) for row in connection.execute(query.order_by(_past.c.id.desc()))]


def as_entry(row: Row[Any]) -> HistoryEntry:
    fields = {
        **{str(name): value for name, value in row._asdict().items()},
        "account_id": row.account,
        "conversation_id": row.conversation,
        "bots": [bot for bot in (row.bot_a, row.bot_b) if bot is not None],
        "settings": row.settings and msgspec.json.decode(row.settings),
        "notice": row.notice and msgspec.json.decode(row.notice),
    }
    return msgspec.convert(fields, HistoryEntry)


def usage(connection: Connection, scope: Scope, now: int) -> list[Usage]:
    """The costliest first, then the busiest."""
    group = (turns.c.channel, turns.c.account, turns.c.conversation, turns.c.sender)
    count, cost = func.count().label("turns"), func.sum(turns.c.cost).label("cost")
    query = select(*group, count, cost).where(
        turns.c.time_ms > now - DAY, within(turns, scope, "sender receiver")
    )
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
            cost=row.cost / MILLIONTHS or None,
        )
        for row in connection.execute(query.group_by(*group).order_by(cost.desc(), count.desc(), *group))
    ]


def marks(connection: Connection, channel: str | None = None) -> list[Mark]:
    query = select(tables.marks).where(within(tables.marks, Scope(channel)))
    return [Mark(row.channel, row.sender, row.kind) for row in connection.execute(query)]


def unanswered_by_channel(connection: Connection) -> dict[str, int | None]:
    """Bots' messages admitted on each channel where no reply was ever reported; None where one was."""
    accounts = tables.accounts.c
    unanswered = case((func.max(accounts.has_replied), null()), else_=func.sum(accounts.heard))
    query = select(accounts.channel, unanswered.label("unanswered")).group_by(accounts.channel)
    return {row.channel: row.unanswered for row in connection.execute(query)}
