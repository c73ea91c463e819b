"""What is the same for every library: judging what comes in, and reporting what goes out.

Which message a post answers is for the guard to decide. All that is added here is a hint: the message whose
handler made the post.
"""

import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import PairFacts, as_cost
from loopguard._model.recent import Recent
from loopguard._model.time import MINUTE, SECOND, now_ms

if TYPE_CHECKING:
    from loopguard._guard import Guard

log = logging.getLogger("loopguard")
Read = Callable[[], PairFacts | None]  # an adapter's call, which may raise
UNKNOWN_SELF = "us"  # stands for our bot's id in a post, where the library does not give it

# Most libraries take messages one at a time, so a person waits for as long as all the bots before them do.
_WAIT, _WAIT_WHILE_FAULTY = 0.5, 0.01  # seconds
_ANSWERS_TO_OURSELVES = 3  # in a row, before our own messages are kept from the handlers too
_HINT_LASTS_MS = 5 * MINUTE  # after a handler's first post
_LONGEST_DEFERRAL_MS = 5 * SECOND


@dataclass(slots=True)
class Handled:
    """An event that the handlers may see."""

    protection: "Protection"
    facts: PairFacts | None  # None if it is no message
    first_post_ms: int | None = None
    last_post: PairFacts | None = None  # the latest that was made in a conversation where we are spoken to

    @property
    def may_serve_others(self) -> bool:
        """A task that a handler starts may live on, as the worker of a queue does."""
        return self.first_post_ms is not None and now_ms() - self.first_post_ms > _HINT_LASTS_MS


_handled: ContextVar[Handled | None] = ContextVar("loopguard_handled", default=None)  # tasks inherit it
now_handled = _handled.get
set_handled = _handled.set


@contextmanager
def handling(event: Handled | None) -> Iterator[None]:
    token = _handled.set(event)
    try:
        yield
    finally:
        _handled.reset(token)


def add_cost(guard: "Guard", cost: float | Decimal) -> None:
    handled, amount = now_handled(), as_cost(cost)
    if handled is None or handled.protection.guard is not guard:
        raise InputError(
            "add_cost works only in a handler of an app that this guard protects, or in a task that the "
            "handler started. In a thread, run the function with contextvars.copy_context().run."
        )
    # A click or a slash command is a person's doing, and no limit covers what those cost.
    if handled.facts and not _is_ours(handled.facts):
        report = in_answer_to(handled.facts, posted=False, cost=amount)
        if handled.may_serve_others and handled.last_post:
            report = replace(handled.last_post, event_id=None, timestamp_ms=None, edited=False, text=None)
            report = replace(report, posted=False, cost=amount)
        with handling(None):
            guard.check(report)


def in_answer_to(
    message: PairFacts, *, text: str | None = None, posted: bool = True, cost: float | None = None
) -> PairFacts:
    """Facts for something that we did about a message, where the platform gives us no post to read."""
    ours = replace(message, sender_id=message.receiver_id, reply_to=message.event_id, event_id=None)
    return replace(ours, timestamp_ms=None, edited=False, text=text, posted=posted, cost=cost)


class Protection:
    """One protected app. Nothing here raises into the host."""

    def __init__(self, guard: "Guard", account_id: str) -> None:
        self.guard, self.account_id = guard, account_id
        self._is_faulty = False
        self._mutex = threading.Lock()  # for all that follows
        self._our_ids: Recent[str, str] = Recent()  # by conversation; an app may be in several workspaces
        self._answers_to_ourselves: Recent[str, int] = Recent()  # by conversation
        self._reported: Recent[tuple[str, str], int] = Recent()  # by conversation and id: a hash of the text
        self._calls_under_way = 0
        self._deferred: list[tuple[int, PairFacts]] = []

    def screen(self, read: Read) -> Handled | None:
        """Returns None for an event that no handler may see."""
        facts = read_or_log(read)
        if facts is None or _is_ours(facts):
            self._report(self._defer_own_post(facts))
            return self._screen_own_or_other_event(facts)
        with self._dropping_on_fault():
            return self._judged(facts, bool(self.guard.check(facts, timeout=self._wait)))
        return None

    async def ascreen(self, read: Read) -> Handled | None:
        facts = read_or_log(read)
        if facts is None or _is_ours(facts):
            await self._areport(self._defer_own_post(facts))
            return self._screen_own_or_other_event(facts)
        with self._dropping_on_fault():
            return self._judged(facts, bool(await self.guard.acheck(facts, timeout=self._wait)))
        return None

    @contextmanager
    def posting(self, cause: Handled | None = None) -> Iterator[list[Read]]:
        """Put it around a call that may post, and add to the list a way to read what was posted."""
        reads = self._begin_call()
        try:
            yield reads
        finally:
            self._report(self._end_call(reads, cause))

    @asynccontextmanager
    async def aposting(self, cause: Handled | None = None) -> AsyncIterator[list[Read]]:
        reads = self._begin_call()
        try:
            yield reads
        finally:
            await self._areport(self._end_call(reads, cause))

    def note_post(self, cause: Handled | None, is_edit: bool = False) -> PairFacts | None:
        """Note that a handler posts. Returns the message to hint at, if there is one."""
        if cause is None or cause.facts is None or cause.protection is not self:
            return None
        if _is_ours(cause.facts):
            conversation = cause.facts.conversation_id
            with self._mutex:
                self._answers_to_ourselves.put(
                    conversation, self._answers_to_ourselves.get(conversation, 0) + (not is_edit)
                )
            return None
        cause.first_post_ms = cause.first_post_ms or now_ms()
        return None if cause.may_serve_others else cause.facts

    @property
    def _wait(self) -> float:
        return min(_WAIT_WHILE_FAULTY if self._is_faulty else _WAIT, self.guard.timeout)

    @contextmanager
    def _dropping_on_fault(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._is_faulty = True
            log.error("A bot's message was dropped, since it could not be recorded: %s", error)

    def _judged(self, facts: PairFacts, should_reply: bool) -> Handled | None:
        if facts.sender_is_bot:  # a person's message passes even when the database is faulty
            self._is_faulty = False
        if not should_reply:
            return None
        with self._mutex:
            self._our_ids.put(facts.conversation_id, facts.receiver_id)
            self._answers_to_ourselves.pop(facts.conversation_id, None)
        return Handled(self, facts)

    def _screen_own_or_other_event(self, facts: PairFacts | None) -> Handled | None:
        """Handlers get our own messages as they always did, unless they turn out to answer them."""
        if facts and self._answers_to_ourselves.get(facts.conversation_id, 0) >= _ANSWERS_TO_OURSELVES:
            log.warning("A handler keeps answering our own messages, so it did not get this one.")
            return None
        return Handled(self, facts)

    def _begin_call(self) -> list[Read]:
        with self._mutex:
            self._calls_under_way += 1
        return []

    def _end_call(self, reads: list[Read], cause: Handled | None) -> list[PairFacts]:
        posts = [
            self._with_hint(post, cause or now_handled()) for read in reads if (post := read_or_log(read))
        ]
        with self._mutex:
            self._calls_under_way -= 1
            return [post for post in posts if self._note_if_new(post)] + self._take_deferred()

    def _defer_own_post(self, post: PairFacts | None) -> list[PairFacts]:
        """Most platforms send our posts back as events. That is our only sign of one that went out unseen."""
        with self._mutex:
            if post:
                self._deferred.append((now_ms(), post))
            return self._take_deferred()

    def _take_deferred(self) -> list[PairFacts]:
        """Events wait for any call under way, since only its response knows which handler posted."""
        if not self._deferred or (
            self._calls_under_way and now_ms() - self._deferred[0][0] < _LONGEST_DEFERRAL_MS
        ):
            return []
        deferred, self._deferred = self._deferred, []
        return [post for _, post in deferred if self._note_if_new(post)]

    def _note_if_new(self, post: PairFacts) -> bool:
        if post.event_id is None:
            return True
        key, text = (post.conversation_id, post.event_id), hash(post.text)
        is_new = key not in self._reported or (post.edited and self._reported[key] != text)
        if is_new:
            self._reported.put(key, text)
        return is_new

    def _with_hint(self, post: PairFacts, cause: Handled | None) -> PairFacts:
        message, us = self.note_post(cause, post.edited), post.receiver_id
        if us == UNKNOWN_SELF:
            us = message.receiver_id if message else self._our_ids.get(post.conversation_id, us)
        reply_to = post.reply_to or (message.event_id if message else None)
        post = replace(post, sender_id=us, receiver_id=us, reply_to=reply_to)
        if cause and cause.protection is self and post.conversation_id in self._our_ids:
            cause.last_post = post
        return post

    def _report(self, posts: list[PairFacts]) -> None:
        with handling(None):  # what `on_notice` posts is no part of a handler's answer
            for post in posts:
                self.guard.check(post, timeout=self._wait)

    async def _areport(self, posts: list[PairFacts]) -> None:
        for post in posts:
            await self.guard.acheck(post, timeout=self._wait)


def _is_ours(facts: PairFacts) -> bool:
    return facts.sender_id == facts.receiver_id


def read_or_log(read: Read) -> PairFacts | None:
    try:
        return read()
    except InputError as error:
        log.warning("An event could not be read, and passed unjudged: %s", error)
        return None
