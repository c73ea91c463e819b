"""What the rules on repeats, echoes and suspects remember. Each row is kept for a day after its last use."""

from loopguard._model.message import Key
from loopguard._model.state import Exchange, Streaks
from loopguard._model.time import DAY
from loopguard._store.keyed_rows import KeyedRows
from loopguard._store.tables import exchanges, streaks
from loopguard._store.write_connection import WriteConnection

_e, _s = exchanges.c, streaks.c
_EXCHANGES = KeyedRows(
    exchanges, Exchange, _e.channel, _e.account, _e.conversation, _e.thread, _e.receiver, _e.sender
)
_STREAKS = KeyedRows(streaks, Streaks, _s.channel, _s.account, _s.conversation, _s.receiver, _s.sender)

load = _EXCHANGES.load
load_streaks = _STREAKS.load


def save(db: WriteConnection, key: Key, exchange: Exchange) -> None:
    _EXCHANGES.save(db, key, exchange, max(key["now"], exchange.stop_until_ms or 0) + DAY)


def save_streaks(db: WriteConnection, key: Key, state: Streaks) -> None:
    _STREAKS.save(db, key, state, key["now"] + DAY)
