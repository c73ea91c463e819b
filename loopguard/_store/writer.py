"""Writing: one transaction at a time, under both locks, and reconnecting after a fault or a fork."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal, TypeVar

from loopguard._model.errors import StoreError
from loopguard._store import faults, posix
from loopguard._store.ledger import Ledger
from loopguard._store.session import Session, Split

T = TypeVar("T")
Ending = Literal["COMMIT", "ROLLBACK"]
log = logging.getLogger("loopguard")

_WAIT_TO_CLOSE = 1  # seconds


class Writer:
    """Connects on first use, and again whenever it has to.

    A signal's exception, such as KeyboardInterrupt, can come after any call and on entering any Python
    function. So each lock is taken inside the `try` that lets it go, and each `finally` begins with the one
    built-in call that it must make, which does no harm if the lock was never taken.
    """

    def __init__(self, path: Path, timeout: float) -> None:
        self.path = path
        self.mutex = threading.RLock()  # unlike a plain Lock, only its owner can release it
        self._timeout = timeout
        self._session: Session | None = None
        self._last_inode: int | None = None
        self._closed = False
        posix.disconnect_before_fork(self)

    def __del__(self) -> None:
        self.disconnect()  # or the connection would wait for the garbage collector, and might cross a fork

    def create(self) -> str | None:
        """Open now, creating the file if there is none. Returns the revision that the file had."""
        with self.mutex:
            self.disconnect()
            return self._connect(self._timeout, create=True).found_revision

    def run(
        self, work: Callable[[Ledger], T], end: Ending | None = "COMMIT", timeout: float | None = None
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
                        return self._transact(self._session or self._reconnect(timeout), work, end, timeout)
                    except _NotIntact:
                        self._drop_session()
            except faults.FAULTS as error:
                self.disconnect()
                raise faults.explain(self.path, error) from error
        finally:
            try:  # noqa: SIM105 - suppress() is a Python function
                self.mutex.release()
            except RuntimeError:
                pass

    def close(self) -> None:
        with self.mutex:
            self._closed = True
            self.disconnect()

    def disconnect(self) -> None:
        try:
            with suppress(*faults.FAULTS):
                session = self._session
                if session and not session.is_intact() and session.lock.acquire(_WAIT_TO_CLOSE):
                    session.give_up()  # or what only a deleted log holds would be lost
        finally:
            self._drop_session()

    def _transact(
        self, session: Session, work: Callable[[Ledger], T], end: Ending | None, timeout: float
    ) -> T:
        ledger = session.ledger
        try:
            if not session.lock.acquire(timeout):
                raise faults.fault(self.path, faults.LOCKED)
            if not session.is_intact():
                session.give_up()
                raise _NotIntact
            if end is None:
                return work(ledger)
            try:
                ledger.begin(timeout)
                result = work(ledger)
                ledger.execute(end)
            finally:
                ledger.driver.rollback()
        finally:
            session.lock.release()
        if ledger.must_sync and end == "COMMIT":
            posix.sync(session.wal_fd)
        return result

    def _reconnect(self, timeout: float) -> Session:
        if self._closed:
            raise StoreError(f"This guard on {self.path} is closed.")
        before = self._last_inode
        if not self.path.exists() or not self.path.stat().st_size:
            raise faults.fault(self.path, faults.GONE) if before else faults.missing(self.path)
        session = self._connect(timeout, create=False)
        if before not in (None, session.inode):
            log.warning("%s was replaced by another file; going on with what that one holds.", self.path)
        return session

    def _connect(self, timeout: float, create: bool) -> Session:
        for _ in chain([None], posix.pauses(timeout)):
            try:
                self._session = session = Session(self.path, timeout, create)
            except Split:
                continue
            except faults.FAULTS as error:
                raise faults.explain(self.path, error) from error
            self._last_inode = session.inode
            return session
        raise faults.fault(self.path, faults.SPLIT)

    def _drop_session(self) -> None:
        session, self._session = self._session, None
        if session:
            # The checkpoint on closing needs no lock of ours: SQLite runs it only with the file to itself.
            with suppress(*faults.FAULTS):
                session.close()


class _NotIntact(Exception):
    """One of the files is no longer the one that is open."""
