"""Building statements with SQLAlchemy for the driver's cursor, which runs them three times as fast."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec

from sqlalchemy import ColumnElement, Table, and_, literal_column, or_, true
from sqlalchemy.dialects import sqlite
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler
from sqlalchemy.sql import ClauseElement

from loopguard._model.scope import Scope

P = ParamSpec("P")
PAIR = "channel account conversation bot_a bot_b"


class _Compiler(SQLiteCompiler):
    """Writes every constant into the SQL. SQLAlchemy 2.0's option for that misses ON CONFLICT clauses."""

    def visit_bindparam(self, *arguments: Any, **options: Any) -> str:
        return str(super().visit_bindparam(*arguments, **options | {"literal_binds": True}))  # type: ignore[no-untyped-call,unused-ignore]


_DIALECT = sqlite.dialect()
_DIALECT.statement_compiler = _Compiler
_DIALECT.insert_returning = False  # or each INSERT would end in a RETURNING, which older SQLite lacks


def statement(build: Callable[P, ClauseElement]) -> Callable[P, str]:
    """Turn a function that builds a statement into one that returns its SQL, compiled on first use."""

    @wraps(build)
    def compiled(*arguments: P.args, **keywords: P.kwargs) -> str:
        built = build(*arguments, **keywords)
        return str(built.compile(dialect=_DIALECT))

    return cache(compiled)  # type: ignore[return-value]


def given(name: str) -> ColumnElement[Any]:
    """A named parameter. Any other value in a statement is a constant of ours, and goes into the SQL."""
    return literal_column(f":{name}")


def all_given(names: str) -> dict[str, ColumnElement[Any]]:
    return {name: given(name) for name in names.split()}


def matching(table: Table, names: str) -> ColumnElement[bool]:
    """Each named column equals the parameter of the same name."""
    return and_(*(table.c[name] == value for name, value in all_given(names).items()))


def within(
    table: Table, scope: Scope, bots: str = "bot_a bot_b", or_any: bool = False
) -> ColumnElement[bool]:
    """Rows in `scope`, for `Connection.execute`. `bots` names the columns that may hold its bot.

    With `or_any`, a row's NULL stands for anything, as in a hold.
    """
    wanted = [
        (scope.channel, ["channel"]),
        (scope.account, ["account"]),
        (scope.conversation, ["conversation"]),
        (scope.bot, bots.split()),
    ]
    conditions = []
    for value, names in wanted:
        if value is not None:
            unset = [table.c[names[0]].is_(None)] if or_any else []
            conditions.append(or_(*(table.c[name] == value for name in names), *unset))
    return and_(true(), *conditions)
