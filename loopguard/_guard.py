"""The guard: settings, rules and store, tied together."""

import asyncio
import inspect
import logging
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from loopguard._config import Config, ConfigSource
from loopguard._database import Database
from loopguard._flow import Outcome, decide
from loopguard._model.decisions import OWN_MESSAGE, PERSON, Decision, Notice
from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import PairFacts
from loopguard._model.message import Sender, Wording
from loopguard._model.settings import Settings
from loopguard._model.time import MINUTE, now_ms
from loopguard._rules import text
from loopguard._rules.senders import classify
from loopguard._store import housekeeping
from loopguard._store.ledger import Ledger

App = TypeVar("App")
log = logging.getLogger("loopguard")

_SHORT_WAIT = 0.25  # seconds; all that a person's or our own message waits for each lock
_POSTS_REMEMBERED = 4096
_PERSONS_PATIENCE = 0.5  # seconds that such a message waits in the queue of `acheck`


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
        self._until_sweep = self._swept_ms = 0
        self._just_posted: dict[str, bool] = {}  # by conversation
        self._queues: dict[int, ThreadPoolExecutor] = {}  # by process id: a thread does not survive a fork
        self.upgrade()
        self._text_key = self._writer.run(lambda ledger: ledger.text_key, None)

    def check(self, facts: PairFacts) -> Decision:
        """Judge a message and record it. Raises `StoreError` for a bot's message that cannot be recorded."""
        return self._check(facts, self._timeout).decision

    def peek(self, facts: PairFacts) -> Decision:
        """What `check` would answer now. Nothing is spent, recorded or told."""
        return self._judge(facts, self._timeout, commit=False).decision

    async def acheck(self, facts: PairFacts) -> Decision:
        """`check` in a worker thread, so that neither the disk nor a lock stalls the event loop.

        Messages are judged in the order of the calls. A person's does not wait long behind the others: it
        is admitted, and recorded when its turn comes.
        """
        return await self._acheck(facts, self._timeout)

    def protect(self, app: App, *, account_id: str | int = "default") -> App:
        """Guard a slack_bolt, discord.py, python-telegram-bot, aiogram or matrix-nio bot, and return it.

        Suppressed messages reach none of its handlers, and what the handlers post is reported as replies.
        """
        from loopguard.integrations import protect

        protect(self, app, account_id)
        return app

    def close(self) -> None:
        if queue := self._queues.pop(os.getpid(), None):
            queue.shutdown(wait=False)
        super().close()

    async def _acheck(self, facts: PairFacts, timeout: float) -> Decision:
        sender = classify(facts, self._settings_for(facts))
        is_bot = sender in ("bot", "exempt")
        loop, deadline = asyncio.get_running_loop(), time.monotonic() + timeout

        def check() -> Decision:
            return self._check(facts, max(deadline - time.monotonic(), 0), loop).decision

        if (queue := self._queues.get(os.getpid())) is None:
            queue = self._queues.setdefault(os.getpid(), ThreadPoolExecutor(1, "loopguard"))
        queued = loop.run_in_executor(queue, check)
        if not is_bot:
            await asyncio.wait([queued], timeout=_PERSONS_PATIENCE)
            if not queued.done() and not await asyncio.to_thread(self._is_marked, facts):
                return OWN_MESSAGE if sender == "ours" else PERSON
        return await queued

    def _settings_for(self, facts: PairFacts) -> Settings:
        if not isinstance(facts, PairFacts):
            raise InputError(
                "Expected PairFacts. An adapter returns None for what is not a message: skip those."
            )
        return self.config.settings(facts.channel, facts.account_id, facts.conversation_id)

    def _check(
        self, facts: PairFacts, timeout: float, loop: asyncio.AbstractEventLoop | None = None
    ) -> Outcome:
        outcome = self._judge(facts, timeout, commit=True)
        for notice in outcome.notices:
            self._tell(notice, loop)
        return outcome

    def _judge(self, facts: PairFacts, timeout: float, commit: bool) -> Outcome:
        settings = self._settings_for(facts)
        if facts.channel == "matrix":
            self.config.warn_if_no_matrix_bots(facts, settings)
        sender = classify(facts, settings)
        if sender == "bot" or sender == "exempt":
            return self._transact(facts, settings, sender, timeout, commit)
        passed = Outcome(OWN_MESSAGE if sender == "ours" else PERSON)
        if sender == "ours" and not (commit and settings.counts_turns):
            return passed
        try:
            return self._transact(facts, settings, sender, min(timeout, _SHORT_WAIT), commit)
        except StoreError as error:
            if self._is_marked(facts):
                return self._transact(facts, settings, sender, timeout, commit)
            log.warning("A person's or our own message passed, but was not recorded: %s", error)
            return passed

    def _transact(
        self, facts: PairFacts, settings: Settings, sender: Sender, timeout: float, commit: bool
    ) -> Outcome:
        wording: Wording | None = None

        def work(ledger: Ledger) -> Outcome | None:
            now = now_ms()  # read under the lock, so that events timed by it are recorded in order
            if commit:
                self._until_sweep -= 1
                if self._until_sweep < 0 or not 0 <= now - self._swept_ms <= MINUTE:
                    self._until_sweep, self._swept_ms = housekeeping.SWEEP_EVERY, now
                    self._text_key = ledger.text_key  # a restored file has its own
                    housekeeping.sweep(ledger, now)
            return decide(ledger, facts, settings, sender, now, wording)

        if self._will_need_text(facts, sender) and facts.text and not facts.text.isspace():
            wording = text.read(facts.text, self._text_key)
        while (outcome := self._writer.run(work, "COMMIT" if commit else "ROLLBACK", timeout)) is None:
            wording = text.read(facts.text or "", self._text_key)
        return outcome

    def _will_need_text(self, facts: PairFacts, sender: Sender) -> bool:
        """A guess, which saves a second transaction: our posts need theirs, and so does what follows one."""
        if sender != "ours":
            return self._just_posted.pop(facts.conversation_id, False)
        if len(self._just_posted) >= _POSTS_REMEMBERED:
            self._just_posted.clear()
        self._just_posted[facts.conversation_id] = True
        return True

    def _is_marked(self, facts: PairFacts) -> bool:
        """Whether a sender is no person after all. Reading works while the file is locked, too."""
        try:
            marks = self.marks(facts.channel) if facts.sender_id != facts.receiver_id else []
        except StoreError:
            return False
        return any(mark.sender_id == facts.sender_id for mark in marks)

    def _tell(self, notice: Notice, loop: asyncio.AbstractEventLoop | None = None) -> None:
        log.warning("%s", notice.text)
        try:
            result = self.on_notice and self.on_notice(notice)
            if inspect.isawaitable(result):
                _run_soon(_logged(result), loop)
        except Exception:
            log.exception("on_notice failed.")


async def _logged(telling: Awaitable[object]) -> None:
    try:
        await telling
    except Exception:
        log.exception("on_notice failed.")


def _run_soon(telling: Coroutine[None, None, None], loop: asyncio.AbstractEventLoop | None) -> None:
    """On the loop that asked for the verdict, if one did; else here and now."""
    try:
        loop = loop or asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(telling)
    else:
        asyncio.run_coroutine_threadsafe(telling, loop)
