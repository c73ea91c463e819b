"""Plain rows in place of packed state: pair events, messages, posts, allowances, exchanges and streaks.

Two things have no counterpart, and go: the Bloom filters of word pairs, and the count of echoes in a row,
which was kept for a whole conversation and is now kept for each sender.
"""

from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

Row = dict[str, Any]
DAY = 24 * 60 * 60 * 1000
REBUILT = ("pairs", "accounts", "names", "meta")

TABLES = """
CREATE TABLE pairs (
    id INTEGER NOT NULL PRIMARY KEY,
    channel TEXT NOT NULL, account TEXT NOT NULL, conversation TEXT NOT NULL,
    bot_a TEXT NOT NULL, bot_b TEXT NOT NULL,
    budget INTEGER NOT NULL, window_ms INTEGER NOT NULL, mode TEXT NOT NULL, max_turns INTEGER NOT NULL,
    is_unflagged BOOLEAN NOT NULL, written_ms INTEGER NOT NULL, keep_until_ms INTEGER NOT NULL
);
CREATE UNIQUE INDEX pairs_by_key ON pairs (conversation, channel, account, bot_a, bot_b);

CREATE TABLE pair_events (
    pair_id INTEGER NOT NULL, time_ms INTEGER NOT NULL, serial INTEGER NOT NULL,
    event_id TEXT, written_ms INTEGER NOT NULL,
    PRIMARY KEY (pair_id, time_ms, serial)
) WITHOUT ROWID;

CREATE TABLE messages (
    id INTEGER NOT NULL PRIMARY KEY,
    channel TEXT NOT NULL, account TEXT NOT NULL, conversation TEXT NOT NULL, thread TEXT NOT NULL,
    receiver TEXT NOT NULL, sender TEXT NOT NULL, sender_kind TEXT NOT NULL, event_id TEXT,
    time_ms INTEGER NOT NULL, delivered_ms INTEGER NOT NULL, deliveries INTEGER NOT NULL,
    is_edit BOOLEAN NOT NULL, continues_exchange BOOLEAN NOT NULL, fingerprint INTEGER,
    answered_ms INTEGER, cost FLOAT, turn_ms INTEGER, turn_status TEXT, own_allowance BOOLEAN,
    keep_until_ms INTEGER NOT NULL
);
CREATE INDEX messages_by_event ON messages (event_id, conversation);
CREATE INDEX messages_by_conversation ON messages (conversation) WHERE sender_kind != 'exempt';
CREATE INDEX turns_by_time ON messages (account, channel, turn_ms)
    WHERE (turn_status = 'counted' OR turn_status = 'forgiven');

CREATE TABLE posts (
    id INTEGER NOT NULL PRIMARY KEY,
    channel TEXT NOT NULL, account TEXT NOT NULL, conversation TEXT NOT NULL, thread TEXT NOT NULL,
    receiver TEXT NOT NULL, event_id TEXT, reply_to TEXT, time_ms INTEGER NOT NULL,
    fingerprint INTEGER, is_distinctive BOOLEAN NOT NULL, repeats_sender TEXT, cost FLOAT NOT NULL,
    answers_id INTEGER, after_message_id INTEGER NOT NULL, keep_until_ms INTEGER NOT NULL
);
CREATE INDEX posts_by_event ON posts (event_id, conversation, receiver);
CREATE INDEX posts_by_conversation ON posts (conversation, receiver);

CREATE TABLE allowances (
    id INTEGER NOT NULL PRIMARY KEY, kind TEXT NOT NULL,
    channel TEXT NOT NULL, account TEXT NOT NULL, conversation TEXT NOT NULL, thread TEXT NOT NULL,
    receiver TEXT NOT NULL, sender TEXT NOT NULL,
    used FLOAT NOT NULL, at_ms INTEGER NOT NULL, refill_ms FLOAT NOT NULL,
    turns INTEGER NOT NULL, cost FLOAT NOT NULL, reset_ms INTEGER, keep_until_ms INTEGER NOT NULL
);
CREATE UNIQUE INDEX allowances_by_key
    ON allowances (conversation, channel, kind, thread, account, receiver, sender);

CREATE TABLE exchanges (
    id INTEGER NOT NULL PRIMARY KEY,
    channel TEXT NOT NULL, account TEXT NOT NULL, conversation TEXT NOT NULL, thread TEXT NOT NULL,
    receiver TEXT NOT NULL, sender TEXT NOT NULL,
    replied_ms INTEGER, stop_start_ms INTEGER, stop_until_ms INTEGER,
    fingerprints BLOB NOT NULL, figures BLOB NOT NULL, figure_runs BLOB NOT NULL,
    last_words INTEGER, usual_words FLOAT NOT NULL, peak_words FLOAT NOT NULL,
    we_spoke_last BOOLEAN NOT NULL, idle_score INTEGER NOT NULL, repeated_turns INTEGER NOT NULL,
    bot_repeated BOOLEAN NOT NULL, keep_until_ms INTEGER NOT NULL
);
CREATE UNIQUE INDEX exchanges_by_key ON exchanges (conversation, channel, thread, account, receiver, sender);

CREATE TABLE streaks (
    id INTEGER NOT NULL PRIMARY KEY,
    channel TEXT NOT NULL, account TEXT NOT NULL, conversation TEXT NOT NULL,
    receiver TEXT NOT NULL, sender TEXT NOT NULL,
    echoes INTEGER NOT NULL, echoed_ms INTEGER, echoed_post_id INTEGER,
    quick_follows INTEGER NOT NULL, replied_ms INTEGER, keep_until_ms INTEGER NOT NULL
);
CREATE UNIQUE INDEX streaks_by_key ON streaks (conversation, channel, account, receiver, sender);

CREATE TABLE accounts (
    channel TEXT NOT NULL, account TEXT NOT NULL,
    turns INTEGER NOT NULL, all_turns INTEGER NOT NULL, cost_millionths INTEGER NOT NULL,
    latest_turn_ms INTEGER NOT NULL, turns_without_cost INTEGER NOT NULL, unreported INTEGER,
    PRIMARY KEY (channel, account)
) WITHOUT ROWID;

CREATE TABLE bots (
    id INTEGER NOT NULL PRIMARY KEY, channel TEXT NOT NULL, account TEXT NOT NULL, sender TEXT NOT NULL,
    unanswered INTEGER NOT NULL, silent_runs INTEGER NOT NULL, keep_until_ms INTEGER NOT NULL
);
CREATE UNIQUE INDEX bots_by_key ON bots (sender, channel, account);

CREATE TABLE names (
    id INTEGER NOT NULL PRIMARY KEY, channel TEXT NOT NULL, kind TEXT NOT NULL, identifier TEXT NOT NULL,
    name TEXT NOT NULL, keep_until_ms INTEGER NOT NULL
);
CREATE UNIQUE INDEX names_by_key ON names (channel, kind, identifier);

CREATE TABLE sweeps (table_name TEXT NOT NULL PRIMARY KEY, last_id INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE meta (
    fingerprint_key BLOB NOT NULL, clock_ms INTEGER NOT NULL, trusted_ms INTEGER, doubted_ms INTEGER
);

ALTER TABLE history ADD COLUMN follows_clock BOOLEAN NOT NULL DEFAULT 1;
ALTER TABLE history ADD COLUMN delivery TEXT;
ALTER TABLE history ADD COLUMN delivery_error TEXT;
CREATE INDEX notices_by_time ON history (kind, clock_ms) WHERE delivery IS NOT NULL;
CREATE INDEX unsent_notices ON history (delivery)
    WHERE (delivery = 'pending' OR delivery = 'queued' OR delivery = 'grouped');

CREATE VIEW events AS
SELECT channel, account, conversation, bot_a, bot_b, time_ms, event_id
FROM pairs JOIN pair_events ON pair_id = pairs.id
"""

COPIES = """
INSERT INTO pairs
SELECT id, channel, account, conversation, bot_a, bot_b,
       json_extract(state, '$.budget'), json_extract(state, '$.window_ms'),
       coalesce(json_extract(state, '$.regime'), 'enforce'),
       coalesce(json_extract(state, '$.max_turns'), 100),
       0, written_ms, keep_until_ms
FROM old_pairs;

INSERT INTO accounts
SELECT channel, account, turns, all_turns, cost,
       (SELECT coalesce(max(time_ms), 0) FROM turns
        WHERE account = old_accounts.account AND channel = old_accounts.channel),
       0, CASE WHEN NOT has_replied THEN heard END
FROM old_accounts;

INSERT INTO names SELECT NULL, channel, kind, id, name, keep_until_ms FROM old_names;

INSERT INTO meta
SELECT fingerprint_key,
       max(coalesce(json_extract(housekeeping, '$.trusted_ms'), 0),
           (SELECT coalesce(max(clock_ms), 0) FROM history)),
       json_extract(housekeeping, '$.trusted_ms'), json_extract(housekeeping, '$.doubted_ms')
FROM old_meta;

UPDATE history SET follows_clock = 0 WHERE kind = 'trip' AND time_ms != clock_ms;
UPDATE history SET delivery = 'delivered' WHERE notice IS NOT NULL
"""


def upgrade() -> None:
    connection = op.get_bind()
    run = connection.exec_driver_sql
    for trigger in ("turn_added", "turn_dropped", "turn_changed"):
        run(f"DROP TRIGGER {trigger}")
    run("DROP VIEW events")
    run("DROP INDEX pairs_by_key")
    for table in REBUILT:
        run(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in (*TABLES.split(";"), *COPIES.split(";")):
        run(statement)

    insert(connection, "pair_events", pair_events(connection))
    insert(connection, "messages", turns_without_a_message(connection))
    insert(connection, "messages", admitted_messages(connection))
    insert(connection, "allowances", allowances(connection))
    insert(connection, "exchanges", exchanges(connection))
    insert(connection, "streaks", streaks(connection))
    insert(connection, "posts", posts(connection))
    for table in ("evidence", "memories", "inbox", "turns", *(f"old_{name}" for name in REBUILT)):
        run(f"DROP TABLE {table}")
    create_triggers(connection)


def create_triggers(connection: sa.Connection) -> None:
    run = connection.exec_driver_sql
    run(
        "CREATE TRIGGER pair_deleted AFTER DELETE ON pairs "
        "BEGIN DELETE FROM pair_events WHERE pair_id = old.id; END"
    )
    # A message is inserted with no turn, so only changing or deleting one can change the running totals.
    run(f"""
        CREATE TRIGGER turn_changed AFTER UPDATE OF turn_status, answered_ms, cost ON messages
        WHEN new.turn_status IS NOT NULL
        BEGIN {change_totals(share_of("new"), share_of("old"))} END""")
    nothing = dict.fromkeys(share_of("old"), "0")
    run(f"""
        CREATE TRIGGER turn_deleted AFTER DELETE ON messages WHEN old.turn_status IS NOT NULL
        BEGIN {change_totals(nothing, share_of("old"))} END""")


def share_of(row: str) -> dict[str, str]:
    """What one message adds to each running total."""
    is_counted = f"{row}.turn_status IS 'counted'"
    is_in_totals = f"({is_counted} OR {row}.turn_status IS 'forgiven')"
    is_accounts_turn = f"{row}.answered_ms IS NOT NULL AND {row}.own_allowance IS NOT 1"
    return {
        "turns": f"({is_counted} AND {is_accounts_turn})",
        "all_turns": f"({is_in_totals} AND {is_accounts_turn})",
        "cost_millionths": f"{is_in_totals} * CAST(coalesce({row}.cost, 0) * 1000000 + 0.5 AS INTEGER)",
        "silent_runs": f"({is_in_totals} AND {row}.answered_ms IS NULL)",
    }


def change_totals(after: dict[str, str], before: dict[str, str]) -> str:
    change = {name: f"{name} = {name} + {after[name]} - {before[name]}" for name in after}
    return f"""
        UPDATE accounts SET {change["turns"]}, {change["all_turns"]}, {change["cost_millionths"]}
        WHERE channel = old.channel AND account = old.account;
        UPDATE bots SET {change["silent_runs"]}
        WHERE {after["silent_runs"]} != {before["silent_runs"]}
            AND sender = old.sender AND channel = old.channel AND account = old.account;"""


def insert(connection: sa.Connection, table: str, rows: Iterable[Row]) -> None:
    rows = iter(rows)
    while batch := list(islice(rows, 5000)):
        names = list(batch[0])
        statement = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        connection.exec_driver_sql(statement, [tuple(row[name] for name in names) for row in batch])


def select(connection: sa.Connection, query: str) -> Iterator[Row]:
    return (dict(row) for row in connection.exec_driver_sql(query).mappings())


def pick(row: Row, *names: str) -> Row:
    return {name: row[name] for name in ("channel", "account", "conversation", "receiver", *names)}


def pair_events(connection: sa.Connection) -> Iterator[Row]:
    for pair in select(connection, "SELECT id, written_ms, state FROM old_pairs"):
        state, serial, previous = msgspec.json.decode(pair["state"]), 0, None
        for time_ms, event_id in zip(state["times"], state["ids"], strict=True):
            serial, previous = serial + 1 if time_ms == previous else 0, time_ms
            event = {"time_ms": time_ms, "serial": serial, "event_id": event_id}
            yield {"pair_id": pair["id"], "written_ms": pair["written_ms"], **event}


def inbox_lines(connection: sa.Connection) -> Iterator[tuple[Row, Row]]:
    """Each admitted message, after the row of the inbox that held it."""
    fields = (
        "sender",
        "kind",
        "thread",
        "event_id",
        "time_ms",
        "arrived_ms",
        "carries_on",
        "answered_ms",
        "turn",
    )
    for row in select(connection, "SELECT * FROM inbox ORDER BY id"):
        for line in msgspec.json.Decoder().decode_lines(row["messages"]):
            yield row, dict(zip(fields, line, strict=True))


def turns_by_key(connection: sa.Connection) -> dict[tuple[Any, ...], Row]:
    rows = select(connection, "SELECT * FROM turns ORDER BY time_ms, serial")
    return {(row["account"], row["channel"], row["time_ms"], row["serial"]): row for row in rows}


def as_message(inbox: Row, line: Row, turn: Row | None) -> Row:
    message = pick(inbox) | {
        "thread": line["thread"],
        "sender": line["sender"],
        "sender_kind": "unflagged" if line["kind"] == "person" else line["kind"],
        "event_id": line["event_id"],
        "time_ms": line["time_ms"],
        "delivered_ms": line["arrived_ms"],
        "deliveries": 1,
        "is_edit": False,
        "continues_exchange": line["carries_on"],
        "answered_ms": line["answered_ms"],
        "cost": None,
        "turn_ms": line["turn"] and line["turn"][0],
        "turn_status": line["turn"] and "expired",  # a turn's row was deleted when it was a day old
        "own_allowance": None,
        "keep_until_ms": inbox["keep_until_ms"],
    }
    if turn is None:
        return message
    return message | {
        "deliveries": int(turn["status"] != "released"),
        "cost": turn["cost"] / 1_000_000 or None,
        "turn_ms": turn["time_ms"],
        "turn_status": turn["status"],
        "own_allowance": turn["own_allowance"],
        "keep_until_ms": max(turn["keep_until_ms"], inbox["keep_until_ms"]),
    }


def admitted_messages(connection: sa.Connection) -> Iterator[Row]:
    turns = turns_by_key(connection)
    for inbox, line in inbox_lines(connection):
        turn = turns.pop((inbox["account"], inbox["channel"], *(line["turn"] or ())), None)
        yield as_message(inbox, line, turn)


def turns_without_a_message(connection: sa.Connection) -> Iterator[Row]:
    """A turn was kept a day longer than the inbox kept its message."""
    turns = turns_by_key(connection)
    for inbox, line in inbox_lines(connection):
        turns.pop((inbox["account"], inbox["channel"], *(line["turn"] or ())), None)
    for turn in turns.values():
        answered_ms = turn["keep_until_ms"] - 2 * DAY
        line = turn | {"kind": "bot", "carries_on": False, "turn": None}
        yield as_message(turn, line | {"arrived_ms": answered_ms, "answered_ms": answered_ms}, turn)


def evidence(connection: sa.Connection, kind: str) -> Iterator[tuple[Row, Any]]:
    for row in select(connection, f"SELECT * FROM evidence WHERE kind = '{kind}'"):
        yield row, msgspec.msgpack.decode(row["state"])


def allowances(connection: sa.Connection) -> Iterator[Row]:
    def bucket(
        row: Row, state: list[Any], turns: int = 0, cost: float = 0, reset_ms: int | None = None
    ) -> Row:
        used, at_ms, refill_ms = state
        counts = {"turns": turns, "cost": cost, "reset_ms": reset_ms}
        ids = pick(row, "kind", "thread", "sender", "keep_until_ms")
        return ids | {"used": used, "at_ms": at_ms, "refill_ms": refill_ms} | counts

    for row, (state, turns, cost, *_) in evidence(connection, "exchange"):
        yield bucket(row, state, turns, cost) | {"kind": "bot_in_place"}
    for row, (state, turns, person_ms) in evidence(connection, "place"):
        yield bucket(row, state, turns, reset_ms=person_ms)
    for kind in ("conversation", "bot"):
        for row, state in evidence(connection, kind):
            yield bucket(row, state)


def exchanges(connection: sa.Connection) -> Iterator[Row]:
    memories = {
        tuple(pick(row, "thread", "sender").values()): row["state"]
        for row in select(connection, "SELECT * FROM memories")
    }
    counts = ["last_words", "usual_words", "peak_words", "we_spoke_last"]
    counts += ["idle_score", "repeated_turns", "bot_repeated"]
    blank: list[Any] = [[], [], [], b"", b"", None, 0, 0, False, 0, 0, False]
    for row, (*_, replied_ms, last_stop) in evidence(connection, "exchange"):
        stored = memories.get(tuple(pick(row, "thread", "sender").values()))
        said, figures, figure_runs, _, _, *rest = msgspec.msgpack.decode(stored) if stored else blank
        start_ms, until_ms = last_stop or (None, None)
        hashes = {"fingerprints": said, "figures": figures, "figure_runs": figure_runs}
        yield {
            **pick(row, "thread", "sender", "keep_until_ms"),
            "replied_ms": replied_ms,
            "stop_start_ms": start_ms,
            "stop_until_ms": until_ms,
            **{name: array("I", values).tobytes() for name, values in hashes.items()},
            **dict(zip(counts, rest, strict=True)),
        }


def streaks(connection: sa.Connection) -> Iterator[Row]:
    for row, (replied_ms, quick_follows) in evidence(connection, "person"):
        counts = {"echoes": 0, "quick_follows": quick_follows, "replied_ms": replied_ms}
        yield pick(row, "sender", "keep_until_ms") | counts


def posts(connection: sa.Connection) -> Iterator[Row]:
    """Only the time of the latest was kept, and not their threads, nor which message each answered."""
    last_answered = {
        tuple(pick(row).values()): row["id"]
        for row in select(connection, "SELECT * FROM messages WHERE answered_ms IS NOT NULL ORDER BY id")
    }
    for row, (latest, posted_ms, *_) in evidence(connection, "voice"):
        for event_id, fingerprint, cost in latest:
            yield pick(row, "thread", "keep_until_ms") | {
                "event_id": event_id,
                "time_ms": posted_ms,
                "fingerprint": fingerprint,
                "is_distinctive": fingerprint is not None,
                "cost": cost,
                "after_message_id": last_answered.get(tuple(pick(row).values()), 0),
            }
