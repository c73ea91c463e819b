"""What the child does with each chat message: judge it, or run it as the owner's command."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from loopguard._model.decisions import Notice
from loopguard._model.errors import LoopguardError
from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard._model.time import MINUTE, now_ms
from loopguard._rules.senders import classify
from loopguard.adapters._fields import Fields
from loopguard.openclaw import backstop, folder, hooks
from loopguard.openclaw.commands import Command
from loopguard.openclaw.guard import GatewayGuard
from loopguard.openclaw.hooks import Inbound
from loopguard.openclaw.outbox import PREFIX, Outbox
from loopguard.openclaw.replies import Replies
from loopguard.openclaw.settings import Watched

Answer = dict[str, Any]

_NOTE_COMES_BACK_MS = 5 * MINUTE


class Desk:
    def __init__(self, home: Path, db: Path, settings: Watched) -> None:
        self._home, self._settings = home, settings
        self.replies, self.outbox = Replies(), Outbox(home)
        self.guard = GatewayGuard(db, self._tell_owner)
        self.guard.config = settings.config
        self.decided_ms: int | None = None
        self.error: str | None = None  # the fault that was last logged, until the database works again
        self.noted_ms = 0  # when we last posted a command's answer or a notice
        # Each by a channel and an id.
        self._room_names: Recent[tuple[str, str], str | None] = Recent()
        self._sender_names: Recent[tuple[str, str], str | None] = Recent()
        self._routes: Recent[tuple[str, str], str | None] = Recent()
        # A channel and a sender, by the conversation and account in which its next message may be suppressed.
        self._wary: Recent[tuple[str, ...], tuple[str, str]] = Recent()
        self._commands_run: Recent[tuple[object, ...], None] = Recent()
        self._marked: list[tuple[str, str]] = []
        self._just_answered: tuple[Inbound, str | None] | None = None

    def message(self, request: dict[str, Any]) -> Answer:
        message = hooks.inbound(request)
        if message is None:
            return {}
        if heard := self.replies.already_judged(message):
            self.replies.hand_over(heard, message)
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
        self.replies.hand_over(self.replies.hear(message, veto), message)
        self._room_names.put((facts.channel, facts.conversation_id), facts.conversation_name)
        self._sender_names.put((facts.channel, facts.sender_id), facts.sender_name)
        self._follow_backstop(facts)

    def resume(self, hook: Fields) -> str | None:
        """A turn that a crash cut short starts again without a new message, so its old one is looked at."""
        heard = self.replies.by_session.get(hook.optional_id("sessionKey") or "")
        self.replies.begin(hook.optional_id("runId"), heard)
        if heard is None:
            return None
        decision = self.guard.peek(heard.facts(sender_id=heard.sender, sender_is_bot=heard.sender_is_bot))
        # That message has paid its budget already, so only what is in force counts, not what it would trip.
        return decision.reason if decision.suppressed and decision.reason != "budget_exceeded" else None

    def refresh_marks(self) -> bool:
        before = self._marked
        with suppress(LoopguardError):
            self._marked = self.guard.marked()
        return self._marked != before

    def senders(self) -> Answer:
        senders = hooks.senders(self.guard.config, [*self._marked, *self._wary.values()])
        folder.try_to_write(self._home / folder.SENDERS, senders)
        return {"senders": senders}

    def _is_our_note(self, facts: PairFacts) -> bool:
        """Our other agents hear a command's answer as a bot's message, and would start a loop on it."""
        if PREFIX not in (facts.text or "")[:80] or now_ms() - self.noted_ms > _NOTE_COMES_BACK_MS:
            return False
        settings = self.guard.config.settings(facts.channel, facts.account_id, facts.conversation_id)
        return classify(facts, settings) != "person" or (facts.channel, facts.sender_id) in self._marked

    def _judge(self, message: Inbound) -> Answer:
        facts = message.facts
        room, sender = (facts.channel, facts.conversation_id), (facts.channel, facts.sender_id)
        self._routes.put(room, message.route)
        outcome = self.guard.judge(facts)
        self.decided_ms = now_ms()
        if outcome.decision.remaining is not None:  # the database took part
            self.error = None
        answer = {"veto": outcome.decision.reason if outcome.decision.suppressed else None}
        where = (*sender, facts.conversation_id, facts.account_id)
        if outcome.wary == (where in self._wary):
            return answer
        if outcome.wary:
            self._wary.put(where, sender)
        else:
            del self._wary[where]
        return answer | self.senders()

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
        identities = filter(None, (facts.event_id, facts.timestamp_ms))
        keys = [(facts.channel, facts.conversation_id, text, each) for each in identities]
        if any(key in self._commands_run for key in keys):
            return {}
        for key in keys:
            self._commands_run.put(key, None)
        command = Command(self.guard, message, self.outbox.entries, self._room_names, self._sender_names)
        said = command.run(text)
        self.noted_ms = now_ms()
        return {"say": said} | (self.senders() if self.refresh_marks() else {})

    def _tell_owner(self, notice: Notice) -> None:
        self.outbox.add(notice, self._routes.get((notice.channel, notice.conversation_id)))
