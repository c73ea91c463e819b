"""The token buckets."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import ClauseElement, Column, literal, union_all

from loopguard._model.state import AllowanceKind, Allowances, TokenBucket
from loopguard._model.time import DAY
from loopguard._store.keyed_rows import KeyedRows
from loopguard._store.statements import compiled
from loopguard._store.tables import allowances
from loopguard._store.write_connection import WriteConnection

_row = allowances.c
_ALL_IDS = (_row.channel, _row.account, _row.conversation, _row.thread, _row.receiver, _row.sender)
IDS: dict[AllowanceKind, tuple[Column[Any], ...]] = {
    "bot_in_place": _ALL_IDS,
    "place": (_row.channel, _row.conversation, _row.thread),
    "conversation": (_row.channel, _row.conversation),
    "bot": (_row.channel, _row.account, _row.sender),
    "unflagged": (_row.channel, _row.account, _row.conversation, _row.receiver, _row.sender),
}
OF_A_BOT: tuple[AllowanceKind, ...] = ("bot_in_place", "place", "conversation", "bot")
OF_A_PERSON: tuple[AllowanceKind, ...] = ("place", "unflagged")

_ROWS = {
    kind: KeyedRows(
        allowances,
        TokenBucket,
        *ids,
        kind=kind,
        **{each.name: "" for each in _ALL_IDS if each not in set(ids)},
    )
    for kind, ids in IDS.items()
}


@compiled
def _load(kinds: tuple[AllowanceKind, ...]) -> ClauseElement:
    return union_all(*(_ROWS[kind].select().add_columns(literal(kind)) for kind in kinds))


def load(db: WriteConnection, key: Mapping[str, object], kinds: tuple[AllowanceKind, ...]) -> Allowances:
    found = Allowances()
    for row in db.execute(_load(kinds), key).fetchall():
        found[row[-1]] = TokenBucket(*row[:-1])
    return found


def save(
    db: WriteConnection, key: Mapping[str, Any], buckets: Allowances, kinds: Iterable[AllowanceKind]
) -> None:
    """Each is kept until a day after it is full again."""
    for kind in kinds:
        bucket = buckets[kind]
        _ROWS[kind].save(db, key, bucket, key["now"] + round(bucket.used * bucket.refill_ms) + DAY)
