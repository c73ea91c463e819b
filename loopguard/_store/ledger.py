"""Loading and saving what one decision needs, in as few statements and pages as it can be done."""

from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, and_, bindparam, case, exists, func, literal_column, or_, select
from sqlalchemy.sql import ColumnElement, Subquery

from loopguard._model.facts import PairFacts
from loopguard._model.reports import HistoryEntry
from loopguard._model.state import Conversation, Pair, Shelf, Shelved
from loopguard._model.time import DAY, FOREVER
from loopguard._rules.text import Fingerprints
from loopguard._store.connections import driver_of
from loopguard._store.tables import compiled, conversations, deliveries, history, holds, meta, pairs, shelf

HISTORY_MS = 30 * DAY
SHELVE_ABOVE, KEEP_INLINE = 32, 4  # events in a pair's own row; the default budget never reaches the shelf
_FILE_AT = 12  # new event ids in a conversation's own row

decode_pair = msgspec.json.Decoder(Pair).decode
decode_conversation = msgspec.json.Decoder(Conversation).decode
_encode = msgspec.json.Encoder().encode
_NOTHING_SHELVED = Shelved()
_ONE: ColumnElement[int] = literal_column("1")


def encode(state: object) -> str:
    return _encode(state).decode()


def _bound(*names: str) -> dict[str, Any]:
    return {name: bindparam(name) for name in names}


def _insert(table: Table, names: str, *prefixes: str) -> str:
    return compiled(table.insert().prefix_with(*prefixes).values(_bound(*names.split())), names)


def _later(column: ColumnElement[int]) -> ColumnElement[int]:
    return func.max(column, bindparam("keep"))


def _given(names: str) -> Subquery:
    """Parameters as a row, so that each is passed once however often it is used."""
    return select(*(bindparam(name).label(name) for name in names.split())).subquery("given")


def _load(with_conversation: bool) -> str:
    key = _given(_KEY)

    def same(table: Table) -> ColumnElement[bool]:
        return and_(*(table.c[column.name] == column for column in key.c if column.name in table.c))

    query = select(exists(select(holds.c.entry)), pairs.c.id, pairs.c.state)
    source = key.outerjoin(pairs, same(pairs))
    if with_conversation:
        query = query.add_columns(conversations.c.id, conversations.c.state)
        source = source.outerjoin(conversations, same(conversations))
    return compiled(query.select_from(source), _KEY)


def _longest_hold() -> str:
    given = _given(f"{_KEY} now").c
    query = select(holds.c.entry, holds.c.until_ms).where(
        holds.c.until_ms > given.now,
        *(or_(holds.c[name].is_(None), holds.c[name] == given[name]) for name in _KEY.split()[:3]),
        or_(holds.c.bot.is_(None), holds.c.bot == given.bot_a, holds.c.bot == given.bot_b),
    )
    return compiled(query.order_by(holds.c.until_ms.desc()), f"{_KEY} now")


def _shelved() -> str:
    given = _given(_SHELF_QUESTION).c
    mine = shelf.c.pair_id == given.pair

    def count(after: ColumnElement[int], through: ColumnElement[int]) -> ColumnElement[int]:
        query = select(func.count()).where(mine, shelf.c.time_ms > after, shelf.c.time_ms <= through)
        return query.correlate_except(shelf).scalar_subquery()

    known = exists().where(mine, shelf.c.event_id == given.event, shelf.c.time_ms > given.horizon)
    # In-order events count all that is left, which needs no scan.
    counted = case((given.t < given.newest, count(given.horizon, given.t)))
    query = select(count(given.floor, given.horizon), counted, known.correlate_except(shelf))
    return compiled(query, _SHELF_QUESTION)


_KEY = "channel account conversation bot_a bot_b"
_SHELF_QUESTION = "pair floor horizon t newest event"
_LOAD = (_load(False), _load(True))
_LONGEST_HOLD = _longest_hold()
_SHELVED = _shelved()
_SHELVE = _insert(shelf, "pair_id time_ms serial event_id")
_UNSHELVE = compiled(
    shelf.delete().where(shelf.c.pair_id == bindparam("pair"), shelf.c.time_ms <= bindparam("floor")),
    "pair floor",
)
_ADD_PAIR = _insert(pairs, f"{_KEY} written_ms keep_until_ms state")
_SAVE_PAIR = compiled(
    pairs.update()
    .where(pairs.c.id == bindparam("row"))
    .values(keep_until_ms=_later(pairs.c.keep_until_ms), **_bound("written_ms", "state")),
    "written_ms keep state row",
)
_PAIRS_IN = compiled(
    select(pairs.c.bot_a, pairs.c.bot_b, pairs.c.id, pairs.c.state).filter_by(
        **_bound("channel", "account", "conversation")
    ),
    "channel account conversation",
)
_ADD_CONVERSATION = _insert(conversations, "channel account conversation keep_until_ms state")
_SAVE_CONVERSATION = compiled(
    conversations.update()
    .where(conversations.c.id == bindparam("row"))
    .values(keep_until_ms=_later(conversations.c.keep_until_ms), **_bound("state")),
    "keep state row",
)
_SAVE_DELIVERY = _insert(deliveries, "conversation_id fingerprint count keep_until_ms", "OR REPLACE")
_DELIVERED = compiled(
    select(deliveries.c["count"])
    .filter_by(**_bound("conversation_id", "fingerprint"))
    .where(deliveries.c.keep_until_ms > bindparam("now")),
    "conversation_id fingerprint now",
)
_ADD_HISTORY = _insert(history, " ".join(history.c.keys()[1:]))
_ENTRY = history.update().where(history.c.id == bindparam("entry"))
_COUNT = _ENTRY.values(suppressed=history.c.suppressed + _ONE)
_COUNT_HELD = compiled(_COUNT, "entry")
_COUNT_SUPPRESSED = compiled(
    _COUNT.values(keep_until_ms=_later(history.c.keep_until_ms), **_bound("until_ms", "written_ms")),
    "until_ms written_ms keep entry",
)
_END = compiled(_ENTRY.values(_bound("until_ms")), "until_ms entry")


class Record(msgspec.Struct, gc=False):
    """A pair, and perhaps its conversation, as loaded. Rules change `pair` and `conversation` in place."""

    key: tuple[str, str, str, str, str]
    any_holds: bool  # anywhere; nearly always there are none, which saves looking for a match
    pair_id: int | None
    stored: str | None
    pair: Pair
    conversation_id: int | None = None
    conversation: Conversation | None = None


class Ledger:
    def __init__(self, connection: Connection, timeout: float = 0) -> None:
        self.timeout = timeout
        self.connection = connection
        self.driver = driver_of(connection)
        self._cursor = self.driver.cursor()
        self.execute = self._cursor.execute
        self.execute("PRAGMA foreign_keys = ON")  # only now: migrations may need to rebuild a table
        self.fingerprints = Fingerprints(connection.execute(select(meta.c.fingerprint_key)).scalar_one())
        self.must_sync = False  # set when this transaction has to outlive a power cut

    def close(self) -> None:
        self._cursor.close()
        self.connection.close()

    def wait_for_locks(self, timeout: float) -> None:
        self.timeout = -1.0  # matches no request, in case we are interrupted before SQLite has the new value
        self.execute(f"PRAGMA busy_timeout = {round(timeout * 1000)}").fetchall()
        self.timeout = timeout

    def empty_log(self) -> bool:
        """Move the log into the file, unless a reader needs it. Waiting for one would stall every guard."""
        self.wait_for_locks(0)
        busy, _, _ = self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy

    def load(self, facts: PairFacts, now: int, with_conversation: bool) -> Record:
        a, b = facts.sender_id, facts.receiver_id
        if a > b:
            a, b = b, a
        key = (facts.channel, facts.account_id, facts.conversation_id, a, b)
        row = self.execute(_LOAD[with_conversation], key).fetchone()
        record = Record(key, row[0], row[1], row[2], decode_pair(row[2]) if row[2] else Pair(0, 0, [], []))
        if with_conversation:
            if row[3] is None:
                record.conversation = Conversation()
                record.conversation_id = self.execute(
                    _ADD_CONVERSATION, (*key[:3], now + DAY, "{}")
                ).lastrowid
            else:
                record.conversation_id, record.conversation = row[3], decode_conversation(row[4])
        return record

    def stopped_pairs(self, record: Record) -> Iterator[Record]:
        """The pairs in `record`'s conversation that have been stopped at some time."""
        for a, b, pair_id, stored in self.execute(_PAIRS_IN, record.key[:3]).fetchall():
            pair = decode_pair(stored)
            if pair.stop or pair.redelivery:
                yield Record((*record.key[:3], a, b), False, pair_id, stored, pair)

    def shelved(self, record: Record, horizon: int, t: int, event_id: str | None) -> Shelved:
        rows = record.pair.shelf
        if rows is None:
            return _NOTHING_SHELVED
        question = (record.pair_id, rows.floor_ms, max(horizon, rows.floor_ms), t, rows.newest_ms, event_id)
        expired, counted, duplicate = self.execute(_SHELVED, question).fetchone()
        return Shelved(expired, rows.count - expired if counted is None else counted, duplicate)

    def save_pair(self, record: Record, now: int, keep_until: int) -> None:
        pair = record.pair
        if len(pair.times) > SHELVE_ABOVE or (pair.shelf and not pair.shelf.count):
            self._tidy_shelf(record)
        state = _encode(pair).decode()
        if record.pair_id is None:
            record.pair_id = self.execute(_ADD_PAIR, (*record.key, now, keep_until, state)).lastrowid
        elif state != record.stored:
            self.execute(_SAVE_PAIR, (now, keep_until, state, record.pair_id))

    def save_conversation(self, row_id: int | None, room: Conversation, now: int, needed_ms: int = 0) -> None:
        self.execute(_SAVE_CONVERSATION, (now + needed_ms + DAY, _encode(room).decode(), row_id))

    def count_delivery(self, record: Record, facts: PairFacts, epoch: int, now: int) -> int:
        """How often this event has now come in this epoch. It is remembered for a day after each time."""
        row_id, room = record.conversation_id, record.conversation
        if facts.event_id is None or room is None:
            return 1
        fingerprint = self.fingerprints.of_delivery(facts, epoch)
        if fingerprint in room.unfiled:
            room.unfiled.remove(fingerprint)
            count = 2
        elif found := self.execute(_DELIVERED, (row_id, fingerprint, now)).fetchone():
            count = found[0] + 1
        else:
            # New events wait in the conversation's row, which is written anyway, to be filed together.
            room.unfiled.append(fingerprint)
            if len(room.unfiled) >= _FILE_AT:
                self._cursor.executemany(
                    _SAVE_DELIVERY, [(row_id, new, 1, now + DAY) for new in room.unfiled]
                )
                room.unfiled.clear()
            return 1
        self.execute(_SAVE_DELIVERY, (row_id, fingerprint, count, now + DAY))
        return count

    def add_history(self, entry: HistoryEntry, now: int) -> int:
        """Record a trip, stop, hold or release. Each is synced to disk before the caller hears of it."""
        self.must_sync = True
        if entry.until_ms is not None:
            keep_until = now + entry.until_ms - entry.time_ms + HISTORY_MS
        else:
            keep_until = FOREVER if entry.kind == "hold" else now + HISTORY_MS
        where = (entry.channel, entry.account_id, entry.conversation_id, *(*entry.bots, None, None)[:2])
        what = (entry.reason, entry.until_ms, entry.settings and encode(entry.settings), entry.suppressed)
        row = (entry.kind, entry.time_ms, *where, *what, now, keep_until)
        return self.execute(_ADD_HISTORY, row).lastrowid or 0

    def count_suppressed(self, entry: int, until: int, now: int) -> None:
        self.execute(_COUNT_SUPPRESSED, (until, now, now + HISTORY_MS, entry))

    def count_held(self, record: Record, now: int) -> int | None:
        """Count a message against the longest hold that covers it, and return that hold's end."""
        if found := self.execute(_LONGEST_HOLD, (*record.key, now)).fetchall():
            self.execute(_COUNT_HELD, found[0][:1])
            return int(found[0][1])
        return None

    def end_history(self, entry: int, until: int) -> None:
        self.execute(_END, (until, entry))

    def _tidy_shelf(self, record: Record) -> None:
        pair = record.pair
        rows = pair.shelf or Shelf()
        self.execute(_UNSHELVE, (record.pair_id, rows.floor_ms))
        rows.floor_ms = -1
        if len(pair.times) > SHELVE_ABOVE:
            times, ids = pair.times[:-KEEP_INLINE], pair.ids[:-KEEP_INLINE]
            serials = range(rows.serial, rows.serial + len(times))
            owner = [record.pair_id] * len(times)
            self._cursor.executemany(_SHELVE, zip(owner, times, serials, ids, strict=True))
            del pair.times[:-KEEP_INLINE], pair.ids[:-KEEP_INLINE]
            rows.count += len(times)
            rows.serial += len(times)
            rows.newest_ms = max(rows.newest_ms, times[-1])
        pair.shelf = rows if rows.count else None
