"""Helpers for building statements.

The statements of a check are built with SQLAlchemy, compiled once, and run on the driver's cursor, which is
about three times as fast as `Connection.execute`. All others go through `Connection.execute`.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, cast

from msgspec import Struct
from sqlalchemy import ClauseElement, Column, ColumnElement, Table, and_, literal_column, or_, true
from sqlalchemy.dialects import sqlite

from loopguard._model.scope import Scope

P = ParamSpec("P")
AnySelect = Any  # SQLAlchemy 2.0 and 2.1 have no common way to write "a SELECT of any columns"


def to_sql(statement: ClauseElement) -> str:
    return str(statement.compile(dialect=sqlite.dialect(), compile_kwargs={"literal_binds": True}))


def compiled(build: Callable[P, ClauseElement]) -> Callable[P, str]:
    """Turn a function that builds a statement into one that returns its SQL, compiled on first use."""

    @wraps(build)
    def sql(*arguments: P.args, **keywords: P.kwargs) -> str:
        return to_sql(build(*arguments, **keywords))

    return cast(Callable[P, str], cache(sql))


def param(name: str) -> ColumnElement[Any]:
    """A named parameter. Any other value in a compiled statement is a constant of ours, written into it."""
    return literal_column(f":{name}")


def constant(number: int) -> ColumnElement[int]:
    """For an ON CONFLICT clause, where SQLAlchemy 2.0 does not write plain numbers into the SQL."""
    return literal_column(str(number))


def params(*columns: Column[Any]) -> dict[str, ColumnElement[Any]]:
    """Values for an INSERT or an UPDATE: each column is set to the parameter of the same name."""
    return {column.name: param(column.name) for column in columns}


def matches(*columns: ColumnElement[Any]) -> ColumnElement[bool]:
    """Each column equals the parameter of the same name."""
    return and_(*(column == param(str(column.key)) for column in columns))


def is_alive(table: Table) -> ColumnElement[bool]:
    """Leaves out dead rows, so that it makes no difference whether they have been deleted yet."""
    return table.c.keep_until_ms > param("now")


def columns_for(state: type[Struct], table: Table) -> list[Column[Any]]:
    """The columns that are named like the fields of `state`, in the order of the fields."""
    return [table.c[name] for name in state.__struct_fields__]


def pair_columns(table: Table) -> tuple[Column[str], ...]:
    row = table.c
    return row.channel, row.account, row.conversation, row.bot_a, row.bot_b


def within(table: Table, scope: Scope, or_any: bool = False) -> ColumnElement[bool]:
    """The rows in `scope`, for `Connection.execute`. With `or_any`, a NULL matches anything, as in a hold."""
    row, conditions = table.c, []
    for name, value in scope.filters().items():
        if value is None:
            continue
        if name != "bot":
            columns = [row[name]]
        else:
            columns = [row.bot_a, row.bot_b] if "bot_a" in row else [row.sender, row.receiver]
        is_any = [columns[0].is_(None)] if or_any else []
        conditions.append(or_(*(column == value for column in columns), *is_any))
    return and_(true(), *conditions)
