"""A throwaway database for a replay. SQLite spills it to a nameless file, so memory stays flat."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import ClauseElement, Column, Insert, Integer, MetaData, Table, Text, func, select

from loopguard._model.message import Key
from loopguard._store import posix
from loopguard._store.connections import connect
from loopguard._store.queries import PairKey
from loopguard._store.statements import compiled, pair_columns, params
from loopguard._store.tables import pairs
from loopguard._store.write_connection import WriteConnection


class Judged(NamedTuple):
    """What became of one bot's message."""

    stamp_ms: int
    event_id: str | None
    window_ms: int | None  # None if no budget applied to it
    suppressed: bool
    would_stop: bool


_judged = Table(
    "judged",
    MetaData(),
    Column("number", Integer, primary_key=True),
    *(Column(column.name, Text) for column in pair_columns(pairs)),
    *(Column(name, Text if name == "event_id" else Integer) for name in Judged._fields),
)
_PAIR = pair_columns(_judged)
_JUDGED = [_judged.c[name] for name in Judged._fields]


@compiled
def _note() -> Insert:
    return _judged.insert().inline().values(params(*_PAIR, *_JUDGED))


@compiled
def _by_pair(ranked: bool) -> ClauseElement:
    row = _judged.c
    totals = (func.sum(row.suppressed), func.sum(row.would_stop), func.count()) if ranked else ()
    ranks = [total.over(partition_by=_PAIR).desc() for total in totals]
    return select(*_PAIR, *_JUDGED).order_by(*ranks, *_PAIR, row.number)


class Scratch(WriteConnection):
    def __init__(self) -> None:
        from loopguard._store import migrate

        connection = connect(None)
        with posix.no_fork:
            migrate.upgrade(connection)
        _judged.create(connection)
        super().__init__(connection)
        self.execute("PRAGMA journal_mode = OFF").fetchall()
        self.execute("PRAGMA cache_size = -8192")
        self.execute("BEGIN")  # never committed

    def note(self, key: Key, judged: Judged) -> None:
        self.execute(_note(), {**key, **judged._asdict()})

    def by_pair(self, ranked: bool) -> Iterator[tuple[PairKey, Iterator[Judged]]]:
        """Each pair's messages in the order that they came; if `ranked`, the most suppressed pairs first."""
        width = len(_PAIR)
        for pair, rows in groupby(self.driver.execute(_by_pair(ranked)), lambda row: row[:width]):
            yield pair, (Judged._make(row[width:]) for row in rows)
