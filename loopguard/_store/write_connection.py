"""The connection that writing transactions run on."""

from collections.abc import Callable
from sqlite3 import SQLITE_BUSY, Cursor, OperationalError

from sqlalchemy import Connection, select

from loopguard._store.connections import driver_of
from loopguard._store.posix import pauses
from loopguard._store.tables import meta


class WriteConnection:
    """`execute` runs compiled SQL on the driver; `connection` runs any other statement."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.driver = driver_of(connection)
        self.must_sync = False  # set by whatever in this transaction has to outlive a power cut
        self._cursor = self.driver.cursor()
        self.execute: Callable[..., Cursor] = self._cursor.execute
        self.execute("PRAGMA busy_timeout = 0").fetchall()
        self.fingerprint_key = bytes(connection.execute(select(meta.c.fingerprint_key)).scalar_one())[:32]

    def close(self) -> None:
        if not self.connection.closed:
            self._cursor.close()
            self.connection.close()

    def begin(self, timeout: float) -> None:
        """Waits here and not in SQLite, since callers' timeouts differ and setting SQLite's is slow."""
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

    def checkpoint(self) -> bool:
        """Move the log into the file. Returns False if a reader is in the way: waiting would stall guards."""
        busy, _, _ = self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy
