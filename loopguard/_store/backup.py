"""Copying a database that may be in use."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection

from loopguard._model.errors import StoreError
from loopguard._store import faults, posix
from loopguard._store.connections import driver_of
from loopguard._store.reader import read


def backup(source: Path, destination: Path, timeout: float) -> None:
    """Copy a snapshot to a private temporary file, and give it the real name only when it is whole."""

    def copy(connection: Connection) -> None:
        try:
            _copy_into(partial, driver_of(connection))
        except sqlite3.Error as error:
            raise faults.explain(destination, error) from error

    try:
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".loopguard-") as folder:
            partial = Path(folder, "backup.db")
            partial.touch(0o600)
            read(source, timeout, copy, as_it_is=True)
            with partial.open("rb") as file:
                posix.sync(file.fileno())
            destination.touch(0o600, exist_ok=False)  # claims the name, since a rename would overwrite
            partial.replace(destination)
    except FileExistsError:
        raise StoreError(f"{destination} exists, and a backup never overwrites. Choose a new name.") from None
    except OSError as error:
        raise StoreError(f"Cannot write the backup {destination}: {error.strerror}.") from error


def _copy_into(name: Path, source: sqlite3.Connection) -> None:
    """The copy is not in WAL mode until a guard opens it, so it stands alone, and can be told for a copy."""
    with closing(sqlite3.connect(name)) as target:
        source.backup(target)
        target.execute("PRAGMA journal_mode = DELETE").close()
