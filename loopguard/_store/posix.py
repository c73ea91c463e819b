"""The lock that every loopguard writer takes, in a file beside the database.

SQLite's own lock already makes decisions atomic. This one is also held through the checkpoint that a
commit may run after SQLite has let go, so that no commit of ours can overlap a checkpoint of ours (which
can corrupt the log in SQLite up to 3.51.2). It also lets just one process create and migrate a file.
"""

import fcntl
import os
import time
from pathlib import Path

from loopguard._store import faults
from loopguard._store.reader import beside

_TRY = fcntl.LOCK_EX | fcntl.LOCK_NB
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.004


class FileLock:
    def __init__(self, database: Path) -> None:
        self._database = database
        self.path = beside(database, "-lock")
        self.is_new = not self.path.exists()
        self._file = open(  # noqa: SIM115 - held until close()
            self.path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600)
        )
        self._fd = self._file.fileno()
        if self.is_new and os.geteuid() == 0 and database.exists():  # sudo must not lock the owner out
            owner = database.stat()
            os.fchown(self._fd, owner.st_uid, owner.st_gid)

    def acquire(self, timeout: float) -> None:
        # flock has no timeout of its own. Pauses are added up, because the clock may be stepped or frozen.
        pause = _FIRST_PAUSE
        while True:
            try:
                return fcntl.flock(self._fd, _TRY)
            except BlockingIOError:
                if timeout <= 0:
                    raise faults.fault(self._database, faults.LOCKED) from None
            time.sleep(pause)
            timeout -= pause
            pause = min(2 * pause, _LONGEST_PAUSE)

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()
