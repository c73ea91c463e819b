"""The connection that transactions run on."""

from collections.abc import Callable
from sqlite3 import SQLITE_BUSY, Cursor, OperationalError

from sqlalchemy import Connection, select

from loopguard._store.connections import driver_of
from loopguard._store.posix import pauses
from loopguard._store.tables import meta


class Ledger:
    """`execute` runs what `statements.py` has compiled; `connection` serves what is not worth compiling."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.driver = driver_of(connection)
        self.must_sync = False  # set when this transaction has to outlive a power cut
        self._cursor = self.driver.cursor()
        self.execute: Callable[..., Cursor] = self._cursor.execute
        self.execute("PRAGMA busy_timeout = 0").fetchall()
        self.text_key = bytes(connection.execute(select(meta.c.fingerprint_key)).scalar_one())[:32]

    def close(self) -> None:
        self._cursor.close()
        self.connection.close()

    def begin(self, timeout: float) -> None:
        """Callers differ in patience, and changing SQLite's own timeout for each would cost more."""
        self.must_sync = False
        waits = None
        while True:
            try:
                self.execute("BEGIN IMMEDIATE")
                return
            except OperationalError as error:
                waits = waits or pauses(timeout)
                if error.sqlite_errorcode & 0xFF != SQLITE_BUSY or not next(waits, False):
                    raise

    def empty_log(self) -> bool:
        """Move the log into the file, unless a reader needs it. Waiting for one would stall every guard."""
        busy, _, _ = self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy
