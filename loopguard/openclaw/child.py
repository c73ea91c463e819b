"""The plugin's child process: requests on standard input, answers on output, the log on standard error."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from loopguard import __version__
from loopguard._model.errors import LoopguardError
from loopguard._model.facts import PairFacts
from loopguard._model.time import now_ms
from loopguard.adapters._fields import Fields
from loopguard.adapters._lines import read_objects
from loopguard.openclaw import folder
from loopguard.openclaw.desk import Answer, Desk
from loopguard.openclaw.replies import Heard
from loopguard.openclaw.settings import Watched

log = logging.getLogger("loopguard")

_SESSIONS_SAVED = 256


class _Saved(msgspec.Struct):
    gateway_pid: int
    sessions: dict[str, Heard]


class Child:
    """Hands each request to the desk. The plugin's ping, once a second, is the time for all upkeep."""

    def __init__(self, home: Path, db: Path, config: Path) -> None:
        self._home, self._settings = home, Watched(home, config)
        self.desk = desk = Desk(home, db, self._settings)
        self.guard = desk.guard
        self._probe: object = None
        self._plugin: object = folder.plugin_digest()
        self._has_unsaved_sessions = True
        self._reports: dict[str, Callable[[Fields], PairFacts | None]] = {
            "run": desk.replies.on_run,
            "reply": desk.replies.on_reply,
            "tool": desk.replies.on_tool,
            "sent": desk.replies.on_sent,
            "cost": desk.replies.on_cost,
        }
        saved = folder.read_as(home / folder.SESSIONS, _Saved)
        desk.replies.by_session.update(saved.sessions if saved else {})
        if saved is None or saved.gateway_pid != os.getppid():
            self.guard.forget_backstops()

    def greeting(self) -> Answer:
        self.desk.refresh_marks()
        return self.desk.senders()

    def answer(self, request: dict[str, Any]) -> Answer:
        kind = request.get("type")
        if kind == "ping":
            return self._ping(request.get("plugin"))
        answer: Answer = {"id": request.get("id"), "veto": None}
        try:
            if kind == "message":
                answer |= self.desk.message(request)
                self._has_unsaved_sessions = True
            elif kind == "resume":
                answer["veto"] = self.desk.resume(Fields(request, "OpenClaw's hook: "))
            elif kind == "posted":
                self.desk.outbox.posted(request.get("error"))
            elif kind in self._reports and (
                post := self._reports[kind](Fields(request, "OpenClaw's hook: "))
            ):
                self.guard.check(post)
        except LoopguardError as error:
            if str(error) != self.desk.error:
                log.error("Messages are passing unjudged, limited only by the built-in guard: %s", error)
            self.desk.error = str(error)
        return answer

    def _ping(self, plugin: object) -> Answer:
        answer: Answer = {}
        is_reloaded = self._settings.refresh()
        self.guard.config = self._settings.config
        if self.desk.refresh_marks() or is_reloaded:
            answer |= self.desk.senders()
        if plugin != self._plugin:
            log.warning("The running plugin is from another version. Run `loopguard openclaw install` again.")
            self._plugin = plugin
        if plugin is not None and (
            post := self.desk.outbox.next_post(self._settings.owner)
        ):  # 0.1's cannot post
            answer["post"], self.desk.noted_ms = post, now_ms()
        self._save_sessions()
        self._answer_probe()
        return answer

    def _save_sessions(self) -> None:
        if self._has_unsaved_sessions:
            latest = dict(list(self.desk.replies.by_session.items())[-_SESSIONS_SAVED:])
            folder.try_to_write(self._home / folder.SESSIONS, _Saved(os.getppid(), latest))
            self._has_unsaved_sessions = False

    def _answer_probe(self) -> None:
        """`status` leaves a probe, and only a child that a running plugin pings will answer it."""
        probe = folder.read(self._home / folder.PROBE)
        if probe == self._probe:
            return
        self._probe, store_error = probe, None
        try:
            self.guard.ping()
        except LoopguardError as error:
            store_error = str(error)
        report = {
            "probe": probe,
            "pid": os.getpid(),
            "version": __version__,
            "plugin": self._plugin,
            "decidedMs": self.desk.decided_ms,
            "db": str(self.guard.path),
            "storeError": store_error,
        }
        folder.try_to_write(self._home / folder.ANSWER, report)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the gateway's; we leave when our input ends
    logging.basicConfig(format="%(message)s")
    try:
        child = Child(*map(Path, sys.argv[1:]))
    except LoopguardError as error:
        sys.exit(str(error))
    gc.freeze()  # or each full collection would walk all of SQLAlchemy, and hold a verdict up
    with child.guard:
        _write(child.greeting())
        for _, request in read_objects(sys.stdin.buffer):
            if isinstance(request, LoopguardError):
                log.error("The plugin sent a bad request: %s", request)
            else:
                _write(child.answer(request))
                child.desk.catch_up()


def _write(answer: Answer) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
