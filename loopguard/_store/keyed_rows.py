"""Loading one row's state by a message's key, and saving it again."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec.structs import asdict
from sqlalchemy import Column, ColumnElement, Table, literal, select
from sqlalchemy.dialects.sqlite import insert

from loopguard._model.state import Row
from loopguard._model.time import FOREVER
from loopguard._store.statements import AnySelect, columns_for, is_alive, matches, param, params, to_sql
from loopguard._store.write_connection import WriteConnection

S = TypeVar("S", bound=Row)


class KeyedRows(Generic[S]):
    """The rows of a table that go by the `key` columns. `fixed` gives the rest of its unique index."""

    def __init__(self, table: Table, state: type[S], *key: Column[str], **fixed: str) -> None:
        self._table, self._state = table, state
        self._ids: dict[str, ColumnElement[Any]] = params(*key)
        self._ids |= {name: literal(value) for name, value in fixed.items()}
        self._values = [column for column in columns_for(state, table) if column is not table.c.id]

    def select(self) -> AnySelect:
        table = self._table
        is_mine = (table.c[name] == value for name, value in self._ids.items())
        return select(*columns_for(self._state, table)).where(*is_mine, is_alive(table))

    def load(self, db: WriteConnection, key: Mapping[str, object]) -> S:
        """A row that is not stored, or is dead, comes back in its starting state."""
        row = db.execute(self._load, key).fetchone()
        return self._state() if row is None else self._state(*row)

    def save(self, db: WriteConnection, key: Mapping[str, object], state: S, keep_until_ms: int) -> None:
        state.keep_until_ms = min(max(state.keep_until_ms, keep_until_ms), FOREVER)
        if state.id is None:
            db.execute(self._insert, {**key, **asdict(state)})
        else:
            db.execute(self._update, asdict(state))

    @cached_property
    def _load(self) -> str:
        return to_sql(self.select())

    @cached_property
    def _insert(self) -> str:
        new = insert(self._table).inline().values(self._ids | params(*self._values))
        over_a_dead_row = {column.name: param(column.name) for column in self._values}
        return to_sql(new.on_conflict_do_update(list(self._ids), set_=over_a_dead_row))

    @cached_property
    def _update(self) -> str:
        return to_sql(self._table.update().where(matches(self._table.c.id)).values(params(*self._values)))
