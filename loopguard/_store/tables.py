"""The tables as the code sees them. Only `migrations/` creates or changes them."""

from typing import Any

from sqlalchemy import Column, ForeignKey, Index, Integer, LargeBinary, MetaData, Table, Text
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

REVISION = "0001"  # the newest revision, known here so that opening a current file needs no Alembic
APPLICATION_ID = 0x4C504744  # "LPGD" in the file's header

metadata = MetaData()


def _required(kind: type[Text] | type[Integer], *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _scope() -> list[Column[str]]:
    return [Column(name, Text) for name in ("channel", "account", "conversation")]


# One row, and so one page, holds all that the budget needs. No index covers a column that changes.
pairs = Table(
    "pairs",
    metadata,
    Column("id", Integer, primary_key=True),
    *_required(Text, "channel", "account", "conversation", "bot_a", "bot_b"),
    *_required(Integer, "written_ms", "keep_until_ms"),
    *_required(Text, "state"),
    Index("pairs_by_key", "conversation", "channel", "account", "bot_a", "bot_b", unique=True),
)

shelf = Table(
    "shelf",
    metadata,
    Column("pair_id", Integer, ForeignKey("pairs.id", ondelete="CASCADE"), primary_key=True),
    Column("time_ms", Integer, primary_key=True),
    Column("serial", Integer, primary_key=True),
    Column("event_id", Text),
    Index("shelf_by_event", "pair_id", "event_id", "time_ms"),
    sqlite_with_rowid=False,
)

conversations = Table(
    "conversations",
    metadata,
    Column("id", Integer, primary_key=True),
    *_required(Text, "channel", "account", "conversation"),
    *_required(Integer, "keep_until_ms"),
    *_required(Text, "state"),
    Index("conversations_by_key", "conversation", "channel", "account", unique=True),
    sqlite_autoincrement=True,  # deliveries may outlive the row, so its id is never reused
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("conversation_id", Integer, primary_key=True),
    Column("fingerprint", Integer, primary_key=True),
    *_required(Integer, "count", "keep_until_ms"),
    sqlite_with_rowid=False,
)

history = Table(
    "history",
    metadata,
    Column("id", Integer, primary_key=True),
    *_required(Text, "kind"),
    *_required(Integer, "time_ms"),
    *_scope(),
    Column("bot_a", Text),
    Column("bot_b", Text),
    Column("reason", Text),
    Column("until_ms", Integer),
    Column("settings", Text),
    *_required(Integer, "suppressed", "written_ms", "keep_until_ms"),
    sqlite_autoincrement=True,
)

holds = Table(
    "holds",
    metadata,
    Column("entry", Integer, primary_key=True),  # its row in the history
    *_scope(),
    Column("bot", Text),
    *_required(Integer, "until_ms"),
)

# A single row.
meta = Table(
    "meta",
    metadata,
    Column("fingerprint_key", LargeBinary, nullable=False),
    *_required(Text, "housekeeping"),
)

_DIALECT = sqlite.dialect(paramstyle="qmark")


def compiled(statement: ClauseElement, parameters: str = "") -> str:
    """SQL for the driver's cursor, which is three times as fast as `Connection.execute`.

    `parameters` names the placeholders in the order that callers pass them, and is checked.
    """
    result = statement.compile(dialect=_DIALECT)
    assert isinstance(result, SQLCompiler)
    assert result.positiontup == parameters.split(), result.positiontup
    return result.string
