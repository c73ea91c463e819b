"""Notices on their way to the owner's chat. They wait in the database, so that a restart loses none."""

import logging
from typing import Any

from loopguard._config.channels import AGENTS
from loopguard._gateway_guard import GatewayGuard, StoredNotice
from loopguard._model.decisions import Notice
from loopguard._model.facts import printable
from loopguard._model.state import TokenBucket
from loopguard._model.time import DAY, MINUTE, SECOND, format_duration, now_ms
from loopguard._prose.notices import Commands, advice
from loopguard.openclaw.child.chats import Chats
from loopguard.openclaw.owner import Owner, Target

log = logging.getLogger("loopguard")

PREFIX = "[loopguard]"  # starts all that we post, so that our other agents can tell it from a bot's message
# The owner gets so many messages at once, and then one in so long. Stops have an allowance of their own, so
# that warnings cannot hold one up.
_BURST = 5
_THEN_ONE_IN_MS = {"stops": MINUTE, "others": 10 * MINUTE}
_SPELT_OUT = 4  # notices in one message
_FIRST_RETRY_MS, _LONGEST_RETRY_MS = 15 * SECOND, 10 * MINUTE
_LATE_MS = 5 * MINUTE
_SLASH_ON_SLACK = "(Slack keeps a leading / for itself, so type a space before it.)"
# Other people choose names and ids. These would make a mention or a link of one, so look-alikes replace them.
_MARKUP, _LOOKALIKES = "<>[]`@", "‹›［］'＠"
_URL, _LOOKALIKE_URL = "://", ":\u2044\u2044"


def harmless(text: str) -> str:
    return text.translate(str.maketrans(_MARKUP, _LOOKALIKES)).replace(_URL, _LOOKALIKE_URL)


class Outbox:
    def __init__(self, guard: GatewayGuard, chats: Chats) -> None:
        self._guard, self._chats = guard, chats
        self._sent = {kind: TokenBucket() for kind in _THEN_ONE_IN_MS}
        self._in_flight: list[StoredNotice] = []
        self._failures = 0  # in a row
        self._tried_ms = self._pause_ms = 0
        self._owner: Owner | None = None

    def next_post(self, owner: Owner) -> dict[str, Any] | None:
        """The message that the plugin should send now, if any. It reports back through `on_sent`."""
        now = now_ms()
        if owner != self._owner:  # the operator may just have mended what was failing
            self._owner, self._failures, self._pause_ms = owner, 0, 0
        if 0 <= now - self._tried_ms < self._pause_ms:
            return None
        waiting = self._sendable(owner, now)
        if not waiting:
            return None
        first = waiting[0].notice
        sent = self._sent[_kind(first)]
        sent.at_ms = min(sent.at_ms, now)  # the clock may have stepped back
        if sent.is_empty(_BURST, now):
            return None
        target = self._target_for(first, owner)
        assert target is not None
        self._in_flight = [each for each in waiting if self._target_for(each.notice, owner) == target][
            :_SPELT_OUT
        ]
        self._tried_ms, self._pause_ms = now, MINUTE  # in case no report ever comes
        account = first.account_id if first.channel == target.channel else None
        return target.as_post(_message(self._in_flight, target, now), account)

    def on_sent(self, error: str | None) -> None:
        batch, self._in_flight = self._in_flight, []
        if not batch:
            return
        ids = [each.id for each in batch]
        if error is None:
            kind = _kind(batch[0].notice)
            self._sent[kind].take(now_ms(), _THEN_ONE_IN_MS[kind])
            self._failures = self._pause_ms = 0
            self._guard.set_delivery(ids, "delivered")
        else:
            self._pause_ms = min(_FIRST_RETRY_MS * 2**self._failures, _LONGEST_RETRY_MS)
            self._failures += 1
            log.warning("A notice could not be sent to the owner: %s", printable(error[:200]))
            self._guard.set_delivery(ids, "queued", printable(error[:200]))

    def _sendable(self, owner: Owner, now: int) -> list[StoredNotice]:
        """Stops first, since they are what the owner may have to act on."""
        sendable = []
        for each in self._guard.queued_notices():
            if owner.is_silenced or now - each.made_ms > DAY:
                self._guard.set_delivery([each.id], "dropped", None if owner.is_silenced else each.error)
            elif self._target_for(each.notice, owner):
                sendable.append(each)
            elif each.error is None:
                why = (
                    "the only target is the room that it is about"
                    if owner.targets
                    else "no owner can be reached"
                )
                self._guard.set_delivery([each.id], "queued", why)
        return sorted(sendable, key=lambda each: _kind(each.notice) != "stops")

    def _target_for(self, notice: Notice, owner: Owner) -> Target | None:
        """The owner on the notice's own channel first, and the next after each failure. Never its room."""
        room = (self._chats.routes.get((notice.channel, notice.conversation_id)), notice.conversation_id)
        targets = [
            each
            for each in sorted(owner.targets, key=lambda each: each.channel != notice.channel)
            if each.channel != notice.channel
            or (each.to not in room and each.to.partition(":")[2] not in room)
        ]
        return targets[self._failures % len(targets)] if targets else None


def _kind(notice: Notice) -> str:
    return "stops" if notice.suppressing or notice.kind == "withheld" else "others"


def _message(batch: list[StoredNotice], target: Target, now: int) -> str:
    parts = [_words(each, now) for each in batch]
    return f"{PREFIX} " + "\n\n".join([*parts, *[_SLASH_ON_SLACK] * (target.channel == "slack")])


def _words(stored: StoredNotice, now: int) -> str:
    tag, notice = f"n{stored.id}", stored.notice
    commands = Commands(
        release=f"/loopguard release {tag}",
        hold=f"/loopguard hold {tag}",
        history="loopguard db history, in a shell. For what is stopped now: /loopguard status all",
        mark=lambda kind: f"/loopguard mark {tag} {kind}",
    )
    if notice.channel == AGENTS:
        commands = commands._replace(speak="write to the agent in that session")
    ago = f"{format_duration(now - stored.made_ms)} ago: " if now - stored.made_ms > _LATE_MS else ""
    return f"{ago}{harmless(notice.summary)} {advice(notice, commands)}"
