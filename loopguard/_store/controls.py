"""The operator's writes: holds and releases."""

from collections.abc import Callable

from sqlalchemy import select

from loopguard._model.reports import HistoryEntry, Hold, Kind, Released, Scope
from loopguard._model.state import Conversation
from loopguard._model.time import FOREVER
from loopguard._store import queries
from loopguard._store.ledger import HISTORY_MS, Ledger, decode_conversation, decode_pair
from loopguard._store.tables import conversations, history, holds, pairs


def hold(ledger: Ledger, scope: Scope, until: int | None, now: int) -> Hold:
    """Begin a hold. One on exactly the same scope is replaced, so its end can be moved either way."""
    for entry, earlier in queries.holds(ledger.connection, scope, now).items():
        if earlier.scope == scope:
            _end_hold(ledger, entry, now)
    entry = _log(ledger, "hold", scope, until, now)
    row = (entry, scope.channel, scope.account, scope.conversation, scope.bot, until or FOREVER)
    ledger.connection.execute(holds.insert().values(row))
    return Hold(scope, now, until, 0)


def release(ledger: Ledger, scope: Scope, now: int, reset: Callable[[Conversation], None]) -> Released:
    """Forget the pairs in `scope`, end the holds inside it, and `reset` the conversations that it touches."""
    run = ledger.connection.execute
    found = queries.holds(ledger.connection, scope, now)
    ended = {entry: each for entry, each in found.items() if scope.covers(each.scope)}
    for entry in ended:
        _end_hold(ledger, entry, now)

    selected = list(queries.within(pairs, scope))
    suppressions = 0
    for stored in run(select(pairs.c.state).where(*selected)).scalars():
        pair = decode_pair(stored)
        stops = [stop for stop in (pair.stop, pair.redelivery) if stop and not stop.over]
        running = [each.entry for each in pair.cooldowns if now < each.until_ms]
        suppressions += bool(running) or any(stop.enforced and now < stop.until_ms for stop in stops)
        for entry in running + [stop.entry for stop in stops if now < stop.until_ms]:
            ledger.end_history(entry, now)

    place = [conversations.c[name] == pairs.c[name] for name in ("channel", "account", "conversation")]
    touched = select(conversations.c.id, conversations.c.state).join(pairs, place[0]).where(*place, *selected)
    for row_id, stored in run(touched.distinct()).all():
        reset(room := decode_conversation(stored))
        ledger.save_conversation(row_id, room, now)
    count = run(pairs.delete().where(*selected)).rowcount

    if count or ended:
        _log(ledger, "release", scope, None, now)
    still_held = tuple(each for entry, each in found.items() if entry not in ended)
    return Released(count, suppressions, tuple(ended.values()), still_held)


def _end_hold(ledger: Ledger, entry: int, now: int) -> None:
    ledger.connection.execute(holds.delete().filter_by(entry=entry))
    ended = history.update().filter_by(id=entry).values(until_ms=now, keep_until_ms=now + HISTORY_MS)
    ledger.connection.execute(ended)


def _log(ledger: Ledger, kind: Kind, scope: Scope, until: int | None, now: int) -> int:
    bots = () if scope.bot is None else (scope.bot,)
    entry = HistoryEntry(kind, now, scope.channel, scope.account, scope.conversation, bots, until_ms=until)
    return ledger.add_history(entry, now)
