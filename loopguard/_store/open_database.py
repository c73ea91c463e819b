"""One open, migrated database with the files beside it, and letting go of it when those are taken away."""

import logging
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from loopguard._store import faults, log_files, posix
from loopguard._store.connections import beside, connect, is_open_elsewhere
from loopguard._store.reader import revision_of
from loopguard._store.tables import REVISION
from loopguard._store.write_connection import WriteConnection

log = logging.getLogger("loopguard")

_PRAGMAS = (
    "synchronous = NORMAL",  # outlives the process; `WriteConnection.must_sync` asks for more
    "checkpoint_fullfsync = ON",
    "journal_size_limit = 8388608",
    "cache_size = -16384",
)
_LOG_BYTES = 7_500_000  # at which the log is moved into the file
_WAIT_TO_SAVE = 1  # seconds to wait for the lock, when closing with a deleted log


class Split(Exception):
    """Another guard is writing to a log that we cannot see. See `log_files.py`."""


class OpenDatabase:
    """Opens the file under the writers' lock. With `create`, it may make the file or migrate a busy one.

    `known_inodes` are those of the log that the caller was using until just now, and so knows to be in use.
    """

    def __init__(self, path: Path, timeout: float, create: bool, known_inodes: bytes | None) -> None:
        self._path, self._name = path, os.fsencode(path)
        self.is_closed = False
        if posix.is_mounted_alone(path):
            raise faults.fault(path, faults.MOUNTED)
        if create:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not path.exists():
            from loopguard._store import migrate  # noqa: F401 - slow, so before others have to wait for us
        with ExitStack() as opened:
            self.lock = posix.FileLock(beside(path, "-lock"), path)
            opened.enter_context(self.lock.file)
            if not self.lock.acquire(timeout):
                raise faults.fault(path, faults.LOCKED)
            if create and not (path.exists() and path.stat().st_size):
                self._start_file()
            self.found_revision = self._examine(timeout, create, known_inodes)
            self.db = self._connect(opened, timeout)
            # SQLite locks nothing in the log, so a handle on it is safe. Closing one on the database or on
            # -shm would drop this process's locks there, so those two are only ever looked at by name.
            self.wal_fd = opened.enter_context(beside(path, "-wal").open("rb", buffering=0)).fileno()
            posix.share(self.wal_fd)  # every guard does, so that the last one to close knows that it is
            self._folder_fd, self._folder_checked_ns = os.open(path.parent, os.O_RDONLY), 0
            opened.callback(os.close, self._folder_fd)
            self.inode, self.log_inodes = path.stat().st_ino, log_files.inodes(path)
            self.lock.write(self.log_inodes)
            self.lock.release()
            self._opened = opened.pop_all()

    def is_intact(self) -> bool:
        """Whether other processes, opening our four files by name, would get the ones that we have open."""
        # Deleting or renaming any of them changes the folder's time, and one look is cheaper than three.
        changed_ns = os.fstat(self._folder_fd).st_ctime_ns
        if changed_ns != self._folder_checked_ns:
            if not (self._has_its_log() and os.fstat(self.lock.file.fileno()).st_nlink):
                return False
            if posix.is_settled(changed_ns):
                self._folder_checked_ns = changed_ns
        return self._is_in_place()

    def save_log(self) -> bool:
        """Make it safe to close a database that is not intact. Call it under the lock.

        Returns False if a reader is in the way, and closing now would lose what only the log holds.
        """
        if not self._is_in_place():
            # The log must not be left to be replayed over whatever takes the file's place.
            self.db.checkpoint()
        elif self._has_its_log():
            pass  # only the -lock file is gone
        elif log_files.is_backup(self._path):
            # Our log belongs to what was there before. SQLite would write it into the backup on closing,
            # unless another connection is reading, so keep one reading until then.
            with connect(self._path, "mode=ro") as reader:
                reader.exec_driver_sql("BEGIN")
                reader.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
                self.db.close()
        elif self.db.checkpoint():
            log.warning("The -wal or -shm file of %s was deleted while in use; its log is saved.", self._path)
        else:
            return False
        return True

    def close(self, is_saved: bool = False) -> None:
        self.is_closed = True
        # SQLite's checkpoint on closing needs no lock of ours: it runs only with the file to itself.
        with suppress(*faults.FAULTS), self._opened:
            is_intact = is_saved or self.is_intact()
            if not self.lock.acquire(0 if is_intact else _WAIT_TO_SAVE):
                return
            if not (is_intact or self.save_log()):
                log.error("The latest events of %s are lost: its -wal file was deleted.", self._path)
            if posix.is_last_to_share(self.wal_fd):
                self.lock.write(b"")

    def _is_in_place(self) -> bool:
        try:
            status = os.stat(self._name)
        except FileNotFoundError:
            return False
        return status.st_ino == self.inode and status.st_size > 0

    def _has_its_log(self) -> bool:
        return log_files.inodes(self._path) == self.log_inodes

    def _start_file(self) -> None:
        if beside(self._path, "-wal").exists():
            log.warning("%s was deleted or emptied while in use; starting an empty database.", self._path)
        for suffix in log_files.SUFFIXES:  # they describe a file that is gone
            beside(self._path, suffix).unlink(missing_ok=True)
        self._path.touch(0o600)
        self._path.chmod(0o600)  # SQLite gives the files beside it the same mode

    def _examine(self, timeout: float, create: bool, known_inodes: bytes | None) -> str | None:
        """The file's revision, if it is safe to write to. A file that is refused is left as it was."""
        path = self._path
        noted = known_inodes if self.lock.is_new else log_files.noted_inodes(path)
        with ExitStack() as on_refusal:
            if self.lock.is_new:
                on_refusal.callback(self.lock.path.unlink, missing_ok=True)
            if noted and log_files.is_split(path, noted):
                raise Split
            revision = revision_of(path, timeout)  # first, since it refuses a file that is not ours
            if not noted and log_files.is_split(path, noted if revision == REVISION else b""):
                raise Split
            if revision != REVISION and not create and is_open_elsewhere(path):
                raise faults.fault(path, faults.OLDER_GUARD)
            on_refusal.pop_all()
        return revision

    def _connect(self, opened: ExitStack, timeout: float) -> WriteConnection:
        connection = opened.enter_context(connect(self._path, "mode=rw", timeout))
        ask = connection.exec_driver_sql
        ask("PRAGMA page_size = 1024").close()  # a commit writes whole pages, and our rows are small
        if ask("PRAGMA journal_mode = WAL").scalar() != "wal":
            raise faults.fault(self._path, faults.NO_WAL)
        log_pages = _LOG_BYTES // ask("PRAGMA page_size").scalar_one()
        for pragma in (*_PRAGMAS, f"wal_autocheckpoint = {log_pages}"):
            ask(f"PRAGMA {pragma}").close()
        if self.found_revision != REVISION:
            from loopguard._store import migrate

            migrate.upgrade(connection)
        db = WriteConnection(connection)
        opened.callback(db.close)
        if self.found_revision != REVISION:
            db.checkpoint()  # so that the file says what it is, even without its log
        return db
