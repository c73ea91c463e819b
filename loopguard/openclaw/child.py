"""The plugin's child process: requests on standard input, answers on output, the log on standard error."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loopguard import __version__
from loopguard._config import Config
from loopguard._config.files import Loader
from loopguard._guard import Guard
from loopguard._model.errors import ConfigError, LoopguardError
from loopguard._model.time import now_ms
from loopguard.adapters._lines import read_objects
from loopguard.openclaw import backstop, folder
from loopguard.openclaw.hooks import Hooks, senders

log = logging.getLogger("loopguard")
_LOCK_TIMEOUT = 2  # seconds; well inside the plugin's wait for a verdict


class Child:
    def __init__(self, home: Path, db: Path, config: Path) -> None:
        self._home, self._config_file = home, config
        self._hooks = Hooks()
        self._watched: dict[Path, object] = {}
        self._probe = None
        self._config_error: str | None = None
        self._decision_error: str | None = None
        self._decided_ms: int | None = None
        self.guard = Guard(db, timeout=_LOCK_TIMEOUT)
        if not self._load():
            self.guard.config = Config(folder.read(home / folder.LAST_GOOD))

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request.get("type") == "ping":
            return self._ping()
        veto = None
        try:
            facts = (self._hooks.sent if request.get("type") == "sent" else self._hooks.message)(request)
            if facts is not None:
                decision = self.guard.check(facts)
                veto = decision.reason if decision.suppressed else None
                self._decided_ms = now_ms()
                if decision.remaining is not None:  # the database took part
                    self._decision_error = None
        except LoopguardError as error:
            if str(error) != self._decision_error:
                log.error("Messages are passing unjudged, limited only by the built-in guard: %s", error)
            self._decision_error = str(error)
        return {"id": request.get("id"), "veto": veto}

    def _ping(self) -> dict[str, Any]:
        reloaded = any(_stamp(path) != stamp for path, stamp in self._watched.items()) and self._load()
        probe = folder.read(self._home / folder.PROBE)
        if probe != self._probe:
            self._probe = probe
            report = {
                "probe": probe,
                "pid": os.getpid(),
                "version": __version__,
                "decidedMs": self._decided_ms,
                "db": str(self.guard.path),
                "storeError": self._try_database(),
            }
            self._attempt(folder.write, self._home / folder.ANSWER, report)
        return {"senders": senders(self.guard.config)} if reloaded else {}

    def _try_database(self) -> str | None:
        try:
            self.guard.ping()
        except LoopguardError as error:
            return str(error)
        return None

    def _load(self) -> bool:
        loader = Loader()
        before = {path: _stamp(path) for path in (self._config_file, *self._watched)}
        try:
            config = Config(loader.load(self._config_file))
        except ConfigError as error:
            if str(error) != self._config_error:
                log.error("Keeping the last good settings: %s", error)
            self._config_error = str(error)
            return False
        finally:
            # Stamps from before the read, so that an edit made during it is seen next time.
            self._watched = {path: before.get(path) or _stamp(path) for path in loader.files}
        if self._config_error:
            log.warning("The config is valid again.")
        self.guard.config, self._config_error = config, None
        for warning in backstop.warnings(config):
            log.warning("%s", warning)
        self._attempt(folder.remember, self._home, config)
        return True

    def _attempt(self, write: Callable[..., None], *arguments: object) -> None:
        try:
            write(*arguments)
        except OSError as error:
            log.error("Cannot write in %s: %s", self._home, error.strerror)


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the gateway's; we leave when our input ends
    logging.basicConfig(format="%(message)s")
    try:
        child = Child(*map(Path, sys.argv[1:]))
    except LoopguardError as error:
        sys.exit(str(error))
    with child.guard:
        print(json.dumps({"senders": senders(child.guard.config)}), flush=True)
        for _, request in read_objects(sys.stdin.buffer):
            if isinstance(request, LoopguardError):
                log.error("The plugin sent a bad request: %s", request)
            else:
                print(json.dumps(child.answer(request)), flush=True)


if __name__ == "__main__":
    main()
