"""The tables as the code sees them. Only `migrations/` creates or changes them.

Pages written decide the cost of a commit. So rows that change together lie together, and no index covers a
column that changes with each message. SQLite prefers any usable start of a primary key to an index, so the
key of `turns` starts with the account, which lookups by conversation do not give.
"""

from typing import Any

from sqlalchemy import Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text
from sqlalchemy.types import TypeEngine

REVISION = "0002"  # the newest revision, known here so that opening a current file needs no Alembic
APPLICATION_ID = 0x4C504744  # "LPGD" in the file's header
MILLIONTHS = 1_000_000  # costs are whole numbers of these, so that running totals do not drift

# SQLite uses a partial index only for a query that repeats its condition.
IS_OPEN = text("is_open")
IS_OPEN_HOLD = text("is_open AND kind = 'hold'")
IS_LIVE_STOP = text("kind IN ('stop', 'would_stop') AND (is_open OR subject IS NOT NULL)")

metadata = MetaData()


def _columns(
    kind: type[TypeEngine[Any]], names: str, *, nullable: bool = False, primary_key: bool = False
) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable, primary_key=primary_key) for name in names.split()]


# The pair budget: one row holds all of a pair's events, as JSON.
pairs = Table(
    "pairs",
    metadata,
    Column("id", Integer, primary_key=True),
    *_columns(Text, "channel account conversation bot_a bot_b"),
    *_columns(Integer, "written_ms keep_until_ms"),
    *_columns(Text, "state"),
    Index("pairs_by_key", "conversation", "channel", "account", "bot_a", "bot_b", unique=True),
)

# Every suppression, release and notice. An open row is a suppression that may still be in force.
history = Table(
    "history",
    metadata,
    Column("id", Integer, primary_key=True),
    *_columns(Text, "kind"),
    *_columns(Integer, "time_ms"),
    *_columns(Text, "channel account conversation bot_a bot_b reason", nullable=True),
    *_columns(Integer, "until_ms", nullable=True),
    *_columns(Text, "settings", nullable=True),
    *_columns(Integer, "suppressed written_ms keep_until_ms"),
    *_columns(Text, "thread", nullable=True),  # NULL if it covers every place
    *_columns(Integer, "clock_ms"),
    *_columns(Boolean, "is_open blocks"),
    *_columns(Text, "subject", nullable=True),  # what the notice is about, while it is not to be told again
    *_columns(Integer, "seen_ms", nullable=True),  # when there was last cause for it
    *_columns(Text, "notice", nullable=True),
    Index("open_by_pair", "conversation", "channel", "account", "bot_a", "bot_b", sqlite_where=IS_OPEN),
    Index("open_holds", "until_ms", sqlite_where=IS_OPEN_HOLD),
    Index("live_stops", "conversation", "channel", sqlite_where=IS_LIVE_STOP),
    Index("told_by_subject", "subject", sqlite_where=text("subject IS NOT NULL")),
    sqlite_autoincrement=True,
)

# The runaway rules' small states, of several kinds. An id that a kind does not go by is empty text.
evidence = Table(
    "evidence",
    metadata,
    *_columns(Text, "conversation channel kind thread account receiver sender", primary_key=True),
    *_columns(Integer, "keep_until_ms"),
    *_columns(LargeBinary, "state"),
    sqlite_with_rowid=False,
)

# Hashes of what each exchange has said. A row fills a page, which is why it is not with the evidence.
memories = Table(
    "memories",
    metadata,
    Column("id", Integer, primary_key=True),
    *_columns(Text, "conversation channel thread account receiver sender"),
    *_columns(Integer, "keep_until_ms"),
    *_columns(LargeBinary, "state"),
    Index(
        "memories_by_key", "conversation", "channel", "thread", "account", "receiver", "sender", unique=True
    ),
)

# Admitted messages, several to a row.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Integer, primary_key=True),
    *_columns(Text, "conversation channel account receiver"),
    *_columns(Integer, "keep_until_ms"),
    *_columns(Text, "messages"),
    Index("inbox_by_key", "conversation", "channel", "account", "receiver"),
)

# The last day's turns. `status` is counted, forgiven or released.
turns = Table(
    "turns",
    metadata,
    *_columns(Text, "account channel", primary_key=True),
    *_columns(Integer, "time_ms serial", primary_key=True),
    *_columns(Text, "conversation thread receiver sender status"),
    *_columns(Text, "event_id", nullable=True),
    *_columns(Boolean, "own_allowance"),
    *_columns(Integer, "cost keep_until_ms"),
    Index("turns_by_event", "conversation", "channel", "event_id"),
    sqlite_with_rowid=False,
)

# Triggers on `turns` keep the three totals, so that nothing has to be added up for a decision.
accounts = Table(
    "accounts",
    metadata,
    *_columns(Text, "channel account", primary_key=True),
    *_columns(Integer, "turns all_turns cost heard"),
    *_columns(Boolean, "has_replied"),
    sqlite_with_rowid=False,
)

marks = Table(
    "marks",
    metadata,
    *_columns(Text, "channel sender", primary_key=True),
    *_columns(Text, "kind"),
    sqlite_with_rowid=False,
)

# `kind` is bot or conversation.
names = Table(
    "names",
    metadata,
    *_columns(Text, "channel kind id", primary_key=True),
    *_columns(Text, "name"),
    *_columns(Integer, "keep_until_ms"),
    sqlite_with_rowid=False,
)

# A single row.
meta = Table(
    "meta",
    metadata,
    *_columns(LargeBinary, "fingerprint_key"),
    *_columns(Text, "housekeeping"),
)
