"""Looking for damage. SQLite has no checksums, so damage can also be a value of the wrong type."""

from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Column, ColumnElement, Connection, Table, func, select

from loopguard._model.facts import printable
from loopguard._store import tables
from loopguard._store.queries import as_entry

_STORED_AS = {str: "text", int: "integer", bool: "integer", float: "real", bytes: "blob"}


def problems(connection: Connection) -> list[str]:
    found = [line for (line,) in connection.exec_driver_sql("PRAGMA integrity_check") if line != "ok"]
    for table in tables.metadata.sorted_tables:
        found += _wrong_values(connection, table)
    return [printable(str(line)) for line in (*found, *_unreadable_history(connection))]


def _wrong_values(connection: Connection, table: Table) -> Iterator[str]:
    counts = select(*(func.count().filter(_is_wrong(column)) for column in table.c))
    for column, count in zip(table.c, connection.execute(counts).one(), strict=True):
        if count:
            yield f"{table.name}.{column.name} holds a wrong value in {count} of its rows"


def _is_wrong(column: Column[Any]) -> ColumnElement[bool]:
    if choices := column.info.get("choices"):
        return column.not_in(choices)
    return func.typeof(column).not_in((_STORED_AS[column.type.python_type], "null"))


def _unreadable_history(connection: Connection) -> Iterator[str]:
    for row in connection.execute(select(tables.history)):
        try:
            as_entry(row)
        except (msgspec.MsgspecError, TypeError) as error:
            yield f"row {row.id} of history is unreadable: {error}"
