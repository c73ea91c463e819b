"""Writing: one transaction at a time, under both locks, and reconnecting after a fault or a fork."""

import logging
import threading
import weakref
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Literal, TypeVar

from loopguard._model.errors import LoopguardError, StoreError
from loopguard._store import faults, posix
from loopguard._store.open_database import OpenDatabase, Split
from loopguard._store.write_connection import WriteConnection

T = TypeVar("T")
Ending = Literal["COMMIT", "ROLLBACK"]
log = logging.getLogger("loopguard")


class Writer:
    """The one way into a writing transaction. It connects on first use, and again whenever it has to.

    A signal's exception, such as KeyboardInterrupt, can come after any call and on entering any Python
    function. So each lock is taken inside the `try` that lets it go, and each `finally` begins with the one
    built-in call that it must make, which does no harm if the lock was never taken.
    """

    def __init__(self, path: Path, timeout: float) -> None:
        self.path = path
        self.mutex = threading.RLock()  # unlike a plain Lock, only its owner can release it
        self.is_closed = False
        self._timeout = timeout
        self._open: OpenDatabase | None = None  # the latest, even if it has been closed since
        self._finalizer: weakref.finalize[..., Writer] | None = None
        posix.disconnect_before_fork(self)

    def create(self) -> str | None:
        """Open now, creating the file if there is none. Returns the revision that the file had."""
        with self.mutex:
            self.disconnect()
            return self._connect(self._timeout, create=True).found_revision

    def run(
        self,
        work: Callable[[WriteConnection], T],
        end: Ending | None = "COMMIT",
        timeout: float | None = None,
    ) -> T:
        """Run `work` in a transaction that finishes with `end`; with no `end`, under the locks alone."""
        if timeout is None:
            timeout = self._timeout
        try:
            if not self.mutex.acquire(True, timeout):
                raise faults.fault(self.path, faults.LOCKED)
            try:
                while True:
                    try:
                        opened = self._open
                        if opened is None or opened.is_closed:
                            opened = self._reconnect(timeout)
                        return self._transact(opened, work, end, timeout)
                    except _FilesChanged:
                        self.disconnect(is_saved=True)
            except LoopguardError:
                raise
            except Exception as error:
                self.disconnect()
                raise faults.explain(self.path, error) from error
            except BaseException:
                self.disconnect()  # an interrupt may have left SQLAlchemy's own state half changed
                raise
        finally:
            try:  # noqa: SIM105 - suppress() is a Python function
                self.mutex.release()
            except RuntimeError:
                pass

    def close(self) -> None:
        with self.mutex:
            self.is_closed = True
            self.disconnect()

    def disconnect(self, is_saved: bool = False) -> None:
        with self.mutex:
            if self._open and self._finalizer and self._finalizer.detach():
                self._open.close(is_saved)

    def _transact(
        self, opened: OpenDatabase, work: Callable[[WriteConnection], T], end: Ending | None, timeout: float
    ) -> T:
        db = opened.db
        try:
            if not opened.lock.acquire(timeout):
                raise faults.fault(self.path, faults.LOCKED)
            if not opened.is_intact():
                raise _FilesChanged if opened.save_log() else faults.fault(self.path, faults.SPLIT)
            if end is None:
                return work(db)
            try:
                db.begin(timeout)
                result = work(db)
                db.execute(end)
            finally:
                db.driver.rollback()
        finally:
            opened.lock.release()
        if db.must_sync and end == "COMMIT":
            posix.sync(opened.wal_fd)
        return result

    def _reconnect(self, timeout: float) -> OpenDatabase:
        if self.is_closed:
            raise StoreError(f"This guard on {self.path} is closed.")
        before = self._open
        if not self.path.exists() or not self.path.stat().st_size:
            raise faults.fault(self.path, faults.GONE) if before else faults.missing(self.path)
        opened = self._connect(timeout, create=False)
        if before and before.inode != opened.inode:
            log.warning("%s was replaced by another file; going on with what that one holds.", self.path)
        return opened

    def _connect(self, timeout: float, create: bool) -> OpenDatabase:
        known_inodes = self._open.log_inodes if self._open else None
        for _ in chain([None], posix.pauses(timeout)):
            try:
                opened = OpenDatabase(self.path, timeout, create, known_inodes)
            except Split:
                continue
            except Exception as error:
                raise faults.explain(self.path, error) from error
            # A guard that is never closed is closed when it is dropped, or else at exit.
            self._finalizer = weakref.finalize(self, _close_unless_busy, opened, self.mutex)
            self._open = opened
            return opened
        raise faults.fault(self.path, faults.SPLIT)


def _close_unless_busy(opened: OpenDatabase, mutex: "threading.RLock") -> None:
    """At exit, a daemon thread may be in the middle of a transaction."""
    if mutex.acquire(timeout=1):
        try:
            opened.close()
        finally:
            mutex.release()


class _FilesChanged(Exception):
    """One of the files is no longer the one that is open, so the transaction needs a new connection."""
