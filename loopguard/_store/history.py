"""Writing the history. Its open rows are the suppressions themselves, and it knows what has been told."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from sqlalchemy import ClauseElement, Insert, Update, case, func, null, or_, select

from loopguard._model.decisions import Notice
from loopguard._model.message import Key
from loopguard._model.state import Suppression
from loopguard._model.time import DAY, FOREVER, MINUTE
from loopguard._store.ledger import Ledger
from loopguard._store.statements import PAIR, all_given, given, matching, statement
from loopguard._store.tables import IS_LIVE_STOP, IS_OPEN, history

KEPT_MS = 30 * DAY
_SEEN_EVERY_MS = 10 * MINUTE  # a cause that goes on is noted only this often, to save a page a message

_row = history.c
SUPPRESSION = (_row.kind, _row.reason, _row.time_ms, _row.until_ms, _row.clock_ms, _row.blocks, _row.id)
_one = history.update().where(_row.id == given("id"))
_NO_IDS = dict.fromkeys([*PAIR.split(), "thread"])


@statement
def _add() -> Insert:
    fields = f"{PAIR} thread kind reason time_ms until_ms clock_ms blocks is_open suppressed keep_until_ms"
    return history.insert().values(
        written_ms=given("clock_ms"),
        seen_ms=given("time_ms"),
        **all_given(f"{fields} settings subject notice"),
    )


def add(
    ledger: Ledger,
    ids: Mapping[str, object],
    entry: Suppression,
    *,
    is_open: bool = False,
    suppressed: int = 0,
    settings: Mapping[str, float] | None = None,
    told: tuple[str, Notice] | None = None,
) -> None:
    """Add a row. `ids` say whose it is; `told` is a notice, after its subject."""
    ledger.must_sync |= entry.blocks  # what changes later verdicts reaches the disk before anyone hears of it
    row = {
        "kind": entry.kind,
        "reason": entry.reason,
        "time_ms": entry.start_ms,
        "until_ms": entry.until_ms,
        "clock_ms": entry.clock_ms,
        "blocks": entry.blocks,
        "is_open": is_open,
        "suppressed": suppressed,
        "keep_until_ms": _keep_until(entry) if is_open else entry.clock_ms + KEPT_MS,
        "settings": settings and msgspec.json.encode(settings).decode(),
        "subject": told and told[0],
        "notice": told and msgspec.json.encode(told[1]).decode(),
    }
    ledger.execute(_add(), {**_NO_IDS, **ids, **row})


def _keep_until(entry: Suppression) -> int:
    if entry.until_ms is None:
        return FOREVER
    return min(entry.clock_ms + entry.until_ms - entry.start_ms + KEPT_MS, FOREVER)


@statement
def _count() -> Update:
    keep = func.max(_row.keep_until_ms, given("now") + KEPT_MS)
    return _one.values(suppressed=_row.suppressed + 1, written_ms=given("now"), keep_until_ms=keep)


def count(ledger: Ledger, suppression: Suppression, now: int) -> None:
    ledger.execute(_count(), {"id": suppression.id, "now": now})


@statement
def _move() -> Update:
    return _one.values(written_ms=given("clock_ms"), **all_given("time_ms until_ms clock_ms keep_until_ms"))


def save_restarted(ledger: Ledger, restarted: Iterable[Suppression]) -> None:
    for each in restarted:
        times = {"time_ms": each.start_ms, "until_ms": each.until_ms, "clock_ms": each.clock_ms}
        ledger.execute(_move(), {"id": each.id, "keep_until_ms": _keep_until(each), **times})


@statement
def _close() -> Update:
    return _one.values(is_open=False)


def close(ledger: Ledger, suppressions: Iterable[Suppression]) -> None:
    """They can no longer be in force, whatever a later timestamp says."""
    for each in suppressions:
        ledger.execute(_close(), {"id": each.id})


def cut_short(at: Any, now: Any) -> dict[str, Any]:
    """The changes that end open rows at a time, unless they have ended before it."""
    until = func.min(func.coalesce(_row.until_ms, FOREVER), func.max(at, _row.time_ms))
    return {"is_open": False, "until_ms": until, "keep_until_ms": now + KEPT_MS}


@statement
def _end_stops() -> Update:
    # A daily cap's stop may be back with the very next message, and is not to be told after each word.
    subject = case((_row.reason == "runaway_daily", _row.subject), else_=null())
    here = or_(_row.thread.is_(None), _row.thread == given("thread"))
    return (
        history.update()
        .where(IS_LIVE_STOP, matching(history, "conversation channel"), here)
        .where(_row.reason.not_in(("runaway_redelivery", "echo", "suspect")))
        .values(subject=subject, **cut_short(given("time_ms"), given("now")))
    )


def end_stops(ledger: Ledger, key: Key, time_ms: int) -> None:
    """End the stops in a place, for every account, and let a new one there be told."""
    ledger.execute(_end_stops(), {**key, "time_ms": time_ms})


@statement
def _end_backstops(of_a_pair: bool) -> Update:
    query = (
        history.update().where(IS_OPEN, _row.kind == "backstop").values(cut_short(given("now"), given("now")))
    )
    return query.where(matching(history, PAIR)) if of_a_pair else query


def end_backstops(ledger: Ledger, now: int, key: Key | None = None) -> None:
    """Note that OpenClaw's own cooldown is over, for one pair or for all."""
    ledger.execute(_end_backstops(key is not None), {**(key or {}), "now": now})


@statement
def _told() -> ClauseElement:
    return select(_row.id, _row.seen_ms).where(matching(history, "subject"))


@statement
def _see() -> Update:
    return _one.values(seen_ms=given("t"), keep_until_ms=func.max(_row.keep_until_ms, given("now") + KEPT_MS))


@statement
def _forget_telling() -> Update:
    return _one.values(subject=null())


def is_news(ledger: Ledger, subject: str, t: int, now: int) -> bool:
    """Note that there is cause for a notice at `t`. It is news if never told, or after a quiet day."""
    found = ledger.execute(_told(), {"subject": subject}).fetchall()
    if not found:
        return True
    entry, seen_ms = found[0]
    if t - seen_ms >= DAY:
        ledger.execute(_forget_telling(), {"id": entry})
        return True
    if t - seen_ms >= _SEEN_EVERY_MS or seen_ms > now:
        ledger.execute(_see(), {"id": entry, "t": t if seen_ms <= now else now, "now": now})
    return False
