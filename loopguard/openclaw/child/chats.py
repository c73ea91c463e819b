"""The chat messages that were lately judged, so that a run can be traced to the one that caused it."""

from collections import deque
from dataclasses import replace
from typing import Any

from msgspec import Struct

from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard._model.time import HOUR, now_ms
from loopguard.openclaw.child.hooks import Inbound, us

_LATER_ROUND = "group-thread:"  # starts the id that a broadcast gives a message in its later rounds
_MOST_WAITING = 128  # in a session; OpenClaw's own queue holds 20 unless told otherwise
_WAITS_AT_MOST_MS = HOUR  # one that joined a run under way never gets a run of its own


class ChatMessage(Struct, gc=False):
    """Its text is not kept."""

    channel: str
    account: str
    conversation: str
    thread: str | None
    sender: str
    sender_is_bot: bool
    event_id: str | None
    is_person: bool = False  # as the guard judged, by the flag, the config and the marks
    veto: str | None = None
    arrived_ms: int = 0
    sessions: tuple[str | None, ...] = ()  # one for each agent that it was put to
    has_had_run: bool = False

    def as_new(self) -> PairFacts:
        return self._facts(self.sender, sender_is_bot=self.sender_is_bot, event_id=self.event_id)

    def as_recheck(self) -> PairFacts:
        """Facts that ask whether it may be answered now, without spending the pair budget a second time."""
        return replace(self.as_new(), edited=True)

    def our_answer(self, **fields: Any) -> PairFacts:
        """Facts for something that we did in answer to it."""
        return self._facts(us(self.account), reply_to=self.event_id, **fields)

    def _facts(self, sender: str, **fields: Any) -> PairFacts:
        return PairFacts(
            channel=self.channel,
            account_id=self.account,
            conversation_id=self.conversation,
            thread_id=self.thread,
            sender_id=sender,
            receiver_id=us(self.account),
            **fields,
        )


class Cause(Struct, gc=False):
    """Why a run began."""

    message: ChatMessage  # the one that the run is charged to
    may_include_person: bool  # then it is never vetoed


class Chats:
    def __init__(self) -> None:
        self.last_cause: Recent[str, Cause] = Recent()  # of each session's latest run
        self.needs_saving = True
        # These three go by a channel and an id.
        self.room_names: Recent[tuple[str, str], str | None] = Recent()
        self.sender_names: Recent[tuple[str, str], str | None] = Recent()
        self.routes: Recent[tuple[str, str], str | None] = Recent()  # how OpenClaw spells a room as a target
        self._waiting: Recent[str, deque[ChatMessage]] = Recent()  # admitted, by session
        self._by_event: Recent[tuple[str | None, ...], ChatMessage] = Recent()
        self._by_sender: Recent[tuple[str, ...], ChatMessage] = Recent()

    def already_judged(self, inbound: Inbound) -> ChatMessage | None:
        """A broadcast puts one message to several agents, in rounds. To one agent twice is a redelivery."""
        facts = inbound.facts
        chat = facts.channel, facts.account_id, facts.conversation_id
        if facts.event_id is None:
            return None
        if facts.event_id.startswith(_LATER_ROUND):
            return self._by_sender.get((*chat, facts.sender_id))
        message = self._by_event.get((*chat, facts.event_id))
        return message if message and inbound.session not in message.sessions else None

    def add(self, inbound: Inbound, veto: str | None, is_person: bool) -> None:
        facts = inbound.facts
        chat = facts.channel, facts.account_id, facts.conversation_id
        who = facts.sender_id, facts.sender_is_bot
        message = ChatMessage(*chat, facts.thread_id, *who, facts.event_id, is_person, veto, now_ms())
        self._by_event.put((*chat, facts.event_id), message)
        self._by_sender.put((*chat, facts.sender_id), message)
        self.note_sent_to_session(message, inbound.session)
        self.note_names(inbound)

    def note_names(self, inbound: Inbound) -> None:
        facts = inbound.facts
        self.room_names.put((facts.channel, facts.conversation_id), facts.conversation_name)
        self.sender_names.put((facts.channel, facts.sender_id), facts.sender_name)
        self.routes.put((facts.channel, facts.conversation_id), inbound.route)

    def note_sent_to_session(self, message: ChatMessage, session: str | None) -> None:
        """Note that the message was put to the agent of one more session."""
        message.sessions += (session,)
        if session and message.veto is None:
            self._waiting.put(session, waiting := self._waiting.get(session) or deque(maxlen=_MOST_WAITING))
            waiting.append(message)

    def take_for_run(self, session: str, sender: str, batch_size: int | None) -> Cause | None:
        """What caused a run of one message, or of a batch of queued ones.

        OpenClaw names only a sender. Any of that sender's waiting messages will do to count the run by, and
        the newest is the least likely to have been dealt with already, inside an earlier run.
        """
        waiting = self._waiting.get(session) or deque()
        while waiting and now_ms() - waiting[0].arrived_ms > _WAITS_AT_MOST_MS:
            waiting.popleft()
        last = self.last_cause.get(session)
        candidates = [*reversed(waiting), *([last.message] if last else [])]
        charged = next((each for each in candidates if each.sender.lower() == sender.lower()), None)
        cause = Cause(charged, charged.is_person) if charged else None
        if cause and batch_size is not None:
            # A batch takes the oldest in the queue, from anyone. After a restart we may not know them all.
            has_unknown_messages = not 0 < batch_size <= len(waiting)
            cause.may_include_person |= has_unknown_messages or any(each.is_person for each in waiting)
        others = [each for each in waiting if each is not charged]
        self._waiting.put(session, deque(others[max((batch_size or 0) - 1, 0) :], _MOST_WAITING))
        self.note_cause(session, cause)
        return cause

    def take_joined(self, session: str, since_ms: int) -> ChatMessage | None:
        """The newest message from a bot that may have been fed to the run which began at `since_ms`."""
        waiting = self._waiting.get(session) or deque()
        for each in reversed(waiting):
            if each.arrived_ms >= since_ms and not each.is_person:
                waiting.remove(each)
                return each
        return None

    def note_cause(self, session: str, cause: Cause | None) -> None:
        """None stands for a run that no known chat message caused."""
        if cause:
            self.last_cause.put(session, cause)
        self.needs_saving |= bool(cause or self.last_cause.pop(session, None))
