"""The first schema."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def required(kind: type[sa.Text] | type[sa.Integer], names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def optional(kind: type[sa.Text] | type[sa.Integer], names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names.split()]


def upgrade() -> None:
    op.execute(f"PRAGMA application_id = {0x4C504744}")
    op.create_table(
        "pairs",
        *required(sa.Integer, "id"),
        *required(sa.Text, "channel account conversation bot_a bot_b"),
        *required(sa.Integer, "written_ms keep_until_ms"),
        *required(sa.Text, "state"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "pairs_by_key", "pairs", ["conversation", "channel", "account", "bot_a", "bot_b"], unique=True
    )
    op.create_table(
        "shelf",
        *required(sa.Integer, "pair_id time_ms serial"),
        *optional(sa.Text, "event_id"),
        sa.PrimaryKeyConstraint("pair_id", "time_ms", "serial"),
        sa.ForeignKeyConstraint(["pair_id"], ["pairs.id"], ondelete="CASCADE"),
        sqlite_with_rowid=False,
    )
    op.create_index("shelf_by_event", "shelf", ["pair_id", "event_id", "time_ms"])
    op.create_table(
        "conversations",
        *required(sa.Integer, "id"),
        *required(sa.Text, "channel account conversation"),
        *required(sa.Integer, "keep_until_ms"),
        *required(sa.Text, "state"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "conversations_by_key", "conversations", ["conversation", "channel", "account"], unique=True
    )
    op.create_table(
        "deliveries",
        *required(sa.Integer, "conversation_id fingerprint count keep_until_ms"),
        sa.PrimaryKeyConstraint("conversation_id", "fingerprint"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "history",
        *required(sa.Integer, "id"),
        *required(sa.Text, "kind"),
        *required(sa.Integer, "time_ms"),
        *optional(sa.Text, "channel account conversation bot_a bot_b reason"),
        *optional(sa.Integer, "until_ms"),
        *optional(sa.Text, "settings"),
        *required(sa.Integer, "suppressed written_ms keep_until_ms"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "holds",
        *required(sa.Integer, "entry"),
        *optional(sa.Text, "channel account conversation bot"),
        *required(sa.Integer, "until_ms"),
        sa.PrimaryKeyConstraint("entry"),
    )
    meta = op.create_table(
        "meta",
        sa.Column("fingerprint_key", sa.LargeBinary, nullable=False),
        *required(sa.Text, "housekeeping"),
    )
    op.bulk_insert(meta, [{"fingerprint_key": secrets.token_bytes(32), "housekeeping": "{}"}])

    # For people with the sqlite3 shell. The code does not read these.
    op.execute("""
        CREATE VIEW events AS
        SELECT channel, account, conversation, bot_a, bot_b, each.value AS time_ms,
               json_extract(state, '$.ids[' || each.key || ']') AS event_id
        FROM pairs, json_each(state, '$.times') AS each
        UNION ALL
        SELECT channel, account, conversation, bot_a, bot_b, time_ms, event_id
        FROM pairs JOIN shelf ON pair_id = pairs.id
        WHERE time_ms > json_extract(state, '$.shelf.floor_ms')
    """)
    op.execute("""
        CREATE VIEW cooldowns AS
        SELECT channel, account, conversation, bot_a, bot_b,
               json_extract(each.value, '$.start_ms') AS start_ms,
               json_extract(each.value, '$.until_ms') AS until_ms
        FROM pairs, json_each(state, '$.cooldowns') AS each
    """)
