"""The operator's side of a guard: looking into its database, and steering it."""

import os
import time
from datetime import timedelta
from pathlib import Path
from typing import Literal, Self, Unpack, get_args

from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import as_channel, as_id
from loopguard._model.reports import HistoryEntry, Hold, Mark, MarkKind, PairStatus, Pruned, Released, Usage
from loopguard._model.scope import Filters, Scope
from loopguard._model.time import LATEST, now_ms
from loopguard._store import controls, health, housekeeping, queries
from loopguard._store.backup import backup
from loopguard._store.connections import beside
from loopguard._store.reader import read
from loopguard._store.tables import REVISION
from loopguard._store.writer import Writer

_TURN_FOR_GUARDS = 0.01  # seconds between batches; longer than a waiting guard sleeps
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST_TIMEOUT = 2_000_000  # seconds; SQLite keeps it as milliseconds in 32 bits


class Database:
    """A guard's file, which may be in use by any number of processes. Changes reach them at once.

    Building one touches nothing. The reports never write, create or migrate. `timeout` is how many
    seconds to wait for a file that another program has locked.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 5) -> None:
        if os.fspath(path) in ("", ":memory:") or os.path.isdir(path):
            raise InputError(f"The database path must name a file, not {os.fspath(path)!r}.")
        if not (isinstance(timeout, int | float) and 0 <= timeout <= _LONGEST_TIMEOUT):
            raise InputError(f"timeout must be from 0 to {_LONGEST_TIMEOUT:,} seconds, not {timeout!r}.")
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self.timeout = timeout
        self._writer = Writer(self.path, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._writer.close()

    def upgrade(self) -> tuple[str | None, str]:
        """Create the file or migrate it. Returns its schema revision before (None if new) and after."""
        return self._writer.create(), REVISION

    def ping(self) -> None:
        """Raise `StoreError` unless the file can be locked for writing now."""
        self._writer.run(lambda db: None, "ROLLBACK")

    def inspect(self, **filters: Unpack[Filters]) -> list[PairStatus]:
        """The known pairs as of now, suppressed ones first."""
        scope = Scope.of(filters)
        return read(self.path, self.timeout, lambda db: queries.pairs(db, scope, now_ms()))

    def holds(self, **filters: Unpack[Filters]) -> list[Hold]:
        """The holds in force."""
        scope = Scope.of(filters)
        return read(self.path, self.timeout, lambda db: list(queries.holds(db, scope, now_ms()).values()))

    def history(self, since: timedelta | None = None, **filters: Unpack[Filters]) -> list[HistoryEntry]:
        """Suppressions, releases and notices, newest first; with `since`, those active that recently."""
        scope = Scope.of(filters)
        start = 0 if since is None else now_ms() - since // _MILLISECOND
        return read(self.path, self.timeout, lambda db: queries.history(db, scope, start))

    def usage(self, **filters: Unpack[Filters]) -> list[Usage]:
        """The last 24 hours' turns and their cost, by bot and conversation."""
        scope = Scope.of(filters)
        return read(self.path, self.timeout, lambda db: queries.usage(db, scope, now_ms()))

    def marks(self, channel: str | None = None) -> list[Mark]:
        """The senders that `mark` has named."""
        scope = Scope.of({"channel": channel})
        return read(self.path, self.timeout, lambda db: queries.marks(db, scope.channel))

    def hold(
        self, duration: timedelta | None = None, *, all: bool = False, **filters: Unpack[Filters]
    ) -> Hold:
        """Suppress the selected bot traffic, bots not seen before included, for a time or until released."""
        scope = _selection(filters, all)
        if duration is not None and not 0 < duration // _MILLISECOND <= LATEST:
            raise InputError("A hold's duration must be above zero, and under 8,000 years.")
        duration_ms = None if duration is None else duration // _MILLISECOND
        return self._writer.run(lambda db: controls.hold(db, scope, duration_ms, now_ms()))

    def release(self, *, all: bool = False, **filters: Unpack[Filters]) -> Released:
        """Lift the cooldowns, stops and holds inside the selection, and refill what it has used."""
        scope = _selection(filters, all)
        return self._writer.run(lambda db: controls.release(db, scope, now_ms()))

    def mark(self, sender: str | int, kind: MarkKind | Literal["clear"], *, channel: str) -> None:
        """Do durably what `botIds`, `exemptIds` or `personIds` does for a sender, or take that back."""
        if kind not in (*get_args(MarkKind), "clear"):
            raise InputError('A mark must be "bot", "exempt", "person" or "clear".')
        channel, sender_id = as_channel(channel), as_id(sender, "sender")
        self._writer.run(lambda db: controls.mark(db, channel, sender_id, None if kind == "clear" else kind))

    def backup(self, destination: str | os.PathLike[str]) -> None:
        """Write a consistent copy that only its owner can read. Never overwrites."""
        backup(self.path, Path(destination).expanduser(), self.timeout)

    def prune(self) -> Pruned:
        """Delete all dead state now, trusting the clock, and shrink the file."""
        before, full_pass = self._size(), housekeeping.FullPass()
        while full_pass.tables_left:
            self._writer.run(lambda db: full_pass.step(db, now_ms()))
            time.sleep(_TURN_FOR_GUARDS)
        self._writer.run(housekeeping.give_space_back, end=None)
        return Pruned(full_pass.deleted, before, self._size())

    def verify(self) -> list[str]:
        """What is wrong with the file; nothing if it is sound."""
        try:
            return read(self.path, self.timeout, health.problems)
        except StoreError as error:
            return [str(error)]

    def _size(self) -> int:
        return sum(each.stat().st_size for each in (self.path, beside(self.path, "-wal")) if each.exists())


def _selection(filters: Filters, everything: bool) -> Scope:
    scope = Scope.of(filters)
    if (scope == Scope()) != everything:
        raise InputError("Select by channel, account, conversation or bot, or else ask for all.")
    return scope
