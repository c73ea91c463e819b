"""Bots' and conversations' names, for reports and notices."""

from collections.abc import Callable
from typing import Literal

from sqlalchemy import ClauseElement, Connection, Insert, or_, select
from sqlalchemy.dialects.sqlite import insert

from loopguard._model.time import DAY
from loopguard._store.history import KEPT_MS
from loopguard._store.ledger import Ledger
from loopguard._store.statements import all_given, given, matching, statement
from loopguard._store.tables import names

Named = Literal["bot", "conversation"]
Lookup = Callable[[str, Named, str], str | None]  # from a channel, a kind and an id
_KEY = "channel kind id"


@statement
def _save() -> Insert:
    changes = {"name": given("name"), "keep_until_ms": given("now") + (KEPT_MS + DAY)}
    # The same name is written again only once a day, to keep it from being pruned.
    is_due = or_(names.c.name != given("name"), names.c.keep_until_ms < given("now") + KEPT_MS)
    new = insert(names).values(**all_given(_KEY), **changes)
    return new.on_conflict_do_update(_KEY.split(), set_=changes, where=is_due)


def save(ledger: Ledger, channel: str, kind: Named, identifier: str, name: str, now: int) -> None:
    ledger.execute(_save(), {"channel": channel, "kind": kind, "id": identifier, "name": name, "now": now})


@statement
def _load() -> ClauseElement:
    return select(select(names.c.name).where(matching(names, _KEY)).scalar_subquery())


def load(ledger: Ledger, channel: str, kind: Named, identifier: str) -> str | None:
    (name,) = ledger.execute(_load(), {"channel": channel, "kind": kind, "id": identifier}).fetchone()
    return name if isinstance(name, str) else None


def load_all(connection: Connection) -> Lookup:
    known = {(row.channel, row.kind, row.id): str(row.name) for row in connection.execute(select(names))}
    return lambda channel, kind, identifier: known.get((channel, kind, identifier))
