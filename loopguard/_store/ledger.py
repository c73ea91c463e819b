"""The connection that transactions run on."""

from collections.abc import Callable
from sqlite3 import Cursor
from typing import Any

from sqlalchemy import Connection, select

from loopguard._store.connections import driver_of
from loopguard._store.tables import meta


class Ledger:
    """`execute` runs what `statements.py` has compiled; `connection` serves what is not worth compiling."""

    def __init__(self, connection: Connection, timeout: float = 0) -> None:
        self.connection = connection
        self.driver = driver_of(connection)
        self.timeout = timeout
        self.must_sync = False  # set when this transaction has to outlive a power cut
        self._cursor = self.driver.cursor()
        self.execute: Callable[..., Cursor] = self._cursor.execute
        self.execute_many: Callable[[str, Any], Cursor] = self._cursor.executemany
        self.text_key = bytes(connection.execute(select(meta.c.fingerprint_key)).scalar_one())[:32]

    def close(self) -> None:
        self._cursor.close()
        self.connection.close()

    def wait_for_locks(self, timeout: float) -> None:
        self.timeout = -1.0  # matches no request, in case we are interrupted before SQLite has the new value
        self.execute(f"PRAGMA busy_timeout = {round(timeout * 1000)}").fetchall()
        self.timeout = timeout

    def empty_log(self) -> bool:
        """Move the log into the file, unless a reader needs it. Waiting for one would stall every guard."""
        self.wait_for_locks(0)
        busy, _, _ = self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy
