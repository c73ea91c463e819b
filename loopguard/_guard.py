"""The guard: settings, rules and store, tied together."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import TypeVar

from loopguard._config import Config, ConfigSource, paths
from loopguard._database import Database
from loopguard._dispatcher import Claim, Dispatcher, running_loop
from loopguard._flow import NoticeOptions, decide, notices
from loopguard._model.decisions import OWN_MESSAGE, PERSON, Decision, Notice
from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import PairFacts
from loopguard._model.message import Message, SenderKind
from loopguard._model.reports import MarkKind
from loopguard._model.settings import Settings
from loopguard._model.time import MINUTE, SECOND, now_ms
from loopguard._rules.senders import classify
from loopguard._store import clock, housekeeping, queries
from loopguard._store.outbox import StoredNotice
from loopguard._store.reader import read
from loopguard._store.write_connection import WriteConnection
from loopguard._worker import Worker

App = TypeVar("App")
log = logging.getLogger("loopguard")

# The verdicts of senders whose messages pass even when the database cannot be used, or is slow.
_NEVER_KEPT_WAITING: dict[SenderKind, Decision] = {"ours": OWN_MESSAGE, "person": PERSON, "unflagged": PERSON}
_SHORT_WAIT = 0.25  # seconds that such a message waits for each lock
_WAIT_IN_QUEUE = 0.5  # seconds that it waits behind others in `acheck`
_WAIT_FOR_CALLBACK = 0.25  # seconds that `acheck` waits for `on_notice`, before leaving it to go on alone


class Guard(Database):
    """Decides whether to answer a message. Creates and migrates its file; safe across threads and processes.

    `config` is a block of settings, a document shaped like `openclaw.json`, the path of a JSON5 file that
    holds either, or a `Config`. Assign a new `Config` to `guard.config` to change a running guard's settings.
    `on_notice` gets each `Notice`, after the commit and outside every lock. It may be a coroutine function.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        config: ConfigSource | Config = None,
        *,
        timeout: float = 5,
        on_notice: Callable[[Notice], object] | None = None,
    ) -> None:
        if on_notice is not None and not callable(on_notice):
            raise InputError("on_notice must be a function that takes a Notice.")
        self.config = config if isinstance(config, Config) else Config(config)
        self.on_notice = on_notice
        super().__init__(path, timeout=timeout)
        database = None if self.path == paths.usual_database().resolve() else str(self.path)
        self._logged, self._called_back = (
            NoticeOptions("delivered", database),
            NoticeOptions("pending", database),
        )
        self._dispatcher, self._worker = Dispatcher(self._writer, timeout), Worker()
        self._checks_until_upkeep = self._upkeep_ms = 0
        self._summary_timer: threading.Timer | None = None
        self.upgrade()

    def check(self, facts: PairFacts, *, timeout: float | None = None) -> Decision:
        """Judge a message and record it. Raises `StoreError` for a bot's message that cannot be recorded."""
        decision, claim = self._decide(facts, self.timeout if timeout is None else timeout, commit=True)
        if claim:
            self._deliver(claim)
        return decision

    def peek(self, facts: PairFacts) -> Decision:
        """What `check` would answer now. Nothing is spent, recorded or told."""
        return self._decide(facts, self.timeout, commit=False)[0]

    async def acheck(self, facts: PairFacts, *, timeout: float | None = None) -> Decision:
        """`check` in a worker thread, so that neither the disk nor a lock stalls the event loop.

        Messages are judged in the order of the calls. A person's does not wait long behind the others: it
        is admitted, and recorded when its turn comes.
        """
        settings, loop = self._settings_for(facts), asyncio.get_running_loop()
        deadline = time.monotonic() + (self.timeout if timeout is None else timeout)

        def check() -> tuple[Decision, threading.Thread | None]:
            decision, claim = self._decide(facts, max(deadline - time.monotonic(), 0), commit=True)
            if claim is None:
                return decision, None
            # In a thread of its own, so that a slow callback holds up no other message.
            delivering = threading.Thread(target=self._deliver, args=(claim, loop), name="loopguard-notice")
            delivering.start()
            return decision, delivering

        queued = self._worker.submit(check, loop)
        if classify(facts, settings) in _NEVER_KEPT_WAITING:
            await asyncio.wait([queued], timeout=_WAIT_IN_QUEUE)
            if not queued.done():
                mark = await asyncio.to_thread(self._read_mark, facts)
                if (passed := _NEVER_KEPT_WAITING.get(classify(facts, settings, mark))) is not None:
                    return passed
        decision, delivering = await queued
        if delivering:
            await asyncio.to_thread(delivering.join, _WAIT_FOR_CALLBACK)
        return decision

    def protect(self, app: App, *, account_id: str | int = "default") -> App:
        """Guard a slack_bolt, discord.py, python-telegram-bot, aiogram or matrix-nio bot, and return it.

        Suppressed messages reach none of its handlers, and what the bot posts is reported as replies.
        """
        from loopguard.integrations import protect

        protect(self, app, account_id)
        return app

    def add_cost(self, cost: float | Decimal) -> None:
        """In a handler of a protected app, add to what the message that is being handled has cost."""
        from loopguard.integrations import add_cost

        add_cost(self, cost)

    def close(self) -> None:
        self._worker.stop(self.timeout)
        if self._summary_timer:
            self._summary_timer.cancel()
        self._dispatcher.confirm_again()
        super().close()

    def _settings_for(self, facts: PairFacts) -> Settings:
        if not isinstance(facts, PairFacts):
            raise InputError(
                "Expected PairFacts. An adapter returns None for what is not a message: skip those."
            )
        return self.config.settings(facts.channel, facts.account_id, facts.conversation_id)

    def _notice_options(self) -> NoticeOptions:
        return self._called_back if self.on_notice else self._logged

    def _decide(self, facts: PairFacts, timeout: float, commit: bool) -> tuple[Decision, Claim | None]:
        """Judge a message, letting a person's or our own pass if the database cannot be used."""
        settings = self._settings_for(facts)
        if facts.channel == "matrix":
            self.config.warn_if_no_matrix_bots(facts, settings)
        kind = classify(facts, settings)
        if kind == "ours" and not (commit and (settings.counts_turns or self._may_answer_elsewhere(facts))):
            return OWN_MESSAGE, None
        wait = min(timeout, _SHORT_WAIT) if kind in _NEVER_KEPT_WAITING else timeout
        try:
            return self._transact(facts, settings, kind, wait, commit)
        except StoreError as error:
            # The marks are in the database, but they can often be read when it cannot be written.
            passed = _NEVER_KEPT_WAITING.get(classify(facts, settings, self._read_mark(facts)))
            if passed is not None:
                log.warning("A person's or our own message passed, but was not recorded: %s", error)
                return passed, None
            if wait == timeout:
                raise
        return self._transact(facts, settings, kind, timeout, commit)  # a marked bot gets the full wait

    def _may_answer_elsewhere(self, post: PairFacts) -> bool:
        """A post in a room where turns are not counted may answer a message from a room where they are."""
        return post.reply_to is not None and self.config.has_room_settings(post.channel, post.account_id)

    def _transact(
        self, facts: PairFacts, settings: Settings, kind: SenderKind, timeout: float, commit: bool
    ) -> tuple[Decision, Claim | None]:
        def work(db: WriteConnection) -> tuple[Decision, list[StoredNotice], Claim | None]:
            now = now_ms()  # read under the lock, so that events timed by it are recorded in order
            clock.follow(db, now)
            message = Message.of(facts, settings, kind, now, db.fingerprint_key)
            outcome = decide(db, message, self.config.settings, self._notice_options())
            if not commit:
                return outcome.decision, [], None
            decision, told = outcome.decision, outcome.notices
            # Asked with every message, and not in the upkeep, whose timing a restart would change.
            if summaries := notices.summarise(db, now, self._notice_options()):
                told = told + summaries
                decision = replace(decision, notice=told[0].notice)
            if is_upkeep_due := self._take_upkeep_turn(now):
                housekeeping.sweep(db, now)
            if self.on_notice and (told or is_upkeep_due):
                return decision, told, self._dispatcher.claim(db, told, with_abandoned=is_upkeep_due)
            return decision, told, None

        decision, told, claim = self._writer.run(work, "COMMIT" if commit else "ROLLBACK", timeout)
        for each in claim.notices if claim else told:
            log.warning("%s", each.notice.text)
        return decision, claim

    def _take_upkeep_turn(self, now: int) -> bool:
        """With a guard's first message, and then after every minute or so many messages."""
        self._checks_until_upkeep -= 1
        if self._checks_until_upkeep >= 0 and 0 <= now - self._upkeep_ms <= MINUTE:
            return False
        self._checks_until_upkeep, self._upkeep_ms = housekeeping.SWEEP_EVERY, now
        return True

    def _deliver(self, claim: Claim, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._dispatcher.confirm_again()
        self._dispatcher.send(claim, self.on_notice or (lambda notice: None), loop)
        if any(notices.promises_summary(each.notice) for each in claim.notices):
            self._summarise_later(loop or running_loop())

    def _summarise_later(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """A check would send the summary too, but stopping a loop may have ended all the traffic."""

        def work(db: WriteConnection) -> Claim | None:
            summaries = notices.summarise(db, now_ms(), self._notice_options(), at_once=True)
            return self._dispatcher.claim(db, summaries, with_abandoned=False)

        def summarise() -> None:
            with suppress(StoreError):  # then it is left to a later check
                if claim := self._writer.run(work):
                    self._deliver(claim, loop if loop and loop.is_running() else None)

        if self._summary_timer:
            self._summary_timer.cancel()
        self._summary_timer = threading.Timer(notices.SUMMARY_AFTER_MS / SECOND, summarise)
        self._summary_timer.daemon = True
        self._summary_timer.start()

    def _read_mark(self, facts: PairFacts) -> MarkKind | None:
        if facts.sender_id == facts.receiver_id:
            return None
        try:
            marks = read(self.path, _SHORT_WAIT, lambda db: queries.marks(db, facts.channel, facts.sender_id))
        except StoreError:
            return None
        return marks[0].kind if marks else None
