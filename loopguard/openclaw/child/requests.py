"""What the child does with each of the plugin's requests."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from loopguard._gateway_guard import GatewayGuard
from loopguard._model.errors import LoopguardError
from loopguard._model.facts import PairFacts
from loopguard._model.time import MINUTE, now_ms
from loopguard.adapters._fields import Fields
from loopguard.openclaw import folder
from loopguard.openclaw.child import hooks
from loopguard.openclaw.child.backstop_watch import BackstopWatch
from loopguard.openclaw.child.chats import Cause, Chats
from loopguard.openclaw.child.commands import Commands
from loopguard.openclaw.child.outbox import PREFIX, Outbox
from loopguard.openclaw.child.probe import Probe
from loopguard.openclaw.child.runs import Runs
from loopguard.openclaw.settings import WatchedConfig

Answer = dict[str, Any]
log = logging.getLogger("loopguard")

_COMMAND_WORD = re.compile(r"(?<![\w./-])/loopguard\b", re.IGNORECASE)  # and not the end of a path
_SESSIONS_SAVED = 256
_OWN_POST_COMES_BACK_MS = 5 * MINUTE


class _Saved(msgspec.Struct):
    """What a run that is resumed after a crash needs: the message that each session was last working on."""

    gateway_pid: int
    sessions: dict[str, Cause]


class RequestHandler:
    def __init__(self, home: Path, db: Path, config: Path) -> None:
        self._home, self._settings = home, WatchedConfig(home, config)
        self.guard = guard = GatewayGuard(db)
        guard.config = self._settings.config
        self._chats, self._probe = Chats(), Probe(home, guard.path)
        self._runs, self._outbox = Runs(guard, self._chats), Outbox(guard, self._chats)
        self._commands, self._backstop = Commands(guard, self._chats), BackstopWatch(guard)
        self._decided_ms: int | None = None
        self._posted_ms = 0  # when we last posted a command's answer or a notice
        self._error: str | None = None  # the fault that was last logged, until the database works again
        self._just_judged: PairFacts | None = None
        self._handlers: dict[object, Callable[[Fields], Answer | None]] = {
            "ping": self._on_ping,
            "message": self._on_message,
            "command": self._on_command,
            "run": lambda hook: {"veto": self._runs.on_start(hook)},
            "spawned": self._runs.on_spawn,
            "call": self._runs.on_model_call,
            "tool": self._runs.on_tool,
            "post": self._runs.on_post,
            "cost": self._runs.on_cost,
            "sent": lambda hook: self._outbox.on_sent(hook.optional("error", str)),
            "tested": self._on_tested,
        }
        saved = folder.read_as(home / folder.SESSIONS, _Saved)
        self._chats.last_cause.update(saved.sessions if saved else {})
        if saved is None or saved.gateway_pid != os.getppid():
            guard.end_backstops()  # OpenClaw keeps its own cooldowns in memory, so a restart has ended them

    def answer(self, request: dict[str, Any]) -> Answer:
        answer: Answer = {"id": request.get("id")}
        try:
            answer |= self._handlers[request.get("type")](Fields(request, "OpenClaw's hook: ")) or {}
        except LoopguardError as error:
            if str(error) != self._error:
                log.error("Messages are passing unjudged, limited only by the built-in guard: %s", error)
            self._error = str(error)
        return answer

    def after_answering(self) -> None:
        """Work that the gateway need not wait for."""
        facts, self._just_judged = self._just_judged, None
        if facts:
            with suppress(LoopguardError):  # the next verdict will report the fault
                self._backstop.count(facts, self._settings.built_in)

    def _on_message(self, hook: Fields) -> Answer | None:
        self._runs.note_typed_lookalike(hook)
        inbound = hooks.inbound(hook)
        if inbound is None:
            return None
        if earlier := self._chats.already_judged(inbound):
            self._chats.note_sent_to_session(earlier, inbound.session)
            return {"veto": earlier.veto}
        facts = self._just_judged = inbound.facts
        if hook.get("isCommand"):  # OpenClaw gives it to our command's handler, and no model sees it
            if facts.sender_is_bot:
                return {"veto": "command"}
            self._commands.expect(inbound)
            self._chats.note_names(inbound)
            return None
        if self._is_our_own_post(facts):
            veto: str | None = "own_note"
        else:
            # A command that OpenClaw did not recognise must not lift the stop that it may have been meant to
            # prolong. An edit is judged like any message, but forgives nothing.
            may_be_command = not facts.sender_is_bot and _COMMAND_WORD.search(facts.text or "")
            decision = self.guard.check(
                replace(facts, edited=True) if may_be_command and self._is_person(facts) else facts
            )
            self._decided_ms = now_ms()
            if decision.remaining is not None:  # the database took part
                self._error = None
            veto = decision.reason if decision.suppressed else None
            self._chats.add(inbound, veto, is_person=decision.reason == "person")
        return {"veto": veto}

    def _is_our_own_post(self, facts: PairFacts) -> bool:
        """Our other agents hear a command's answer as a bot's message, and would start a loop on it."""
        is_expected = (
            PREFIX in (facts.text or "")[:80] and now_ms() - self._posted_ms <= _OWN_POST_COMES_BACK_MS
        )
        return is_expected and not self._is_person(facts)

    def _is_person(self, facts: PairFacts) -> bool:
        return self.guard.peek(facts).reason == "person"

    def _on_command(self, hook: Fields) -> Answer:
        self._posted_ms = now_ms()
        return {"say": self._commands.run(hook)}

    def _on_ping(self, hook: Fields) -> Answer:
        """The plugin pings once a second. That is the time for all upkeep."""
        self._settings.refresh()
        self.guard.config = self._settings.config
        self._save_sessions()
        answer: Answer = {}
        if request := self._probe.take():
            answer |= self._start_test() if request.sends_notice else self._answer_status()
        with suppress(LoopguardError):  # a verdict will report the fault, and the next ping will try again
            if post := self._outbox.next_post(self._settings.owner):
                answer["send"], self._posted_ms = post, now_ms()
        return answer

    def _answer_status(self) -> Answer:
        store_error = None
        try:
            self.guard.ping()
        except LoopguardError as error:
            store_error = str(error)
        self._probe.answer(decided_ms=self._decided_ms, store_error=store_error)
        return {}

    def _start_test(self) -> Answer:
        self._posted_ms = now_ms()
        text = f"{PREFIX} This is a test. Notices will come here."
        return {
            "test": [
                target.as_post(text) | {"userId": target.user} for target in self._settings.owner.targets
            ]
        }

    def _on_tested(self, hook: Fields) -> None:
        self._probe.answer(tests=msgspec.convert(hook.get("results"), list[folder.TestResult]))

    def _save_sessions(self) -> None:
        if self._chats.needs_saving:
            latest = dict(list(self._chats.last_cause.items())[-_SESSIONS_SAVED:])
            folder.try_to_write(self._home / folder.SESSIONS, _Saved(os.getppid(), latest))
            self._chats.needs_saving = False
