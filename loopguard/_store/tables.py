"""The tables as the code sees them. Only `migrations/` creates or changes them.

Times are milliseconds since 1970. A row with `keep_until_ms` is dead after that local time: the rules no
longer see it, and `housekeeping.py` deletes it sooner or later.

The pages that a commit writes decide its cost, so there are few indexes, and they are narrow.
"""

from typing import Any, get_args

from sqlalchemy import Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text

from loopguard._model.decisions import Reason
from loopguard._model.message import SenderKind
from loopguard._model.reports import HistoryKind, MarkKind
from loopguard._model.state import AllowanceKind, Delivery, PairMode, TurnStatus

REVISION = "0003"  # the newest revision, known here so that opening a current file needs no Alembic
APPLICATION_ID = 0x4C504744  # "LPGD" in the file's header

# The conditions of the partial indexes. SQLite uses one only for a query that repeats its condition.
IS_OPEN = text("is_open")
IS_OPEN_HOLD = text("is_open AND kind = 'hold'")
IS_LIVE_STOP = text("kind IN ('stop', 'would_stop') AND (is_open OR subject IS NOT NULL)")
IS_UNSENT = text("(delivery = 'pending' OR delivery = 'queued' OR delivery = 'grouped')")
IS_IN_DAILY_TOTALS = text("(turn_status = 'counted' OR turn_status = 'forgiven')")
IS_NOT_EXEMPT = text("sender_kind != 'exempt'")

metadata = MetaData()


def _required(name: str, kind: Any, choices: Any = None) -> Column[Any]:
    """`choices` is a `Literal` of the values that the column may hold, for `db verify`."""
    return Column(name, kind, nullable=False, info={"choices": get_args(choices)})


def _optional(name: str, kind: Any, choices: Any = None) -> Column[Any]:
    return Column(name, kind, info={"choices": get_args(choices)})


def _table(name: str, *parts: Column[Any] | Index) -> Table:
    """A table whose rows die."""
    identifier, keep_until = Column("id", Integer, primary_key=True), _required("keep_until_ms", Integer)
    return Table(name, metadata, identifier, *parts, keep_until)


def _conversation() -> list[Column[Any]]:
    return [_required("channel", Text), _required("account", Text), _required("conversation", Text)]


# Two bots in a conversation, with the settings at their last message.
pairs = _table(
    "pairs",
    *_conversation(),
    _required("bot_a", Text),
    _required("bot_b", Text),
    _required("budget", Integer),
    _required("window_ms", Integer),
    _required("mode", Text, PairMode),
    _required("max_turns", Integer),
    _required("is_unflagged", Boolean),
    _required("written_ms", Integer),
    Index("pairs_by_key", "conversation", "channel", "account", "bot_a", "bot_b", unique=True),
)

# An event that the pair budget has not yet forgotten. A trigger deletes a pair's events with the pair.
pair_events = Table(
    "pair_events",
    metadata,
    Column("pair_id", Integer, primary_key=True),
    Column("time_ms", Integer, primary_key=True),
    Column("serial", Integer, primary_key=True),  # among the pair's events at that same time
    _optional("event_id", Text),
    _required("written_ms", Integer),
    sqlite_with_rowid=False,
)

# An admitted message and, once it is answered, its turn and its cost. See `AdmittedMessage`.
messages = _table(
    "messages",
    *_conversation(),
    _required("thread", Text),
    _required("receiver", Text),
    _required("sender", Text),
    _required("sender_kind", Text, SenderKind),
    _optional("event_id", Text),
    _required("time_ms", Integer),
    _required("delivered_ms", Integer),
    _required("deliveries", Integer),  # of this event in a row. 0 for an edit, and after a release
    _required("is_edit", Boolean),
    _required("continues_exchange", Boolean),
    _optional("fingerprint", Integer),
    _optional("answered_ms", Integer),
    _optional("cost", Float),
    # These three are set for a bot's message that was answered, or caused a run that posted nothing.
    _optional("turn_ms", Integer),
    _optional("turn_status", Text, TurnStatus),
    _optional("own_allowance", Boolean),
    Index("messages_by_event", "event_id", "conversation"),
    Index("messages_by_conversation", "conversation", sqlite_where=IS_NOT_EXEMPT),
    Index("turns_by_time", "account", "channel", "turn_ms", sqlite_where=IS_IN_DAILY_TOTALS),
)

# One of our own messages. See `Post`.
posts = _table(
    "posts",
    *_conversation(),
    _required("thread", Text),
    _required("receiver", Text),  # our bot, as in the other tables
    _optional("event_id", Text),
    _optional("reply_to", Text),
    _required("time_ms", Integer),
    _optional("fingerprint", Integer),
    _required("is_distinctive", Boolean),
    _optional("repeats_sender", Text),
    _required("cost", Float),
    _optional("answers_id", Integer),
    _required("after_message_id", Integer),
    Index("posts_by_event", "event_id", "conversation", "receiver"),
    Index("posts_by_conversation", "conversation", "receiver"),
)

# One token bucket. An id that its kind does not go by is empty text. See `TokenBucket`.
allowances = _table(
    "allowances",
    _required("kind", Text, AllowanceKind),
    *_conversation(),
    _required("thread", Text),
    _required("receiver", Text),
    _required("sender", Text),
    _required("used", Float),
    _required("at_ms", Integer),
    _required("refill_ms", Float),
    _required("turns", Integer),
    _required("cost", Float),
    _optional("reset_ms", Integer),
    Index(
        "allowances_by_key",
        *("conversation", "channel", "kind", "thread", "account", "receiver", "sender"),
        unique=True,
    ),
)

# What the rule on repeats remembers. See `Exchange`.
exchanges = _table(
    "exchanges",
    *_conversation(),
    _required("thread", Text),
    _required("receiver", Text),
    _required("sender", Text),
    _optional("replied_ms", Integer),
    _optional("stop_start_ms", Integer),
    _optional("stop_until_ms", Integer),
    _required("fingerprints", LargeBinary),
    _required("figures", LargeBinary),
    _required("figure_runs", LargeBinary),
    _optional("last_words", Integer),
    _required("usual_words", Float),
    _required("peak_words", Float),
    _required("we_spoke_last", Boolean),
    _required("idle_score", Integer),
    _required("repeated_turns", Integer),
    _required("bot_repeated", Boolean),
    Index(
        "exchanges_by_key", "conversation", "channel", "thread", "account", "receiver", "sender", unique=True
    ),
)

# What the rules on echoes and suspects remember. See `Streaks`.
streaks = _table(
    "streaks",
    *_conversation(),
    _required("receiver", Text),
    _required("sender", Text),
    _required("echoes", Integer),
    _optional("echoed_ms", Integer),
    _optional("echoed_post_id", Integer),
    _required("quick_follows", Integer),
    _optional("replied_ms", Integer),
    Index("streaks_by_key", "conversation", "channel", "account", "receiver", "sender", unique=True),
)

# Running totals, so that a check adds nothing up. Triggers on `messages` keep `turns`, `all_turns` and
# `cost` here, and `silent_runs` in `bots`. See `RunningTotals`.
accounts = Table(
    "accounts",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    _required("turns", Integer),
    _required("all_turns", Integer),
    _required("cost_millionths", Integer),  # a whole number, so that adding and subtracting leaves no error
    _required("latest_turn_ms", Integer),
    _required("turns_without_cost", Integer),
    _optional("unreported", Integer),  # bots' messages admitted before any reply was reported; then NULL
    sqlite_with_rowid=False,
)

bots = _table(
    "bots",
    _required("channel", Text),
    _required("account", Text),
    _required("sender", Text),
    _required("unanswered", Integer),
    _required("silent_runs", Integer),
    Index("bots_by_key", "sender", "channel", "account", unique=True),
)

# Every suppression, release and notice. An open row is a suppression that may still be in force. In a hold
# or a release, an id that is NULL stands for any.
history = Table(
    "history",
    metadata,
    Column("id", Integer, primary_key=True),
    _required("kind", Text, HistoryKind),
    _required("time_ms", Integer),
    _optional("channel", Text),
    _optional("account", Text),
    _optional("conversation", Text),
    _optional("bot_a", Text),
    _optional("bot_b", Text),
    _optional("reason", Text, Reason),
    _optional("until_ms", Integer),
    _optional("settings", Text),  # JSON
    _required("suppressed", Integer),
    _required("written_ms", Integer),
    _required("keep_until_ms", Integer),
    _optional("thread", Text),  # NULL if it covers every place
    _required("clock_ms", Integer),  # the local clock when the row was made
    _required("is_open", Boolean),
    _required("blocks", Boolean),
    _optional("subject", Text),  # what the notice is about, for as long as that is not to be told again
    _optional("seen_ms", Integer),  # when there was last cause for the notice
    _optional("notice", Text),  # JSON
    _required("follows_clock", Boolean),  # false for a cooldown that runs by the platform's timestamps
    _optional("delivery", Text, Delivery),  # NULL if there was nothing new to tell
    _optional("delivery_error", Text),
    Index("open_by_pair", "conversation", "channel", "account", "bot_a", "bot_b", sqlite_where=IS_OPEN),
    Index("open_holds", "until_ms", sqlite_where=IS_OPEN_HOLD),
    Index("live_stops", "conversation", "channel", sqlite_where=IS_LIVE_STOP),
    Index("told_by_subject", "subject", sqlite_where=text("subject IS NOT NULL")),
    Index("notices_by_time", "kind", "clock_ms", sqlite_where=text("delivery IS NOT NULL")),
    Index("unsent_notices", "delivery", sqlite_where=IS_UNSENT),
    sqlite_autoincrement=True,
)

marks = Table(
    "marks",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("sender", Text, primary_key=True),
    _required("kind", Text, MarkKind),
    sqlite_with_rowid=False,
)

# The name of a bot or a conversation, as `kind` says.
names = _table(
    "names",
    _required("channel", Text),
    _required("kind", Text),
    _required("identifier", Text),
    _required("name", Text),
    Index("names_by_key", "channel", "kind", "identifier", unique=True),
)

# How far housekeeping has got in each table.
sweeps = Table(
    "sweeps",
    metadata,
    Column("table_name", Text, primary_key=True),
    _required("last_id", Integer),
    sqlite_with_rowid=False,
)

# A single row. `clock.py` explains the three times.
meta = Table(
    "meta",
    metadata,
    _required("fingerprint_key", LargeBinary),
    _required("clock_ms", Integer),
    _optional("trusted_ms", Integer),
    _optional("doubted_ms", Integer),
)
