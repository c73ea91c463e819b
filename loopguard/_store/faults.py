"""Failures of SQLite and the file system, put as a cause and a remedy."""

import errno
import sqlite3
from pathlib import Path

from msgspec import MsgspecError
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from loopguard._model.errors import StoreError
from loopguard._model.facts import printable

# SQLite has no checksums, so damage often reaches us as a row that is missing or holds the wrong type.
_SIGNS_OF_DAMAGE = (MsgspecError, UnicodeError, LookupError, TypeError, ArithmeticError)
FAULTS = (sqlite3.Error, SQLAlchemyError, OSError, *_SIGNS_OF_DAMAGE)

LOCKED = "is locked by another program. Close that program, or let its transaction end"
GONE = (
    "was deleted, moved or emptied while in use. Put it back, "
    "or run `loopguard db upgrade` on that path to start an empty one"
)
SPLIT = (
    "is open in a program whose -wal or -shm file was deleted, or lies in another folder. "
    "A guard mends that at its next message or when it stops: wait for one of those, then try again"
)
MOUNTED = (
    "is mounted by itself, so the -wal file that holds its latest events would be neither shared nor kept. "
    "Mount its folder instead"
)
NO_WAL = "cannot be put in WAL mode. Keep it on a local disk, not a network or virtual-machine share"
OLDER_GUARD = (
    "has an older schema and is in use, and an older guard could not go on if it changed. Restart the guard "
    "on this version (OpenClaw: `loopguard openclaw install`), or stop it and run `loopguard db upgrade`"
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
    return StoreError(
        f"There is no database at {path}. A guard creates one when it starts; if yours is elsewhere, give "
        "its path (on the command line, with --db)."
    )


def explain(path: Path, error: BaseException) -> StoreError:
    cause = error.orig if isinstance(error, DBAPIError) else error
    if isinstance(cause, OSError):
        return fault(path, f"{_BY_ERRNO.get(cause.errno or 0, _DENIED)} ({cause.strerror})")
    code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
    return fault(path, f"{_BY_SQLITE_CODE.get(code, _CORRUPT)} ({printable(str(cause)[:200])})")
