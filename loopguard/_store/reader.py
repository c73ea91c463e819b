"""Reading a database without writing to it, creating anything beside it, or holding up its writers."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection

from loopguard._store import faults, posix
from loopguard._store.connections import beside, connect, driver_of, is_open_elsewhere, revision_in
from loopguard._store.tables import REVISION

T = TypeVar("T")
_ATTEMPTS = 8
_BETWEEN_ATTEMPTS = 0.02  # seconds


def read(path: Path, timeout: float, query: Callable[[Connection], T], *, as_it_is: bool = False) -> T:
    """Run `query` on one consistent snapshot. It sees the current schema, unless `as_it_is`."""

    def checked(connection: Connection) -> T:
        revision = revision_in(connection, path)
        if revision is None:
            raise faults.fault(path, "is empty. Run `loopguard db upgrade` on it")
        if revision == REVISION or as_it_is:
            return query(connection)
        from loopguard._store import migrate

        with connect(None) as copy:  # the file itself may still be serving an older guard
            driver_of(connection).backup(driver_of(copy))
            migrate.upgrade(copy)
            return query(copy)

    try:
        with posix.no_fork:
            return snapshot(path, timeout, checked)
    except FileNotFoundError:
        raise faults.missing(path) from None
    except faults.FAULTS as error:
        raise faults.explain(path, error) from error


def snapshot(path: Path, timeout: float, query: Callable[[Connection], T]) -> T:
    """Run `query` on any SQLite file. The caller keeps forks away."""
    wal, shm = beside(path, "-wal"), beside(path, "-shm")
    problem = "kept changing while it was read. Try again"
    for _ in range(_ATTEMPTS):
        if wal.exists() and not shm.exists() and is_open_elsewhere(path):
            # A guard is just opening or closing, or else its -shm was deleted and we must not make another.
            problem = faults.SPLIT
            time.sleep(_BETWEEN_ATTEMPTS)
            continue
        before = path.stat()
        stranger = posix.is_stranger_to(before)
        # With no log beside it, a read-only connection would create one that the owner may be unable
        # to write. So read the bare file, and read again if a guard changed it meanwhile.
        live = wal.exists()
        options = f"mode=ro&readonly_shm={int(stranger)}" if live else "immutable=1&mode=ro"
        try:
            with connect(path, options, timeout) as connection:
                connection.exec_driver_sql("BEGIN")
                result = query(connection)
            if live or path.stat().st_mtime_ns == before.st_mtime_ns:
                return result
        except faults.FAULTS:
            if wal.exists() == live and path.stat().st_mtime_ns == before.st_mtime_ns:
                raise
        finally:
            with suppress(OSError):  # the last guard may have closed between our look and our open
                if stranger and posix.is_ours(wal) and not shm.exists():
                    wal.unlink()
    raise faults.fault(path, problem)
