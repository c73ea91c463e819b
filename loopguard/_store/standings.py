"""Loading a sender's standing in one statement, and saving its pair."""

from typing import Any

import msgspec
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Insert,
    Update,
    case,
    func,
    literal_column,
    null,
    or_,
    select,
)

from loopguard._model.message import Key
from loopguard._model.state import Pair, Standing, Suppression
from loopguard._model.time import DAY, FOREVER
from loopguard._store.history import SUPPRESSION
from loopguard._store.ledger import Ledger
from loopguard._store.statements import PAIR, all_given, given, matching, statement
from loopguard._store.tables import IS_OPEN, IS_OPEN_HOLD, accounts, history, marks, pairs

decode_pair = msgspec.json.Decoder(Pair).decode
_decode_suppressions = msgspec.json.Decoder(list[Suppression], strict=False).decode  # SQLite has no `true`
_encode = msgspec.json.Encoder().encode


def _suppressions(*conditions: Any) -> ColumnElement[str]:
    return select(func.json_group_array(func.json_array(*SUPPRESSION))).where(*conditions).scalar_subquery()


@statement
def _load() -> ClauseElement:
    row = history.c
    mark = select(marks.c.kind).where(matching(marks, "channel sender")).scalar_subquery()
    unanswered = case((accounts.c.has_replied, null()), else_=func.coalesce(accounts.c.heard, 0))
    own = _suppressions(
        IS_OPEN, matching(history, PAIR), or_(row.thread.is_(None), row.thread == given("thread"))
    )
    holds = _suppressions(
        IS_OPEN_HOLD,
        or_(row.until_ms.is_(None), row.until_ms > given("now")),
        *(
            or_(row[name].is_(None), row[name] == given(name))
            for name in ("channel", "account", "conversation")
        ),
        or_(row.bot_a.is_(None), row.bot_a == given("bot_a"), row.bot_a == given("bot_b")),
    )
    one_row = select(literal_column("1")).subquery()
    source = one_row.outerjoin(pairs, matching(pairs, PAIR)).outerjoin(
        accounts, matching(accounts, "channel account")
    )
    return select(mark, unanswered, pairs.c.id, pairs.c.state, own, holds).select_from(source)


def load(ledger: Ledger, key: Key) -> Standing:
    mark, unanswered, pair_id, pair, own, holds = ledger.execute(_load(), key).fetchone()
    return Standing(
        mark,
        unanswered,
        pair_id,
        Pair(0, 0, [], []) if pair is None else decode_pair(pair),
        [] if own == "[]" else _decode_suppressions(own),
        [] if holds == "[]" else _decode_suppressions(holds),
    )


@statement
def _add() -> Insert:
    return pairs.insert().values(written_ms=given("now"), **all_given(f"{PAIR} keep_until_ms state"))


@statement
def _update() -> Update:
    keep = func.max(pairs.c.keep_until_ms, given("keep_until_ms"))
    changes = {"written_ms": given("now"), "keep_until_ms": keep, "state": given("state")}
    return pairs.update().where(pairs.c.id == given("id")).values(changes)


def save_pair(ledger: Ledger, key: Key, standing: Standing, under: tuple[Suppression, ...] = ()) -> None:
    """The row is kept for a day longer than its window, or than the suppressions that it is `under`."""
    now, needed_ms = key["now"], standing.pair.window_ms
    for each in under:
        needed_ms = max(needed_ms, (each.until_ms or 0) - each.start_ms)
    keep = min(now + needed_ms + DAY, FOREVER)
    row = {
        "now": now,
        "keep_until_ms": keep,
        "state": _encode(standing.pair).decode(),
        "id": standing.pair_id,
    }
    if standing.pair_id is None:
        ledger.execute(_add(), {**key, **row})
    else:
        ledger.execute(_update(), row)
