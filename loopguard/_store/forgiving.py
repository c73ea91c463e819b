"""Taking turns back, for a person's word or for a release."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import ColumnElement, and_, select

from loopguard._model.message import Key
from loopguard._model.scope import Scope
from loopguard._model.state import Place
from loopguard._model.time import DAY
from loopguard._store import history
from loopguard._store.evidence import BOT, CONVERSATION, EXCHANGE, PERSON, PLACE, VOICE, Kind, keep_until
from loopguard._store.ledger import Ledger
from loopguard._store.statements import within
from loopguard._store.tables import evidence, turns

_IS_COUNTED = turns.c.status == "counted"


def for_a_word(ledger: Ledger, key: Key, place: Place, time_ms: int) -> None:
    """A person spoke in the key's place, whose state is `place`."""
    now = key["now"]
    if place.turns:
        _forgive_place(ledger, key)
    history.end_stops(ledger, key, time_ms)
    PLACE.save(ledger, key, Place(person_ms=time_ms), now + DAY)
    if key["event_id"] is not None:  # the message also belongs to any thread that is started under it
        PLACE.save(ledger, {**key, "thread": key["event_id"]}, Place(person_ms=time_ms), now + DAY)


def _forgive_place(ledger: Ledger, key: Key) -> None:
    here = {"conversation": key["conversation"], "channel": key["channel"], "thread": key["thread"]}
    in_place = and_(*(turns.c[name] == value for name, value in here.items()))
    _take_back(ledger, in_place, "forgiven", key["now"])
    ledger.connection.execute(evidence.delete().filter_by(kind=EXCHANGE.name, **here))


def for_a_release(ledger: Ledger, scope: Scope, now: int) -> None:
    release_turns(ledger, scope, now)
    per_sender = evidence.c.kind.in_((EXCHANGE.name, PERSON.name, VOICE.name))
    ledger.connection.execute(evidence.delete().where(per_sender, within(evidence, scope, "sender receiver")))


def release_turns(ledger: Ledger, scope: Scope, now: int) -> None:
    """Unlike forgiven turns, these no longer count towards a day's cost or an event's answers."""
    _take_back(ledger, within(turns, scope, "sender receiver"), "released", now)


def refill(ledger: Ledger, kind: Kind[Any], **ids: str) -> None:
    ledger.connection.execute(evidence.delete().filter_by(kind=kind.name, **ids))


def _take_back(ledger: Ledger, selected: ColumnElement[bool], status: str, now: int) -> None:
    """Give the selected turns a new status, and return them to the allowances that they share with others."""
    run = ledger.connection.execute
    taken = run(select(turns).where(selected, _IS_COUNTED)).mappings().all()
    run(turns.update().where(selected, turns.c.status.not_in((status, "released"))).values(status=status))
    for kind in (PLACE, CONVERSATION, BOT):
        charged = [turn for turn in taken if kind is not BOT or not turn["own_allowance"]]
        counts = Counter(tuple(turn[name] for name in kind.ids) for turn in charged)
        others = _counted_times(ledger, kind, set(counts))
        for group, count in counts.items():
            _give_back(ledger, kind, dict(zip(kind.ids, group, strict=True)), count, others[group], now)


def _counted_times(
    ledger: Ledger, kind: Kind[Any], groups: set[tuple[str, ...]]
) -> dict[tuple[str, ...], list[int]]:
    """The times of the turns that still drain these allowances, oldest first."""
    times = defaultdict(list)
    # Each kind's first two ids lead an index, so there is one scan for each conversation or account.
    for leading in {group[:2] for group in groups}:
        query = select(turns.c.time_ms, *(turns.c[name] for name in kind.ids)).where(_IS_COUNTED)
        if kind is BOT:
            query = query.where(~turns.c.own_allowance)
        query = query.filter_by(**dict(zip(kind.ids, leading, strict=False))).order_by(turns.c.time_ms)
        for time_ms, *group in ledger.connection.execute(query):
            times[tuple(group)].append(time_ms)
    return times


def _give_back(
    ledger: Ledger, kind: Kind[Any], ids: dict[str, str], count: int, others: list[int], now: int
) -> None:
    state = allowance = kind.load(ledger, ids)
    if isinstance(state, Place):
        state.turns, allowance = max(state.turns - count, 0), state.allowance
    allowance.give_back(count, others)
    kind.save(ledger, ids, state, keep_until(allowance, now))
