"""Reading a database without writing to it, creating anything beside it, or holding up its writers."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection

from loopguard._store import faults, log_files, posix
from loopguard._store.connections import beside, connect, driver_of, revision_in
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
            _refuse_a_split(path, timeout)
            return snapshot(path, timeout, checked)
    except FileNotFoundError:
        raise faults.missing(path) from None
    except Exception as error:
        raise faults.explain(path, error) from error


def _refuse_a_split(path: Path, timeout: float) -> None:
    """A report or a backup of the bare file would silently leave out what a guard's deleted log holds."""
    for _ in range(_ATTEMPTS):  # a guard that is just opening or closing looks split for a moment
        if log_files.has_commits(path) or not posix.may_write(path):
            return
        noted = log_files.noted_inodes(path)
        if not noted and revision_of(path, timeout) != REVISION:  # an older guard keeps no note
            return
        if noted == b"" or not log_files.is_split(path, noted):
            return
        time.sleep(_BETWEEN_ATTEMPTS)
    raise faults.fault(path, faults.SPLIT)


def revision_of(path: Path, timeout: float) -> str | None:
    return snapshot(path, timeout, lambda connection: revision_in(connection, path))


def snapshot(path: Path, timeout: float, query: Callable[[Connection], T]) -> T:
    """Run `query` on any SQLite file. The caller keeps forks away."""
    wal, shm = beside(path, "-wal"), beside(path, "-shm")
    for _ in range(_ATTEMPTS):
        before, stranger = _versions(path, wal), posix.is_stranger_to(path.stat())
        is_shared = wal.exists() and shm.exists()
        try:
            with _open_for_reading(path, timeout, is_shared, stranger) as connection:
                connection.exec_driver_sql("BEGIN")
                result = query(connection)
            if is_shared or _versions(path, wal) == before:
                return result
        except Exception:
            if _versions(path, wal) == before:
                raise
        finally:
            with suppress(OSError):  # the last guard may have closed between our look and our open
                if is_shared and stranger and posix.is_ours(wal) and not shm.exists():
                    wal.unlink()
    raise faults.fault(path, "kept changing while it was read. Try again")


def _open_for_reading(path: Path, timeout: float, is_shared: bool, stranger: bool) -> Connection:
    """An ordinary read-only connection would create a missing -wal or -shm, which the owner might then be
    unable to write. Without both we read with no locks, and the caller reads again if a file changed."""
    if is_shared:
        return connect(path, f"mode=ro&readonly_shm={int(stranger)}", timeout)
    if not log_files.has_commits(path):
        return connect(path, "mode=ro&immutable=1", timeout)
    connection = connect(path, "mode=ro&vfs=unix-none", timeout)
    connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE").close()  # keeps the log's index in memory
    return connection


def _versions(*files: Path) -> list[tuple[int, int] | None]:
    found: list[tuple[int, int] | None] = []
    for file in files:
        try:
            status = file.stat()
            found.append((status.st_mtime_ns, status.st_size))
        except FileNotFoundError:
            found.append(None)
    return found
