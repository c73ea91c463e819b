"""What is the same for every library: judging a message, and knowing which one a post answers."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard._model.time import HOUR, now_ms

if TYPE_CHECKING:
    from loopguard._guard import Guard

log = logging.getLogger("loopguard")
Read = Callable[[], PairFacts | None]  # an adapter's call, which may raise

# Most libraries take messages one at a time, so a person waits for as long as all the bots before them do.
_WAIT, _WAIT_WHILE_FAULTY = 0.5, 0.01  # seconds
_ANSWERS_TO_OURSELVES = 3  # in a row, before our own messages are kept from the handlers too
_HANDLER_LASTS_MS = HOUR  # a task that a handler starts inherits its message, and may run for ever


@dataclass(slots=True)
class Admitted:
    facts: PairFacts | None  # None for an event that is no message
    since_ms: int = field(default_factory=now_ms)
    is_answered: bool = False


# Tasks inherit this, and so do the threads that Bolt runs listeners in.
_handling: ContextVar[Admitted | None] = ContextVar("loopguard_handling", default=None)


def now_handling(message: Admitted | None) -> None:
    _handling.set(message)


@contextmanager
def handling(message: Admitted | None) -> Iterator[None]:
    token = _handling.set(message)
    try:
        yield
    finally:
        _handling.reset(token)


class Protection:
    """`screen` returns None for a message that no handler may see. Nothing here raises into the host."""

    def __init__(self, guard: "Guard", account_id: str) -> None:
        self._guard, self.account_id = guard, account_id
        self._is_faulty = False
        self._mutex = threading.Lock()  # for the mappings, each by a conversation and perhaps an id
        self._by_id: Recent[tuple[str, str | None], Admitted] = Recent()
        self._answered_by_post: Recent[tuple[str, str], Admitted] = Recent()
        self._latest_from: Recent[tuple[str, str], Admitted] = Recent()
        self._answers_to_ourselves: Recent[str, int] = Recent()

    def screen(self, read: Read) -> Admitted | None:
        facts = _read(read)
        if facts is None or _is_ours(facts):
            return self._let_through(facts)
        with self._dropping_on_fault():
            return self._judged(facts, self._guard.check(facts, timeout=self._wait).should_reply)
        return None

    async def ascreen(self, read: Read) -> Admitted | None:
        facts = _read(read)
        if facts is None or _is_ours(facts):
            return self._let_through(facts)
        with self._dropping_on_fault():
            return self._judged(facts, (await self._guard.acheck(facts, timeout=self._wait)).should_reply)
        return None

    def report(self, read: Read, handled: Admitted | None = None) -> None:
        if answer := self._as_answer(_read(read), handled or _handling.get()):
            with handling(None):  # what `on_notice` posts is no answer
                self._guard.check(answer, timeout=self._wait)

    async def areport(self, read: Read, handled: Admitted | None = None) -> None:
        if answer := self._as_answer(_read(read), handled or _handling.get()):
            await self._guard.acheck(answer, timeout=self._wait)

    @property
    def _wait(self) -> float:
        return min(_WAIT_WHILE_FAULTY if self._is_faulty else _WAIT, self._guard.timeout)

    @contextmanager
    def _dropping_on_fault(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._is_faulty = True
            log.error("A bot's message was dropped, since it could not be recorded: %s", error)

    def _judged(self, facts: PairFacts, should_reply: bool) -> Admitted | None:
        if facts.sender_is_bot:  # a person's message passes even when the database is faulty
            self._is_faulty = False
        if not should_reply:
            return None
        message, conversation = Admitted(replace(facts, text=None)), facts.conversation_id
        with self._mutex:
            self._by_id.put((conversation, facts.event_id), message)
            self._latest_from.put((conversation, facts.sender_id), message)
            self._answers_to_ourselves.pop(conversation, None)
        return message

    def _let_through(self, facts: PairFacts | None) -> Admitted | None:
        """Handlers get our own messages as they always did, unless they turn out to answer them."""
        if facts and self._answers_to_ourselves.get(facts.conversation_id, 0) >= _ANSWERS_TO_OURSELVES:
            log.warning("A handler keeps answering our own messages, so it did not get this one.")
            return None
        return Admitted(facts)

    def _as_answer(self, post: PairFacts | None, handled: Admitted | None) -> PairFacts | None:
        if post is None:
            return None
        with self._mutex:
            message = self._answered_by(post, handled)
            if message is None or (asked := message.facts) is None:
                return None
            message.is_answered = True
            if post.event_id:
                self._answered_by_post.put((post.conversation_id, post.event_id), message)
            if _is_ours(asked):
                count = self._answers_to_ourselves.get(asked.conversation_id, 0)
                self._answers_to_ourselves.put(asked.conversation_id, count + 1)
                return None
        # It counts where the message came from, even if it was posted in a new thread or another room.
        us = asked.receiver_id
        return replace(
            post,
            sender_id=us,
            receiver_id=us,
            reply_to=asked.event_id,
            conversation_id=asked.conversation_id,
            thread_id=asked.thread_id,
        )

    def _answered_by(self, post: PairFacts, handled: Admitted | None) -> Admitted | None:
        if edited := self._answered_by_post.get((post.conversation_id, post.event_id or "")):
            return edited
        named = self._by_id.get((post.conversation_id, post.reply_to)) if post.reply_to else None
        if handled is None or handled.facts is None:
            return named  # as when a worker answers from a queue
        if handled.is_answered and not _is_ours(handled.facts):
            # One handler may carry on a whole exchange, as with discord.py's wait_for.
            sender = (handled.facts.conversation_id, handled.facts.sender_id)
            handled = named or self._latest_from.get(sender, handled)
        return handled if now_ms() - handled.since_ms < _HANDLER_LASTS_MS else named


def _is_ours(facts: PairFacts) -> bool:
    return facts.sender_id == facts.receiver_id


def _read(read: Read) -> PairFacts | None:
    try:
        return read()
    except InputError as error:
        log.warning("An event could not be read, and passed unjudged: %s", error)
        return None
