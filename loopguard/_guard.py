"""The guard: settings, rules and store, tied together."""

import asyncio
import logging
import os

from loopguard._config import Config, ConfigSource
from loopguard._database import Database
from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import Decision, PairFacts
from loopguard._model.reports import HistoryEntry
from loopguard._model.settings import Settings
from loopguard._model.time import MINUTE, now_ms
from loopguard._model.wording import announce
from loopguard._rules import engine as _judge
from loopguard._store import housekeeping
from loopguard._store.ledger import Ledger

log = logging.getLogger("loopguard")

_SHORT_WAIT = 0.25  # seconds; all that a person's message waits for each lock


class Guard(Database):
    """Decides whether to answer a message. Creates and migrates its file; safe across threads and processes.

    `config` is the path of a JSON5 file shaped like `openclaw.json`, such a mapping, or a `Config`.
    Assign a new `Config` to `guard.config` to change the settings of a running guard.
    """

    def __init__(
        self, path: str | os.PathLike[str], config: ConfigSource | Config = None, *, timeout: float = 5
    ) -> None:
        self.config = config if isinstance(config, Config) else Config(config)
        super().__init__(path, timeout=timeout)
        self._until_sweep = self._swept_ms = 0
        self._queue: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None
        self.upgrade()

    def check(self, facts: PairFacts) -> Decision:
        """Judge a message and record it. Raises `StoreError` for a bot's message that cannot be recorded."""
        return self._decide(facts, True)

    def peek(self, facts: PairFacts) -> Decision:
        """What `check` would answer now. Nothing is spent or recorded."""
        return self._decide(facts, False)

    async def acheck(self, facts: PairFacts) -> Decision:
        """`check` in a worker thread, so that neither the disk nor a lock stalls the event loop."""
        if not getattr(facts, "sender_is_bot", False):
            return await asyncio.to_thread(self.check, facts)
        # Bots' messages queue: that keeps their order, and a locked file from tying up the host's threads.
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._timeout
        queue = self._queue = (
            self._queue if self._queue and self._queue[0] is loop else (loop, asyncio.Lock())
        )
        async with queue[1]:
            return await asyncio.to_thread(
                self._decide, facts, True, max(deadline - loop.time(), _SHORT_WAIT)
            )

    def _decide(self, facts: PairFacts, commit: bool, timeout: float | None = None) -> Decision:
        if not isinstance(facts, PairFacts):
            raise InputError(
                "Expected PairFacts. An adapter returns None for what is not a message: skip those."
            )
        settings = self.config.settings(facts.channel, facts.account_id, facts.conversation_id)
        self.config.warn_if_blind(facts, settings)
        if (decision := _judge.unjudged(facts, settings)) is not None:
            if commit and _judge.wants_evidence(settings):
                self._witness(facts, settings)
            return decision

        begun: list[HistoryEntry] = []

        def work(ledger: Ledger) -> Decision:
            # The clock is read under the lock, so that events timed by it are recorded in order.
            return _judge.judge(ledger, facts, settings, self._tick(ledger) if commit else now_ms(), begun)[0]

        decision = self._writer.run(work, "COMMIT" if commit else "ROLLBACK", timeout)
        if begun and commit:
            for entry in begun:
                log.warning("%s", announce(entry))
        return decision

    def _witness(self, facts: PairFacts, settings: Settings) -> None:
        try:
            self._writer.run(
                lambda ledger: _judge.witness(ledger, facts, settings, self._tick(ledger)),
                timeout=min(_SHORT_WAIT, self._timeout),
            )
        except StoreError as error:
            log.warning("A person's or our own message passed, but was not recorded: %s", error)

    def _tick(self, ledger: Ledger) -> int:
        """Read the clock, and do some housekeeping if it is due."""
        now = now_ms()
        self._until_sweep -= 1
        if self._until_sweep < 0 or now - self._swept_ms > MINUTE:
            self._until_sweep, self._swept_ms = housekeeping.SWEEP_EVERY, now
            housekeeping.sweep(ledger, now)
        return now
