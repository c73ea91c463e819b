"""A throwaway database for a replay. SQLite spills it to a nameless file, so memory stays flat."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import ClauseElement, Column, Insert, Integer, MetaData, Table, Text, func, select

from loopguard._model.message import Key
from loopguard._store import migrate, posix
from loopguard._store.connections import connect
from loopguard._store.ledger import Ledger
from loopguard._store.queries import PairKey
from loopguard._store.statements import PAIR, all_given, statement

_PAIR = PAIR.split()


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
    *(Column(name, Text) for name in _PAIR),
    *(Column(name, Text if name == "event_id" else Integer) for name in Judged._fields),
)


@statement
def _note() -> Insert:
    return _judged.insert().values(all_given(" ".join([*_PAIR, *Judged._fields])))


@statement
def _by_pair(ranked: bool) -> ClauseElement:
    pair, row = [_judged.c[name] for name in _PAIR], _judged.c
    totals = (func.sum(row.suppressed), func.sum(row.would_stop), func.count()) if ranked else ()
    ranks = [total.over(partition_by=pair).desc() for total in totals]
    return select(*pair, *(row[name] for name in Judged._fields)).order_by(*ranks, *pair, row.number)


class Scratch(Ledger):
    def __init__(self) -> None:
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
