"""Bots' and conversations' names, for reports and notices."""

from collections.abc import Callable
from typing import Literal

from sqlalchemy import ClauseElement, Connection, Insert, or_, select
from sqlalchemy.dialects.sqlite import insert

from loopguard._model.time import DAY
from loopguard._store.history import KEPT_MS
from loopguard._store.statements import compiled, constant, is_alive, matches, param, params
from loopguard._store.tables import names
from loopguard._store.write_connection import WriteConnection

Named = Literal["bot", "conversation"]
Lookup = Callable[[str, Named, str], str | None]  # from a channel, a kind and an id
_row = names.c
_KEY = (_row.channel, _row.kind, _row.identifier)


@compiled
def _save() -> Insert:
    changes = {"name": param("name"), "keep_until_ms": param("now") + constant(KEPT_MS + DAY)}
    # An unchanged name is written again only once a day, to keep it from being pruned.
    is_due = or_(_row.name != param("name"), _row.keep_until_ms < param("now") + constant(KEPT_MS))
    new = insert(names).inline().values(**params(*_KEY), **changes)
    return new.on_conflict_do_update(list(_KEY), set_=changes, where=is_due)


def save(db: WriteConnection, channel: str, kind: Named, identifier: str, name: str, now: int) -> None:
    db.execute(
        _save(), {"channel": channel, "kind": kind, "identifier": identifier, "name": name, "now": now}
    )


@compiled
def _load() -> ClauseElement:
    return select(select(_row.name).where(matches(*_KEY), is_alive(names)).scalar_subquery())


def load(db: WriteConnection, channel: str, kind: Named, identifier: str, now: int) -> str | None:
    values = {"channel": channel, "kind": kind, "identifier": identifier, "now": now}
    name: str | None = db.execute(_load(), values).fetchone()[0]
    return name


def load_all(connection: Connection) -> Lookup:
    rows = connection.execute(select(*_KEY, _row.name))
    known = {(channel, kind, identifier): str(name) for channel, kind, identifier, name in rows}
    return lambda channel, kind, identifier: known.get((channel, kind, identifier))
