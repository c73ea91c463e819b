"""One open, migrated database with the files beside it, and what to do when those are taken away."""

import logging
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from loopguard._store import faults, posix
from loopguard._store.backup import copy_into
from loopguard._store.connections import beside, connect, is_open_elsewhere, revision_in
from loopguard._store.ledger import Ledger
from loopguard._store.reader import snapshot
from loopguard._store.tables import REVISION

log = logging.getLogger("loopguard")

_LOG_FILES = ("-wal", "-shm")
_PRAGMAS = (
    "synchronous = NORMAL",  # outlives the process; `Ledger.must_sync` asks for more
    "checkpoint_fullfsync = ON",
    "wal_autocheckpoint = 3000",
    "journal_size_limit = 8388608",
    "cache_size = -16384",
)
_WRITE_VERSION, _WAL = 18, 2  # where SQLite's file header gives the journal mode, and its value for WAL


class Split(Exception):
    """Another guard is writing to a log that we cannot see. It mends that at its next message."""


class Session:
    """Opens the file under the writers' lock. With `create`, it may make the file or migrate a busy one."""

    def __init__(self, path: Path, timeout: float, create: bool) -> None:
        self._path = path
        self._name, self._shm_name = os.fsencode(path), os.fsencode(beside(path, "-shm"))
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
            self.found_revision = self._examine(timeout, create)
            self.ledger = self._connect(opened, timeout)
            # SQLite locks nothing in the log, so a handle on it is safe. Closing one on the database or on
            # -shm would drop this process's locks there, so those two are only ever looked at by name.
            self.wal_fd = opened.enter_context(beside(path, "-wal").open("rb", buffering=0)).fileno()
            self._folder_fd, self._folder_checked_ns = os.open(path.parent, os.O_RDONLY), 0
            opened.callback(os.close, self._folder_fd)
            self._lock_fd = self.lock.file.fileno()
            self.inode, self._shm_inode = path.stat().st_ino, os.stat(self._shm_name).st_ino
            self.lock.release()
            self.close = opened.pop_all().close

    def is_intact(self) -> bool:
        """Whether other processes, opening our four files by name, would get the ones that we have open."""
        # Deleting or renaming any of them changes the folder's time, and one look is cheaper than three.
        changed_ns = os.fstat(self._folder_fd).st_ctime_ns
        if changed_ns != self._folder_checked_ns:
            if not (self._has_its_log() and os.fstat(self._lock_fd).st_nlink):
                return False
            if posix.is_settled(changed_ns):
                self._folder_checked_ns = changed_ns
        return self._is_in_place()

    def give_up(self) -> None:
        """Leave a session that is not intact, losing nothing. Call it under the lock, and then `close`."""
        if not self._is_in_place():
            # The log must not be left to be replayed over whatever takes the file's place.
            self.ledger.empty_log()
        elif not self._has_its_log():
            self._rescue()

    def _is_in_place(self) -> bool:
        try:
            status = os.stat(self._name)
        except FileNotFoundError:
            return False
        return status.st_ino == self.inode and status.st_size > 0

    def _has_its_log(self) -> bool:
        try:
            return os.stat(self._shm_name).st_ino == self._shm_inode and os.fstat(self.wal_fd).st_nlink > 0
        except FileNotFoundError:
            return False

    def _rescue(self) -> None:
        """Put a whole copy in the file's place. Being a new file, it makes the other guards reconnect too."""
        path = self._path
        log.warning("The -wal or -shm file of %s was deleted while in use; writing the file afresh.", path)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".loopguard-") as folder:
            copy = Path(folder, path.name)
            shutil.copy(path, copy)
            with copy.open("rb") as file:
                # If a backup has been copied over the file, our log belongs to what was there before.
                if file.read(_WRITE_VERSION + 1)[-1] == _WAL:
                    os.truncate(copy, 0)
                    copy_into(str(copy), self.ledger.driver)
                posix.sync(file.fileno())
            posix.give_to_owner_of(path, copy)
            copy.replace(path)
        self._remove_log()

    def _start_file(self) -> None:
        if beside(self._path, "-wal").exists():
            log.warning("%s was deleted or emptied while in use; starting an empty database.", self._path)
        self._remove_log()  # it describes a file that is gone
        self._path.touch(0o600)
        self._path.chmod(0o600)  # SQLite gives the files beside it the same mode

    def _remove_log(self) -> None:
        for suffix in _LOG_FILES:
            beside(self._path, suffix).unlink(missing_ok=True)

    def _examine(self, timeout: float, create: bool) -> str | None:
        """The file's revision, if it is safe to write to. A file that is refused is left as it was."""
        path = self._path
        with ExitStack() as on_refusal:
            if self.lock.is_new:
                on_refusal.callback(self.lock.path.unlink, missing_ok=True)
            if not all(beside(path, suffix).exists() for suffix in _LOG_FILES) and is_open_elsewhere(path):
                raise Split
            revision = snapshot(path, timeout, lambda connection: revision_in(connection, path))
            if revision != REVISION and not create and is_open_elsewhere(path):
                raise faults.fault(path, faults.OLDER_GUARD)
            on_refusal.pop_all()
        return revision

    def _connect(self, opened: ExitStack, timeout: float) -> Ledger:
        connection = opened.enter_context(connect(self._path, "mode=rw", timeout))
        ask = connection.exec_driver_sql
        ask("PRAGMA page_size = 2048").close()  # a commit writes whole pages, and our rows are small
        if ask("PRAGMA journal_mode = WAL").scalar() != "wal":
            raise faults.fault(self._path, faults.NO_WAL)
        for pragma in _PRAGMAS:
            ask(f"PRAGMA {pragma}").close()
        if self.found_revision != REVISION:
            from loopguard._store import migrate

            migrate.upgrade(connection)
        ledger = Ledger(connection)
        opened.callback(ledger.close)
        return ledger
