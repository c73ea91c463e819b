"""The writing connection: opening the file, one transaction at a time, and recovering from faults."""

import fcntl
import logging
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from loopguard._model.errors import StoreError
from loopguard._store import faults
from loopguard._store.ledger import Ledger
from loopguard._store.lock import FileLock
from loopguard._store.reader import beside, connect, revision_of
from loopguard._store.tables import REVISION

T = TypeVar("T")
log = logging.getLogger("loopguard")

_PRAGMAS = (
    "page_size = 2048",  # a commit writes whole pages, and our rows are small
    "journal_mode = WAL",
    "synchronous = NORMAL",  # outlives the process; `Ledger.must_sync` asks for more
    "checkpoint_fullfsync = ON",
    "wal_autocheckpoint = 1000",
    "journal_size_limit = 8388608",
    "cache_size = -16384",
)


class Writer:
    """Connects on first use, and again after a fault or a fork."""

    def __init__(self, path: Path, timeout: float) -> None:
        self.path = path
        self._name = os.fspath(path)
        self._timeout = timeout
        self._mutex = threading.Lock()
        self._open: tuple[Ledger, FileLock] | None = None
        self._inode: int | None = None
        self._busy_timeout = timeout
        self._closed = False
        self.found_revision: str | None = None
        with _registry_mutex:
            _writers.add(self)

    def create(self) -> None:
        """Open now, creating the file if there is none."""
        with self._mutex:
            self._open = self._open or self._connect(self._timeout, create=True)

    def run(self, work: Callable[[Ledger], T], end: str = "COMMIT", timeout: float | None = None) -> T:
        """Run `work` in a transaction that finishes with `end`; with no `end`, under the locks alone."""
        if timeout is None:
            timeout = self._timeout
        if not self._mutex.acquire(True, timeout):
            raise faults.fault(self.path, faults.LOCKED)
        try:
            ledger, lock = self._open or self._reconnect(timeout)
            lock.acquire(timeout)
            try:
                if not self._is_in_place():
                    # The log must not be left to be replayed over whatever takes the file's place.
                    ledger.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                    raise _Replaced
                if timeout != self._busy_timeout:
                    ledger.execute(f"PRAGMA busy_timeout = {round(timeout * 1000)}").fetchall()
                    self._busy_timeout = timeout
                if not end:
                    return work(ledger)
                try:
                    ledger.execute("BEGIN IMMEDIATE")
                    ledger.must_sync = False
                    result = work(ledger)
                    ledger.execute(end)
                except BaseException:
                    ledger.driver.rollback()
                    raise
            finally:
                lock.release()
            if ledger.must_sync and end == "COMMIT":
                _sync(beside(self.path, "-wal"))
            return result
        except _Replaced:
            self._disconnect()
        except faults.FAULTS as error:
            self._disconnect()
            raise faults.explain(self.path, error) from error
        finally:
            self._mutex.release()
        return self.run(work, end, timeout)

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            self._disconnect()

    def _is_in_place(self) -> bool:
        try:
            status = os.stat(self._name)
        except FileNotFoundError:
            return False
        return status.st_ino == self._inode and status.st_size > 0

    def _reconnect(self, timeout: float) -> tuple[Ledger, FileLock]:
        if self._closed:
            raise StoreError(f"This guard on {self.path} is closed.")
        if not self.path.exists() or not self.path.stat().st_size:
            raise faults.fault(self.path, faults.GONE) if self._inode else faults.missing(self.path)
        before = self._inode
        self._open = self._connect(timeout, create=False)
        if before not in (None, self._inode):
            log.warning("%s was replaced by another file; going on with what that one holds.", self.path)
        return self._open

    def _connect(self, timeout: float, create: bool) -> tuple[Ledger, FileLock]:
        try:
            with ExitStack() as undo:
                if create:
                    self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                if not self.path.exists():
                    from loopguard._store import migrate  # slow, so before others have to wait for us
                lock = FileLock(self.path)
                undo.callback(lock.close)
                lock.acquire(timeout)
                if create and not (self.path.exists() and self.path.stat().st_size):
                    self._start_file()
                with ExitStack() as refusal:
                    if lock.is_new:
                        refusal.callback(lock.path.unlink, missing_ok=True)
                    self.found_revision = revision_of(self.path, timeout)
                    refusal.pop_all()
                connection = undo.enter_context(connect(self.path, "mode=rw", timeout))
                for pragma in _PRAGMAS:
                    connection.exec_driver_sql(f"PRAGMA {pragma}").close()
                if self.found_revision != REVISION:
                    from loopguard._store import migrate

                    migrate.upgrade(connection)
                ledger = Ledger(connection)
                self._inode, self._busy_timeout = self.path.stat().st_ino, timeout
                lock.release()
                undo.pop_all()
                return ledger, lock
        except faults.FAULTS as error:
            raise faults.explain(self.path, error) from error

    def _start_file(self) -> None:
        if beside(self.path, "-wal").exists():
            log.warning("%s was deleted or emptied while in use; starting an empty database.", self.path)
        for suffix in ("-wal", "-shm"):  # they describe a file that is gone
            beside(self.path, suffix).unlink(missing_ok=True)
        self.path.touch(0o600)
        self.path.chmod(0o600)  # SQLite gives the files beside it the same mode

    def _disconnect(self) -> None:
        if self._open:
            (ledger, lock), self._open = self._open, None
            # The checkpoint on closing needs no lock of ours: SQLite runs it only with the file to itself.
            with suppress(*faults.FAULTS):
                ledger.close()
            lock.close()


class _Replaced(Exception):
    """The path no longer leads to the file that is open."""


def _sync(path: Path) -> None:
    """Flush a file to the disk. Not for an open database: closing any handle on one drops SQLite's locks."""
    with path.open("rb", buffering=0) as file:
        if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        else:
            os.fsync(file)


# A connection must not cross a fork: the child would believe that it holds the parent's locks, even on
# connections that it opens itself. So all are closed first, and each side reconnects when it needs to.
_writers: weakref.WeakSet[Writer] = weakref.WeakSet()
_registry_mutex = threading.Lock()
_held_for_fork = ExitStack()


def _before_fork() -> None:
    _held_for_fork.enter_context(_registry_mutex)
    for writer in list(_writers):
        _held_for_fork.enter_context(writer._mutex)
        writer._disconnect()


os.register_at_fork(
    before=_before_fork, after_in_parent=_held_for_fork.close, after_in_child=_held_for_fork.close
)
