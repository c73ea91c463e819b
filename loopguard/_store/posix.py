"""All that is particular to POSIX: the writers' lock, syncing, owners, mounts and `fork`."""

import os
import re
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

try:
    import fcntl
except ImportError:
    raise ImportError("loopguard needs Linux or macOS. On Windows, run it in WSL.", name="fcntl") from None

_AT_ONCE = fcntl.LOCK_EX | fcntl.LOCK_NB
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.004  # seconds


def pauses(timeout: float) -> Iterator[bool]:
    """Sleep before each step, until `timeout` is used up. No clock is read: it may step or be frozen."""
    pause = _FIRST_PAUSE
    while timeout > 0:
        time.sleep(pause)
        yield True
        timeout -= pause
        pause = min(2 * pause, _LONGEST_PAUSE)


def open_beside(path: Path, database: Path) -> BinaryIO:
    """Open a file of ours beside the database, creating it for the database's owner if need be."""
    is_new = not path.exists()
    file = open(  # noqa: SIM115 - the caller closes it
        path, "r+b", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600)
    )
    if is_new and database.exists():
        give_to_owner_of(database, path)
    return file


class FileLock:
    """The lock that every loopguard writer takes, in a file beside the database.

    SQLite's own lock already makes decisions atomic. This one is also held through the checkpoint that a
    commit may run after SQLite has let go, so that no commit of ours can overlap a checkpoint of ours (which
    can corrupt the log in SQLite up to 3.51.2). It also lets just one process create and migrate a file.
    """

    def __init__(self, path: Path, database: Path) -> None:
        self.path = path
        self.is_new = not path.exists()
        self.file = open_beside(path, database)
        self._fd = self.file.fileno()
        # Not a method: Python may raise KeyboardInterrupt on entering one, and the lock would stay held.
        self.release = partial(fcntl.flock, self._fd, fcntl.LOCK_UN)

    def acquire(self, timeout: float) -> bool:
        waits = None  # flock has no timeout of its own
        while True:
            try:
                fcntl.flock(self._fd, _AT_ONCE)
                return True
            except BlockingIOError:
                waits = waits or pauses(timeout)
                if not next(waits, False):
                    return False

    def write(self, note: bytes) -> None:
        """Replace what the file holds. See `log_files.py`."""
        with suppress(OSError):  # a full disk must not keep a guard from opening or closing
            os.pwrite(self._fd, note, 0)
            os.ftruncate(self._fd, len(note))


def share(fd: int) -> None:
    """Take a shared lock, which lasts until the file is closed or the process dies."""
    fcntl.flock(fd, fcntl.LOCK_SH)


def unshare(fd: int) -> None:
    """Closing alone would leave the lock held by any child that was forked meanwhile."""
    fcntl.flock(fd, fcntl.LOCK_UN)


def is_last_to_share(fd: int) -> bool:
    """Whether nobody else has a lock on the file. Any shared lock of ours may be gone afterwards."""
    try:
        fcntl.flock(fd, _AT_ONCE)
    except BlockingIOError:
        return False
    return True


def sync(fd: int) -> None:
    """Flush a file to the disk."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
        with suppress(OSError):  # some volumes refuse it, and SQLite then settles for fsync too
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def is_settled(changed_ns: int) -> bool:
    """Whether a file's time is so old that a further change would get another. File systems round times."""
    step_ns = 10**8 if changed_ns % 10**9 else 2 * 10**9  # some keep only whole seconds
    return time.clock_gettime_ns(time.CLOCK_REALTIME) - changed_ns > step_ns  # tests do not freeze this clock


def give_to_owner_of(model: Path, path: Path) -> None:
    """Under sudo, hand a new file to the user who must go on using it."""
    if os.geteuid() == 0:
        owner = model.stat()
        os.chown(path, owner.st_uid, owner.st_gid)


def is_stranger_to(status: os.stat_result) -> bool:
    """Whether files that SQLite made for us would shut the owner out. As root, it hands them over."""
    return os.geteuid() not in (0, status.st_uid)


def may_write(path: Path) -> bool:
    """Whether we may open the file for writing, and would leave nothing beside it that is not the owner's."""
    return not is_stranger_to(path.stat()) and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def is_ours(path: Path) -> bool:
    return path.stat().st_uid == os.geteuid()


def is_mounted_alone(path: Path) -> bool:
    """Whether a file is itself a mount point, as `docker run -v FILE:FILE` makes it. Only Linux has that."""
    try:
        mounts = Path("/proc/self/mountinfo").read_bytes()
    except OSError:
        return False
    spelt = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found[0]), os.fsencode(path))
    return any(line.split(b" ")[4] == spelt for line in mounts.splitlines())


# No connection may cross a fork. SQLite keeps track of its locks for the whole process, so the child would
# believe that it holds the parent's, even on connections that it opens itself, and the two would overwrite
# each other. So a fork waits for every read to end and closes every writer; each side then reconnects.


class Connected(Protocol):
    mutex: "threading.RLock"

    def disconnect(self) -> None: ...


no_fork = threading.RLock()  # hold it for as long as a short-lived connection is open
_long_lived: weakref.WeakSet[Connected] = weakref.WeakSet()
_held_for_fork = ExitStack()


def disconnect_before_fork(writer: Connected) -> None:
    with no_fork:
        _long_lived.add(writer)


def _before_fork() -> None:
    _held_for_fork.enter_context(no_fork)
    for writer in list(_long_lived):
        _held_for_fork.enter_context(writer.mutex)
        writer.disconnect()


def _after_fork() -> None:
    # Emptied before any lock is let go, since another thread may be waiting to fork and fill it again.
    _held_for_fork.pop_all().close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
