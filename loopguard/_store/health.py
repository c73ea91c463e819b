"""Looking for damage."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Table, select

from loopguard._model.facts import printable
from loopguard._store import tables
from loopguard._store.evidence import KINDS, decode_memory
from loopguard._store.inbox import decode_lines
from loopguard._store.queries import as_entry
from loopguard._store.standings import decode_pair

_READERS: dict[Table, Callable[[Row[Any]], object]] = {
    tables.pairs: lambda row: decode_pair(row.state),
    tables.evidence: lambda row: KINDS[row.kind].decode(row.state),
    tables.memories: lambda row: decode_memory(row.state),
    tables.inbox: lambda row: decode_lines(row.messages),
    tables.history: as_entry,
}


def problems(connection: Connection) -> list[str]:
    found = [line for (line,) in connection.exec_driver_sql("PRAGMA integrity_check") if line != "ok"]
    for table in tables.metadata.sorted_tables:
        connection.execute(select(table).limit(1)).close()  # raises if a table or column is gone
    return [printable(str(line)) for line in (*found, *_unreadable_rows(connection))]


def _unreadable_rows(connection: Connection) -> Iterator[str]:
    for table, read in _READERS.items():
        for row in connection.execute(select(table)):
            try:
                read(row)
            except (msgspec.MsgspecError, LookupError, TypeError) as error:
                key = "/".join(str(row._mapping[column]) for column in table.primary_key)
                yield f"row {key} of {table.name} is unreadable: {error}"
