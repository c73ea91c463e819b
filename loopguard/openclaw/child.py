"""The plugin's child process: requests on standard input, answers on output, the log on standard error."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from loopguard import __version__
from loopguard._model.decisions import Notice
from loopguard._model.errors import LoopguardError
from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard._model.time import MINUTE, now_ms
from loopguard._rules.senders import classify
from loopguard.adapters._fields import Fields
from loopguard.adapters._lines import read_objects
from loopguard.openclaw import backstop, folder, hooks
from loopguard.openclaw.commands import Command
from loopguard.openclaw.guard import GatewayGuard
from loopguard.openclaw.hooks import Inbound
from loopguard.openclaw.outbox import PREFIX, Outbox
from loopguard.openclaw.replies import Heard, Replies
from loopguard.openclaw.settings import Watched

Answer = dict[str, Any]
log = logging.getLogger("loopguard")

_SESSIONS_SAVED = 256
_NOTE_COMES_BACK_MS = 5 * MINUTE


class _Saved(msgspec.Struct):
    gateway_pid: int
    sessions: dict[str, Heard]


class Child:
    def __init__(self, home: Path, db: Path, config: Path) -> None:
        self._home, self._settings = home, Watched(home, config)
        self._replies, self._outbox = Replies(), Outbox(home)
        self.guard = GatewayGuard(db, self._tell_owner)
        self.guard.config = self._settings.config
        # Each by a channel and an id.
        self._room_names: Recent[tuple[str, str], str | None] = Recent()
        self._sender_names: Recent[tuple[str, str], str | None] = Recent()
        self._routes: Recent[tuple[str, str], str | None] = Recent()
        self._wary: Recent[tuple[str, str], None] = Recent()
        self._commands_run: Recent[tuple[object, ...], None] = Recent()
        self._marked: list[tuple[str, str]] = []
        self._probe: object = None
        self._plugin: object = folder.plugin_digest()
        self._error: str | None = None
        self._decided_ms: int | None = None
        self._noted_ms = 0  # when we last posted a command's answer or a notice
        self._has_unsaved_sessions = True
        self._just_answered: tuple[Inbound, str | None] | None = None
        self._reports: dict[str, Callable[[Fields], PairFacts | None]] = {
            "run": self._replies.on_run,
            "reply": self._replies.on_reply,
            "tool": self._replies.on_tool,
            "sent": self._replies.on_sent,
            "cost": self._replies.on_cost,
        }
        saved = folder.read_as(home / folder.SESSIONS, _Saved)
        self._replies.by_session.update(saved.sessions if saved else {})
        if saved is None or saved.gateway_pid != os.getppid():
            self.guard.forget_backstops()

    def greeting(self) -> Answer:
        self._refresh_marks()
        return self._senders()

    def answer(self, request: dict[str, Any]) -> Answer:
        kind = request.get("type")
        if kind == "ping":
            return self._ping(request.get("plugin"))
        answer: Answer = {"id": request.get("id"), "veto": None}
        try:
            if kind == "message":
                answer |= self._message(request)
            elif kind == "resume":
                answer["veto"] = self._resume(Fields(request, "OpenClaw's hook: "))
            elif kind == "posted":
                self._outbox.posted(request.get("error"))
            elif kind in self._reports and (
                post := self._reports[kind](Fields(request, "OpenClaw's hook: "))
            ):
                self.guard.check(post)
        except LoopguardError as error:
            if str(error) != self._error:
                log.error("Messages are passing unjudged, limited only by the built-in guard: %s", error)
            self._error = str(error)
        return answer

    def _message(self, request: dict[str, Any]) -> Answer:
        message = hooks.inbound(request)
        if message is None:
            return {}
        if heard := self._replies.already_judged(message):
            self._replies.hand_over(heard, message)
            return {"veto": heard.veto}
        if isinstance(request.get("command"), str):
            answer = {"veto": "command"} | self._command(message, request["command"])
        elif self._is_our_note(message.facts):
            answer = {"veto": "own_note"}
        else:
            answer = self._judge(message)
        self._just_answered = message, answer["veto"]
        return answer

    def catch_up(self) -> None:
        """Take note of the message just answered. The gateway waits for the verdict, but not for this."""
        if self._just_answered is None:
            return
        (message, veto), self._just_answered = self._just_answered, None
        facts = message.facts
        self._replies.hand_over(self._replies.hear(message, veto), message)
        self._has_unsaved_sessions = True
        self._room_names.put((facts.channel, facts.conversation_id), facts.conversation_name)
        self._sender_names.put((facts.channel, facts.sender_id), facts.sender_name)
        self._follow_backstop(facts)

    def _is_our_note(self, facts: PairFacts) -> bool:
        """Our other agents hear a command's answer as a bot's message, and would start a loop on it."""
        if PREFIX not in (facts.text or "")[:80] or now_ms() - self._noted_ms > _NOTE_COMES_BACK_MS:
            return False
        settings = self.guard.config.settings(facts.channel, facts.account_id, facts.conversation_id)
        return classify(facts, settings) != "person" or (facts.channel, facts.sender_id) in self._marked

    def _judge(self, message: Inbound) -> Answer:
        facts = message.facts
        room, sender = (facts.channel, facts.conversation_id), (facts.channel, facts.sender_id)
        self._routes.put(room, message.route)
        outcome = self.guard.judge(facts)
        self._decided_ms = now_ms()
        if outcome.decision.remaining is not None:  # the database took part
            self._error = None
        answer = {"veto": outcome.decision.reason if outcome.decision.suppressed else None}
        if outcome.wary == (sender in self._wary):
            return answer
        if outcome.wary:
            self._wary.put(sender, None)
        else:
            del self._wary[sender]
        return answer | self._senders()

    def _follow_backstop(self, facts: PairFacts) -> None:
        built_in = self._settings.built_in.settings(facts.channel, facts.account_id, facts.conversation_id)
        # That guard knows a bot by its flag, or on Matrix as another of the gateway's accounts.
        if (
            (facts.sender_is_bot or facts.sender_id in built_in.bot_ids)
            and built_in.enabled
            and backstop.covers(facts.channel)
        ):
            with suppress(LoopguardError):  # the next verdict will report the fault
                self.guard.follow_backstop(facts, built_in)

    def _command(self, message: Inbound, text: str) -> Answer:
        """Anyone but the owner gets no answer at all, since a bot could loop on a refusal."""
        facts = message.facts
        if facts.sender_is_bot or not self._settings.owner.includes(facts.channel, facts.sender_id):
            return {}
        # Each of our accounts hears it. Some platforms give each another id for it, and some another time.
        marks = filter(None, (facts.event_id, facts.timestamp_ms))
        keys = [(facts.channel, facts.conversation_id, text, mark) for mark in marks]
        if any(key in self._commands_run for key in keys):
            return {}
        for key in keys:
            self._commands_run.put(key, None)
        said = Command(self.guard, message, self._outbox.entries, self._room_names, self._sender_names).run(
            text
        )
        self._noted_ms = now_ms()
        return {"say": said} | (self._senders() if self._refresh_marks() else {})

    def _resume(self, hook: Fields) -> str | None:
        """A turn that a crash cut short starts again without a new message, so its old one is looked at."""
        heard = self._replies.by_session.get(hook.optional_id("sessionKey") or "")
        self._replies.begin(hook.optional_id("runId"), heard)
        if heard is None:
            return None
        decision = self.guard.peek(heard.facts(sender_id=heard.sender, sender_is_bot=heard.sender_is_bot))
        # That message has paid its budget already, so only what is in force counts, not what it would trip.
        return decision.reason if decision.suppressed and decision.reason != "budget_exceeded" else None

    def _tell_owner(self, notice: Notice) -> None:
        self._outbox.add(notice, self._routes.get((notice.channel, notice.conversation_id)))

    def _ping(self, plugin: object) -> Answer:
        answer: Answer = {}
        is_reloaded = self._settings.refresh()
        self.guard.config = self._settings.config
        if self._refresh_marks() or is_reloaded:
            answer |= self._senders()
        if plugin != self._plugin:
            log.warning("The running plugin is from another version. Run `loopguard openclaw install` again.")
            self._plugin = plugin
        if plugin is not None and (post := self._outbox.next_post(self._settings.owner)):  # 0.1's cannot post
            answer["post"], self._noted_ms = post, now_ms()
        self._save_sessions()
        self._answer_probe()
        return answer

    def _refresh_marks(self) -> bool:
        before = self._marked
        with suppress(LoopguardError):
            self._marked = self.guard.marked()
        return self._marked != before

    def _senders(self) -> Answer:
        senders = hooks.senders(self.guard.config, [*self._marked, *self._wary])
        folder.try_to_write(self._home / folder.SENDERS, senders)
        return {"senders": senders}

    def _save_sessions(self) -> None:
        if self._has_unsaved_sessions:
            latest = dict(list(self._replies.by_session.items())[-_SESSIONS_SAVED:])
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
            "decidedMs": self._decided_ms,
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
                child.catch_up()


def _write(answer: Answer) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
