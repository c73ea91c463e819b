"""A throwaway database for a replay. SQLite spills it to a nameless file, so memory stays flat."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Column, Integer, MetaData, Table, Text, bindparam, func, select

from loopguard._store import migrate, posix
from loopguard._store.connections import connect
from loopguard._store.ledger import Ledger
from loopguard._store.tables import compiled

_PAIR = ("channel", "account", "conversation", "bot_a", "bot_b")
_OUTCOME = ("time_ms", "suppressed", "would_stop", "needed")
_outcomes = Table(
    "outcomes",
    MetaData(),
    *(Column(name, Text) for name in _PAIR),
    *(Column(name, Integer) for name in _OUTCOME),
)
_NOTE = compiled(
    _outcomes.insert().values({name: bindparam(name) for name in _PAIR + _OUTCOME}),
    " ".join(_PAIR + _OUTCOME),
)


class Scratch(Ledger):
    def __init__(self) -> None:
        connection = connect(None)
        with posix.no_fork:
            migrate.upgrade(connection)
        _outcomes.create(connection)
        super().__init__(connection)
        self.execute("PRAGMA journal_mode = OFF").fetchall()
        self.execute("PRAGMA cache_size = -8192")
        self.execute("BEGIN")  # never committed

    def note(self, *outcome: object) -> None:
        """Add a row: the pair's five ids, the time, suppressed, would stop, and the budget it needed."""
        self.execute(_NOTE, outcome)

    def by_pair(self, start: int, span: int, slots: int) -> Iterator[Any]:
        """Totals for each pair and slot of time: pairs with the most suppressed first, slots in order."""
        row = _outcomes.c
        pair = [row[name] for name in _PAIR]
        slot = ((row.time_ms - start) * slots // span).label("slot")
        totals = (func.count(), func.sum(row.suppressed), func.sum(row.would_stop), func.max(row.needed))
        ranks = [
            func.sum(total).over(partition_by=pair).desc() for total in (totals[1], totals[2], totals[0])
        ]
        query = select(*pair, slot, *totals).group_by(*pair, slot).order_by(*ranks, *pair, slot)
        yield from self.connection.execute(query)
