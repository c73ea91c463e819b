"""Connecting to a file, and telling what it is."""

import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection, Engine, NullPool, create_engine, event
from sqlalchemy.engine import ExceptionContext

from loopguard._model.errors import StoreError
from loopguard._store import faults
from loopguard._store.tables import APPLICATION_ID, REVISION

OLDEST_SQLITE = (3, 32, 0)


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def connect(path: Path | None, options: str = "", timeout: float = 0) -> Connection:
    """A connection whose transactions are ours to begin. No path gives a scratch file that nobody can see."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"loopguard needs SQLite {'.'.join(map(str, OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}. Use a newer Python or system."
        )
    connection = _engine(f"{path.as_uri()}?{options}" if path else "").connect()
    driver_of(connection).execute(f"PRAGMA busy_timeout = {round(timeout * 1000)}").close()
    return connection


@lru_cache(maxsize=64)
def _engine(uri: str) -> Engine:
    """An engine holds no connection, so it can be kept and used again.

    Throwing one away would leave the garbage collector to run SQLAlchemy's callbacks at any later moment,
    and Python ignores a KeyboardInterrupt that is raised inside such a callback.
    """

    def driver() -> sqlite3.Connection:
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    engine = create_engine("sqlite://", creator=driver, poolclass=NullPool)
    event.listen(engine, "handle_error", _keep_connection)
    return engine


def _keep_connection(context: ExceptionContext) -> None:
    """On Ctrl-C, SQLAlchemy would close the connection with no rollback, and SQLite would stay locked."""
    context.is_disconnect = False


def driver_of(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


def is_open_elsewhere(path: Path) -> bool:
    """Whether any connection, in any process, has this WAL database open: each keeps a shared lock on it.

    If none has, this moves any log into the file, as closing the last connection always does.
    """
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=0, uri=True)) as probe:
        try:
            probe.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA application_id")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return True
            raise
    return False


def revision_in(connection: Connection, path: Path) -> str | None:
    """The file's schema revision; None if it is blank. Refuses a file that is not ours, or is newer."""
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
