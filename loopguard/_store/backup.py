"""Copying a database that may be in use."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection

from loopguard._model.errors import StoreError
from loopguard._store import faults
from loopguard._store.reader import driver_of, read


def backup(source: Path, destination: Path, timeout: float) -> None:
    """Copy a snapshot to a private temporary file, and give it the real name only when it is whole."""

    def copy(connection: Connection) -> None:
        try:
            with closing(sqlite3.connect(partial.name)) as target:
                driver_of(connection).backup(target)
        except sqlite3.Error as error:
            raise faults.explain(destination, error) from error

    try:
        with tempfile.NamedTemporaryFile(dir=destination.parent, prefix=".loopguard-") as partial:
            read(source, timeout, copy)
            os.fsync(partial)
            os.link(partial.name, destination)  # unlike a rename, this never overwrites
    except FileExistsError:
        raise StoreError(f"{destination} exists, and a backup never overwrites. Choose a new name.") from None
    except OSError as error:
        raise StoreError(f"Cannot write the backup {destination}: {error.strerror}.") from error
