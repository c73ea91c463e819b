"""Reading a database without writing to it, creating anything beside it, or holding up its writers."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, NullPool, create_engine

from loopguard._store import faults
from loopguard._store.tables import APPLICATION_ID, REVISION

T = TypeVar("T")
_ATTEMPTS = 5


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def connect(path: Path | None, options: str = "", timeout: float = 0) -> Connection:
    """A connection whose transactions are ours to begin. No path gives a scratch file that nobody can see."""
    uri = f"{path.as_uri()}?{options}" if path else ""

    def driver() -> sqlite3.Connection:
        return sqlite3.connect(uri, timeout=timeout, uri=True, isolation_level=None, check_same_thread=False)

    return create_engine("sqlite://", creator=driver, poolclass=NullPool).connect()


def driver_of(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


def revision_of(path: Path, timeout: float) -> str | None:
    """The file's schema revision; None if it is blank. Refuses a file that is not ours, or is newer."""
    return _snapshot(path, timeout, lambda connection: _revision(connection, path))


def read(path: Path, timeout: float, query: Callable[[Connection], T]) -> T:
    """Run `query` on one consistent snapshot of a current database."""

    def checked(connection: Connection) -> T:
        revision = _revision(connection, path)
        if revision != REVISION:
            what = "has an older schema" if revision else "is empty"
            raise faults.fault(path, f"{what}. Run `loopguard db upgrade` on it")
        return query(connection)

    try:
        return _snapshot(path, timeout, checked)
    except FileNotFoundError:
        raise faults.missing(path) from None
    except faults.FAULTS as error:
        raise faults.explain(path, error) from error


def _snapshot(path: Path, timeout: float, query: Callable[[Connection], T]) -> T:
    wal = beside(path, "-wal")
    for _ in range(_ATTEMPTS):
        before = path.stat()
        stranger = os.geteuid() not in (0, before.st_uid)  # as root, SQLite hands new files to the owner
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
                if stranger and wal.stat().st_uid == os.geteuid() and not beside(path, "-shm").exists():
                    wal.unlink()
    raise faults.fault(path, "kept changing while it was read. Try again")


def _revision(connection: Connection, path: Path) -> str | None:
    ask = connection.exec_driver_sql
    application = ask("PRAGMA application_id").scalar()
    if application != APPLICATION_ID:
        # SQLite takes a file of one byte for an empty database.
        if application or ask("SELECT count(*) FROM sqlite_master").scalar() or path.stat().st_size == 1:
            raise faults.fault(path, faults.FOREIGN)
        return None
    revision = str(ask("SELECT version_num FROM alembic_version").scalar())
    if revision != REVISION:
        from loopguard._store import migrate

        if not migrate.knows(revision):
            raise faults.fault(
                path, f"has a newer schema ({revision!r}), and was left untouched. Upgrade loopguard"
            )
    return revision
