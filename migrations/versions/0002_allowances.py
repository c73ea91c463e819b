"""Allowances, notices, marks and names. Each cooldown, stop and hold becomes its row of the history.

What the old runaway rules had guessed about exchanges and deliveries means nothing to the new ones, and goes.
"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NEW_HISTORY_COLUMNS = (
    "thread TEXT",
    "clock_ms INTEGER NOT NULL DEFAULT 0",
    "is_open BOOLEAN NOT NULL DEFAULT 0",
    "blocks BOOLEAN NOT NULL DEFAULT 1",
    "subject TEXT",
    "seen_ms INTEGER",
    "notice TEXT",
)

TABLES = """
CREATE INDEX open_by_pair ON history (conversation, channel, account, bot_a, bot_b) WHERE is_open;
CREATE INDEX open_holds ON history (until_ms) WHERE is_open AND kind = 'hold';
CREATE INDEX live_stops ON history (conversation, channel)
    WHERE kind IN ('stop', 'would_stop') AND (is_open OR subject IS NOT NULL);
CREATE INDEX told_by_subject ON history (subject) WHERE subject IS NOT NULL;

CREATE TABLE evidence (
    conversation TEXT NOT NULL, channel TEXT NOT NULL, kind TEXT NOT NULL, thread TEXT NOT NULL,
    account TEXT NOT NULL, receiver TEXT NOT NULL, sender TEXT NOT NULL,
    keep_until_ms INTEGER NOT NULL, state BLOB NOT NULL,
    PRIMARY KEY (conversation, channel, kind, thread, account, receiver, sender)
) WITHOUT ROWID;

CREATE TABLE memories (
    id INTEGER NOT NULL PRIMARY KEY,
    conversation TEXT NOT NULL, channel TEXT NOT NULL, thread TEXT NOT NULL,
    account TEXT NOT NULL, receiver TEXT NOT NULL, sender TEXT NOT NULL,
    keep_until_ms INTEGER NOT NULL, state BLOB NOT NULL
);
CREATE UNIQUE INDEX memories_by_key ON memories (conversation, channel, thread, account, receiver, sender);

CREATE TABLE inbox (
    id INTEGER NOT NULL PRIMARY KEY,
    conversation TEXT NOT NULL, channel TEXT NOT NULL, account TEXT NOT NULL, receiver TEXT NOT NULL,
    keep_until_ms INTEGER NOT NULL, messages TEXT NOT NULL
);
CREATE INDEX inbox_by_key ON inbox (conversation, channel, account, receiver);

CREATE TABLE turns (
    account TEXT NOT NULL, channel TEXT NOT NULL, time_ms INTEGER NOT NULL, serial INTEGER NOT NULL,
    conversation TEXT NOT NULL, thread TEXT NOT NULL, receiver TEXT NOT NULL, sender TEXT NOT NULL,
    status TEXT NOT NULL, event_id TEXT, own_allowance BOOLEAN NOT NULL,
    cost INTEGER NOT NULL, keep_until_ms INTEGER NOT NULL,
    PRIMARY KEY (account, channel, time_ms, serial)
) WITHOUT ROWID;
CREATE INDEX turns_by_event ON turns (conversation, channel, event_id);

CREATE TABLE accounts (
    channel TEXT NOT NULL, account TEXT NOT NULL,
    turns INTEGER NOT NULL, all_turns INTEGER NOT NULL, cost INTEGER NOT NULL,
    heard INTEGER NOT NULL, has_replied BOOLEAN NOT NULL,
    PRIMARY KEY (channel, account)
) WITHOUT ROWID;

CREATE TABLE marks (
    channel TEXT NOT NULL, sender TEXT NOT NULL, kind TEXT NOT NULL,
    PRIMARY KEY (channel, sender)
) WITHOUT ROWID;

CREATE TABLE names (
    channel TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL,
    keep_until_ms INTEGER NOT NULL,
    PRIMARY KEY (channel, kind, id)
) WITHOUT ROWID
"""

# For people with the sqlite3 shell. The code does not read these.
VIEWS = """
CREATE VIEW events AS
SELECT channel, account, conversation, bot_a, bot_b, each.value AS time_ms,
       json_extract(state, '$.ids[' || each.key || ']') AS event_id
FROM pairs, json_each(state, '$.times') AS each;

CREATE VIEW cooldowns AS
SELECT channel, account, conversation, bot_a, bot_b, time_ms AS start_ms, until_ms
FROM history WHERE is_open AND kind = 'trip'
"""


def upgrade() -> None:
    connection = op.get_bind()
    run = connection.exec_driver_sql
    for view in ("events", "cooldowns"):
        run(f"DROP VIEW {view}")
    for column in NEW_HISTORY_COLUMNS:
        run(f"ALTER TABLE history ADD COLUMN {column}")
    run("UPDATE history SET clock_ms = CASE kind WHEN 'hold' THEN time_ms ELSE written_ms END")
    run("UPDATE history SET is_open = 1 WHERE id IN (SELECT entry FROM holds)")
    move_suppressions(connection)
    take_events_off_the_shelf(connection)
    run("UPDATE meta SET housekeeping = json_remove(housekeeping, '$.cursors')")
    for table in ("holds", "shelf", "deliveries", "conversations"):
        run(f"DROP TABLE {table}")

    for statement in (*TABLES.split(";"), *VIEWS.split(";")):
        run(statement)
    run(f"CREATE TRIGGER turn_added AFTER INSERT ON turns BEGIN {tally('+', 'new')} END")
    run(f"CREATE TRIGGER turn_dropped AFTER DELETE ON turns BEGIN {tally('-', 'old')} END")
    both = tally("-", "old") + tally("+", "new")
    run(f"CREATE TRIGGER turn_changed AFTER UPDATE OF status, cost ON turns BEGIN {both} END")


def tally(sign: str, turn: str) -> str:
    """Add a turn to its account's totals, or take it off."""
    return f"""
        UPDATE accounts SET
            turns = turns {sign} ({turn}.status = 'counted' AND NOT {turn}.own_allowance),
            all_turns = all_turns {sign} (NOT {turn}.own_allowance),
            cost = cost {sign} {turn}.cost
        WHERE channel = {turn}.channel AND account = {turn}.account AND {turn}.status != 'released';"""


def move_suppressions(connection: sa.Connection) -> None:
    """Open the history's row for each cooldown and stop in a pair's state. That state had the last word."""
    run = connection.exec_driver_sql
    opened, rewritten = [], []
    for pair_id, stored, written_ms in run(
        """SELECT id, state, written_ms FROM pairs WHERE state LIKE '%"entry"%'"""
    ):
        state = json.loads(stored)
        for each in state.pop("cooldowns", ()):
            opened.append((each["start_ms"], each["until_ms"], each["clock_ms"], True, each["entry"]))
        for name in ("stop", "redelivery"):
            stop = state.pop(name, None)
            if stop and not stop["over"]:
                opened.append((stop["since_ms"], stop["until_ms"], written_ms, name == "stop", stop["entry"]))
                if not stop["enforced"]:
                    state["regime"] = "watch"
        rewritten.append((json.dumps(state, separators=(",", ":")), pair_id))
    if opened:
        changes = "is_open = 1, time_ms = ?, until_ms = ?, clock_ms = ?, blocks = ?"
        run(f"UPDATE history SET {changes} WHERE id = ?", opened)
    if rewritten:
        run("UPDATE pairs SET state = ? WHERE id = ?", rewritten)


def take_events_off_the_shelf(connection: sa.Connection) -> None:
    """A pair with a large budget kept its older events in a table of their own. Now all are in its row."""
    run = connection.exec_driver_sql
    query = "SELECT id, state FROM pairs WHERE json_extract(state, '$.shelf') IS NOT NULL"
    shelved = "SELECT time_ms, event_id FROM shelf WHERE pair_id = ? AND time_ms > ? ORDER BY time_ms, serial"
    for pair_id, stored in run(query).all():
        state = json.loads(stored)
        older = run(shelved, (pair_id, state.pop("shelf")["floor_ms"])).all()
        events = sorted([*older, *zip(state["times"], state["ids"], strict=True)], key=lambda each: each[0])
        state["times"], state["ids"] = [time for time, _ in events], [event_id for _, event_id in events]
        run("UPDATE pairs SET state = ? WHERE id = ?", (json.dumps(state, separators=(",", ":")), pair_id))
