"""Working out which message a post of ours answers, from hooks that each know only part of that."""

import re
from collections import deque
from typing import Any

from msgspec import Struct

from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard.adapters._fields import Fields
from loopguard.openclaw.hooks import Inbound, us

Chat = tuple[str, str, str]  # a channel, an account and a conversation
_KEPT_IN_A_CHAT = 64
_LATER_ROUND = "group-thread:"  # starts the id that a broadcast gives a message in its later rounds
# Those of the `message` tool that say something; the others read, react or manage.
_ANSWERING_ACTIONS = re.compile(r"send.*|reply|thread-(reply|create)|edit|poll|broadcast|sticker|upload-file")


class Heard(Struct, gc=False):
    """A message that has been judged. Its text is not kept."""

    chat: Chat
    sender: str
    sender_is_bot: bool
    event_id: str | None
    thread: str | None
    veto: str | None
    sessions: tuple[str | None, ...] = ()  # one for each agent that it was put to
    answered: bool = False

    def facts(self, **fields: Any) -> PairFacts:
        channel, account, conversation = self.chat
        ids: dict[str, Any] = {
            "conversation_id": conversation,
            "sender_id": us(account),
            "receiver_id": us(account),
        }
        return PairFacts(channel=channel, account_id=account, thread_id=self.thread, **ids | fields)


class _Run(Struct, gc=False):
    message: Heard | None  # None if no message began it, as with a heartbeat
    has_posted: bool = False
    unreported_cost: float = 0


class Replies:
    """Each `on_` method takes one hook's report, and returns our post as facts if it answers a message."""

    def __init__(self) -> None:
        self.by_session: Recent[str, Heard] = Recent()  # the latest that each was given
        self._by_chat: Recent[Chat, deque[Heard]] = Recent()
        self._by_event: Recent[tuple[Chat, str | None], Heard] = Recent()
        self._by_id: Recent[tuple[str, str, str | None, str], Heard] = Recent()
        self._by_route: Recent[tuple[str, str, str], Heard] = Recent()
        self._runs: Recent[str, _Run] = Recent()

    def already_judged(self, message: Inbound) -> Heard | None:
        """A broadcast puts one message to several agents, in rounds. To one twice is a redelivery."""
        facts, chat = message.facts, _chat_of(message.facts)
        if facts.event_id is None:
            return None
        if facts.event_id.startswith(_LATER_ROUND):
            return next(
                (each for each in reversed(self._by_chat.get(chat, ())) if each.sender == facts.sender_id),
                None,
            )
        heard = self._by_event.get((chat, facts.event_id))
        return heard if heard and message.session not in heard.sessions else None

    def hear(self, message: Inbound, veto: str | None) -> Heard:
        facts = message.facts
        chat = _chat_of(facts)
        heard = Heard(chat, facts.sender_id, facts.sender_is_bot, facts.event_id, facts.thread_id, veto)
        self._by_chat.put(chat, latest := self._by_chat.get(chat) or deque(maxlen=_KEPT_IN_A_CHAT))
        latest.append(heard)
        self._by_event.put((chat, facts.event_id), heard)
        return heard

    def hand_over(self, heard: Heard, message: Inbound) -> None:
        """Note that the message was put to one more agent, and how the other hooks will refer to it."""
        channel, account, conversation = heard.chat
        heard.sessions += (message.session,)
        if message.facts.event_id:
            self._by_id.put((channel, account, message.session, message.facts.event_id), heard)
        if heard.veto is None:
            if message.session:
                self.by_session.put(message.session, heard)
            for route in {conversation, _bare(message.route or conversation)}:
                self._by_route.put((channel, account, route), heard)

    def on_run(self, hook: Fields) -> None:
        """An agent begins a turn. Direct chats share one session, so later hooks go by the run's id."""
        message = None
        if hook.get("trigger") in (None, "user"):
            chat = (hook.get("channel", ""), hook.get("accountId") or "default", str(hook.get("chatId")))
            admitted = (each for each in reversed(self._by_chat.get(chat, ())) if each.veto is None)
            message = next((each for each in admitted if each.sender == str(hook.get("senderId"))), None)
            if message is None and hook.get("senderId"):
                message = self._latest_in(hook)
        self.begin(hook.optional_id("runId"), message)

    def begin(self, run_id: str | None, message: Heard | None) -> None:
        if run_id:
            self._runs.put(run_id, _Run(message))

    def on_reply(self, hook: Fields) -> PairFacts | None:
        account, session = hook.optional_id("accountId") or "default", hook.optional_id("sessionKey")
        named = self._by_id.get((hook.id("channelId"), account, session, hook.optional_id("messageId") or ""))
        if named and named.veto:
            return None  # our answer to a command
        run = self._run_of(hook)
        return self._post((run and run.message) or named, hook)

    def on_tool(self, hook: Fields) -> PairFacts | None:
        if not _ANSWERING_ACTIONS.fullmatch(hook.first_text("action") or "send"):
            return None
        run = self._run_of(hook)
        return self._post(run.message if run else self._latest_in(hook), hook)

    def on_sent(self, hook: Fields) -> PairFacts | None:
        """Mostly a post that another hook reports too. A plugin from before an upgrade has only this one."""
        if not hook.get("success"):
            return None
        if run := self._run_of(hook):
            return None if run.has_posted else self._post(run.message, hook)
        if self._runs:  # runs are being reported, so the other hooks are too, and this is none of theirs
            return None
        route = (hook.id("channelId"), hook.optional_id("accountId") or "default", _bare(hook.id("to")))
        message = self._by_route.get(route) or self._latest_in(hook)
        return self._post(message, hook) if message and message.chat[:2] == route[:2] else None

    def on_cost(self, hook: Fields) -> PairFacts | None:
        """A model call has ended. Its cost goes with the run's answer, whichever of the two comes first."""
        run, cost = self._run_of(hook), hook.get("cost")
        if run is None or run.message is None or not isinstance(cost, (int, float)) or cost <= 0:
            return None
        if run.has_posted:
            return run.message.facts(reply_to=run.message.event_id, cost=cost)
        run.unreported_cost += cost
        return None

    def _run_of(self, hook: Fields) -> _Run | None:
        return self._runs.get(hook.optional_id("runId") or "")

    def _latest_in(self, hook: Fields) -> Heard | None:
        return self.by_session.get(hook.optional_id("sessionKey") or "")

    def _post(self, message: Heard | None, hook: Fields) -> PairFacts | None:
        if message is None:
            return None
        if message.answered:
            message = self._steered_in(message, hook.optional_id("sessionKey")) or message
        message.answered, cost = True, None
        if run := self._run_of(hook):
            cost, run.unreported_cost, run.has_posted = run.unreported_cost or None, 0, True
        return message.facts(reply_to=message.event_id, text=hook.first_text("text"), cost=cost)

    def _steered_in(self, first: Heard, session: str | None) -> Heard | None:
        """A message that comes during a run joins it, and OpenClaw then names the first for every answer."""
        for each in reversed(self._by_chat.get(first.chat, ())):
            if each is first:
                break
            if each.veto is None and not each.answered and session in each.sessions:
                return each
        return None


def _chat_of(facts: PairFacts) -> Chat:
    return facts.channel, facts.account_id, facts.conversation_id


def _bare(target: str) -> str:
    """A target's id, which the hooks give now with a kind before it and now without."""
    return target.removeprefix("channel:").removeprefix("room:").removeprefix("chat:")
