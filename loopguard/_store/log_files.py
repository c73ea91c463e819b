"""Noticing that a running guard's `-wal` or `-shm` file has been deleted.

Such a guard still holds its latest commits, in a log that has no name any more. SQLite would give the next
program a new, empty log. That program would miss those commits, and what it wrote would be lost or would
corrupt the file. We call that state a *split*, and nobody reads or writes until the guard has saved its log.

To make a split visible, the guards keep the inodes of the two files that they use in the `-lock` file. The
last one to close empties it.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from loopguard._store.connections import beside, is_open_elsewhere

SUFFIXES = ("-wal", "-shm")


def inodes(path: Path) -> bytes:
    """Which two files lie beside the database now, in the form that the `-lock` file keeps."""
    return b"%d %d" % tuple(_inode(beside(path, suffix)) for suffix in SUFFIXES)


def has_commits(path: Path) -> bool:
    """Whether the `-wal` file holds anything."""
    try:
        return beside(path, "-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def noted_inodes(path: Path) -> bytes | None:
    """Empty if no guard is running. None if there is no `-lock` file that we may read."""
    try:
        return beside(path, "-lock").read_bytes()
    except OSError:
        return None


def is_split(path: Path, noted: bytes | None) -> bool:
    """`noted` is what `noted_inodes` gave. A guard that was killed leaves a note too, but holds no lock."""
    if noted == inodes(path):
        return False
    # With no note, files that a read-only query has made anew can be told only by their being empty.
    is_plausible = noted == b"" or (noted is None and has_commits(path))
    if is_plausible and all(beside(path, suffix).exists() for suffix in SUFFIXES):
        return False
    return is_open_elsewhere(path)


def is_backup(path: Path) -> bool:
    """Whether the file is not in WAL mode, as when a backup has been copied over it.

    Opening it to read the header would drop this process's locks on it. SQLite can look without doing that,
    and with `nolock` it refuses exactly those files that are in WAL mode.
    """
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&nolock=1", uri=True)) as probe:
        try:
            probe.execute("PRAGMA schema_version").close()
        except sqlite3.DatabaseError:
            return False
    return True


def _inode(file: Path) -> int:
    try:
        return file.stat().st_ino
    except FileNotFoundError:
        return 0
