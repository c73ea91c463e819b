"""Failures of SQLite and the file system, put as a cause and a remedy."""

import errno
import sqlite3
from pathlib import Path

from msgspec import MsgspecError
from sqlalchemy.exc import DBAPIError

from loopguard._model.errors import StoreError

FAULTS = (sqlite3.Error, DBAPIError, OSError, MsgspecError)

LOCKED = "is locked by another program. Close that program, or let its transaction end"
GONE = (
    "was deleted, moved or emptied while in use. Put it back, "
    "or run `loopguard db upgrade` on that path to start an empty one"
)
FOREIGN = "is not a loopguard database, and was left untouched. Choose another path"
_CORRUPT = (
    "is corrupt, or is not a loopguard database. Check the path; if it is right, restore a backup, "
    "or move the file and its -wal and -shm files away to start afresh"
)
_FULL = "cannot be written: the disk is full. Free some space"
_IO = "cannot be read or written: the disk is failing, full or over a quota. Check it"
_DENIED = (
    "cannot be opened: it or its folder is read-only, or belongs to another user. "
    "Check the path, and the permissions of the folder and the files beside it"
)

_BY_SQLITE_CODE = {
    sqlite3.SQLITE_BUSY: LOCKED,
    sqlite3.SQLITE_LOCKED: LOCKED,
    sqlite3.SQLITE_PROTOCOL: LOCKED,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: _IO,
    sqlite3.SQLITE_READONLY: _DENIED,
    sqlite3.SQLITE_CANTOPEN: _DENIED,
    sqlite3.SQLITE_PERM: _DENIED,
}
_BY_ERRNO = {errno.ENOSPC: _FULL, errno.EDQUOT: _FULL, errno.EIO: _IO, errno.EFBIG: _IO}


def fault(path: Path, what: str) -> StoreError:
    return StoreError(f"{path} {what}.")


def missing(path: Path) -> StoreError:
    return StoreError(f"There is no database at {path}. Check the path: a guard creates one when it starts.")


def explain(path: Path, error: BaseException) -> StoreError:
    cause = error.orig if isinstance(error, DBAPIError) else error
    if isinstance(cause, OSError):
        return fault(path, f"{_BY_ERRNO.get(cause.errno or 0, _DENIED)} ({cause.strerror})")
    code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
    return fault(path, f"{_BY_SQLITE_CODE.get(code, _CORRUPT)} ({cause})")
