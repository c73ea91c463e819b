"""Failures of SQLite and the file system, put as a cause and a remedy."""

import errno
import sqlite3
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from loopguard._model.errors import LoopguardError, StoreError
from loopguard._model.facts import printable

FAULTS = (sqlite3.Error, DBAPIError, OSError)

LOCKED = "is locked by another program. Close that program, or let its transaction end"
GONE = (
    "was deleted, moved or emptied while in use. Put it back, "
    "or run `loopguard db upgrade` on that path to start an empty one"
)
SPLIT = (
    "is open in a program whose -wal or -shm file was deleted, or lies in another folder. A guard saves what "
    "it holds at its next message or when it is closed, but not if it is killed. Restart or close every "
    "program that has the file open, then try again"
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
    sqlite3.SQLITE_CORRUPT: _CORRUPT,
    sqlite3.SQLITE_NOTADB: _CORRUPT,
}
_BY_ERRNO = {errno.ENOSPC: _FULL, errno.EDQUOT: _FULL, errno.EIO: _IO, errno.EFBIG: _IO}


def fault(path: Path, what: str) -> StoreError:
    return StoreError(f"{path} {what}.")


def missing(path: Path) -> StoreError:
    return StoreError(
        f"There is no database at {path}. A guard creates one when it starts; if yours is elsewhere, give "
        "its path (on the command line, with --db)."
    )


def explain(path: Path, error: Exception) -> LoopguardError:
    """The error to raise for any exception that came up while the database was in use."""
    if isinstance(error, LoopguardError):
        return error
    cause = error.orig if isinstance(error, DBAPIError) else error
    if isinstance(cause, OSError):
        return fault(path, f"{_BY_ERRNO.get(cause.errno or 0, _DENIED)} ({cause.strerror})")
    detail = printable(str(cause)[:200])
    if known := _BY_SQLITE_CODE.get(getattr(cause, "sqlite_errorcode", 0) & 0xFF):
        return fault(path, f"{known} ({detail})")
    # A damaged value and a mistake in our code raise the same exceptions, so neither may be claimed.
    return StoreError(
        f"loopguard failed unexpectedly while using {path} ({type(cause).__name__}: {detail}). If "
        "`loopguard db verify` finds the file sound, keep it, and report this as a bug in loopguard."
    )
