"""Loading and saving the runaway rules' evidence."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec
from sqlalchemy import ClauseElement, ColumnElement, Insert, and_, func, null, select
from sqlalchemy.dialects.sqlite import insert

from loopguard._model.message import Key
from loopguard._model.state import (
    Allowance,
    Day,
    Evidence,
    Exchange,
    Memory,
    Person,
    PersonEvidence,
    Place,
    Voice,
)
from loopguard._model.time import DAY, FOREVER
from loopguard._store import turns
from loopguard._store.ledger import Ledger
from loopguard._store.statements import all_given, given, matching, statement
from loopguard._store.tables import evidence, memories

S = TypeVar("S")
_IDS = "conversation channel thread account receiver sender"
_encode = msgspec.msgpack.Encoder().encode
decode_memory = msgspec.msgpack.Decoder(Memory).decode


class Kind(Generic[S]):
    """One kind of row in the evidence table: its state, and the ids that it goes by."""

    def __init__(self, name: str, state: type[S], ids: str) -> None:
        self.name, self.ids = name, ids.split()
        self.decode = msgspec.msgpack.Decoder(state).decode
        self.blank = _encode(state())

    def key(self) -> dict[str, Any]:
        return {"kind": self.name} | {name: given(name) if name in self.ids else "" for name in _IDS.split()}

    def lookup(self, **other_ids: ColumnElement[str]) -> ColumnElement[bytes]:
        is_mine = and_(*(evidence.c[name] == value for name, value in (self.key() | other_ids).items()))
        return select(evidence.c.state).where(is_mine).scalar_subquery()

    def load(self, ledger: Ledger, ids: Mapping[str, object]) -> S:
        (stored,) = ledger.execute(_load_one(self), ids).fetchone()
        return self.decode(stored or self.blank)

    def save(self, ledger: Ledger, ids: Mapping[str, object], state: S, keep_until_ms: int) -> None:
        ledger.execute(
            _save(self), {**ids, self.name + "_state": _encode(state), "keep_until_ms": keep_until_ms}
        )


EXCHANGE = Kind("exchange", Exchange, _IDS)
PLACE = Kind("place", Place, "conversation channel thread")
CONVERSATION = Kind("conversation", Allowance, "conversation channel")
BOT = Kind("bot", Allowance, "channel account sender")
VOICE = Kind("voice", Voice, "conversation channel account receiver")
PERSON = Kind("person", Person, "conversation channel account receiver sender")
KINDS: dict[str, Kind[Any]] = {
    kind.name: kind for kind in (EXCHANGE, PLACE, CONVERSATION, BOT, VOICE, PERSON)
}


@statement
def _load_one(kind: Kind[Any]) -> ClauseElement:
    return select(kind.lookup())


@statement
def _save(*kinds: Kind[Any]) -> Insert:
    """Each kind's state is a parameter of its own, so that several are saved at once."""
    rows = [
        kind.key() | {"state": given(f"{kind.name}_state"), "keep_until_ms": given("keep_until_ms")}
        for kind in kinds
    ]
    new = insert(evidence).values(rows)
    changes = {
        "state": new.excluded.state,
        "keep_until_ms": func.max(evidence.c.keep_until_ms, new.excluded.keep_until_ms),
    }
    return new.on_conflict_do_update(list(evidence.primary_key), set_=changes)


@statement
def _load_for_bot(with_memory: bool) -> ClauseElement:
    states = (kind.lookup() for kind in (EXCHANGE, PLACE, CONVERSATION, BOT, VOICE))
    memory = select(memories.c.state).where(matching(memories, _IDS)).scalar_subquery()
    return select(*states, turns.times_answered(), turns.day(), memory if with_memory else null())


def load_for_bot(ledger: Ledger, key: Key, t: int, with_memory: bool = False) -> Evidence:
    """The evidence as of event time `t`."""
    row = ledger.execute(_load_for_bot(with_memory), key).fetchone()
    exchange, place, conversation, bot, voice, answers, day, memory = row
    found = Evidence(
        Exchange() if exchange is None else EXCHANGE.decode(exchange),
        Place() if place is None else PLACE.decode(place),
        Allowance() if conversation is None else CONVERSATION.decode(conversation),
        Allowance() if bot is None else BOT.decode(bot),
        Voice() if voice is None else VOICE.decode(voice),
        Day() if day is None else turns.decode_day(day),
        answers,
        None if memory is None else decode_memory(memory),
    )
    if found.day.oldest_ms is not None and turns.age(ledger, key, found.day, t):
        return load_for_bot(ledger, key, t, with_memory)
    return found


def save_allowances(ledger: Ledger, key: Key, found: Evidence) -> None:
    now, exchange = key["now"], found.exchange
    stop_ends = exchange.last_stop_for_repeats[1] if exchange.last_stop_for_repeats else now
    longest = max(
        exchange.allowance, found.place.allowance, found.conversation, found.bot, key=_time_to_refill
    )
    values = {
        **key,
        "exchange_state": _encode(exchange),
        "place_state": _encode(found.place),
        "conversation_state": _encode(found.conversation),
        "bot_state": _encode(found.bot),
        "keep_until_ms": keep_until(longest, max(now, stop_ends)),
    }
    ledger.execute(_save(EXCHANGE, PLACE, CONVERSATION, BOT), values)


def _time_to_refill(allowance: Allowance) -> float:
    return allowance.used * allowance.refill_ms


def keep_until(allowance: Allowance, now: int) -> int:
    """A day after it is full again."""
    return min(now + round(_time_to_refill(allowance)) + DAY, FOREVER)


@statement
def _load_for_person() -> ClauseElement:
    return select(PERSON.lookup(), PLACE.lookup(), VOICE.lookup(), PLACE.lookup(thread=given("event_id")))


def load_for_person(ledger: Ledger, key: Key) -> PersonEvidence:
    person, place, voice, own_thread = ledger.execute(_load_for_person(), key).fetchone()
    return PersonEvidence(
        PERSON.decode(person or PERSON.blank),
        PLACE.decode(place or PLACE.blank),
        VOICE.decode(voice or VOICE.blank),
        # A person's word leaves its mark on the thread that it would start, which tells a redelivery.
        heard_before=PLACE.decode(own_thread or PLACE.blank).person_ms is not None,
    )


@statement
def _save_memory() -> Insert:
    changes = {"state": given("state"), "keep_until_ms": given("now") + DAY}
    new = insert(memories).values(**all_given(_IDS), **changes)
    return new.on_conflict_do_update(_IDS.split(), set_=changes)


def save_memory(ledger: Ledger, key: Key, memory: Memory) -> None:
    ledger.execute(_save_memory(), {**key, "state": _encode(memory)})
