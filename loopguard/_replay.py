"""What some settings would have done to recorded traffic."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Self

from loopguard._config import Config, ConfigSource
from loopguard._config.blocks import MAX_WHOLE
from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import PairFacts
from loopguard._model.settings import Settings
from loopguard._rules import engine as _judge
from loopguard._store import faults
from loopguard._store.scratch import Scratch

SLOTS = 24


@dataclass(slots=True)
class Totals:
    admitted: int = 0
    """Of the bots' messages."""
    suppressed: int = 0
    would_stop: int = 0
    """Admitted, but the runaway rules would have suppressed them if enforced."""
    other: int = 0
    """People's and our own messages, and what is not a message."""
    out_of_order: int = 0
    """Bots' messages older than the one before them."""
    smallest_budget: int = 1
    """The lowest `maxEventsPerWindow` under which the pair budget suppresses nothing."""
    first_ms: int | None = None
    last_ms: int | None = None


@dataclass(frozen=True, slots=True)
class PairReplay:
    channel: str
    account_id: str
    conversation_id: str
    bots: tuple[str, str]
    admitted: int
    suppressed: int
    would_stop: int
    smallest_budget: int
    timeline: list[tuple[int, int, int]]
    """Admitted, suppressed and would-stop counts, in equal slots from `first_ms` to `last_ms`."""


class Replay:
    """Runs the real rules on scratch state. `add` each message, then read `totals` and `pairs()`."""

    def __init__(self, config: ConfigSource | Config = None) -> None:
        self._config = config if isinstance(config, Config) else Config(config)
        self.totals = Totals()
        # The second gets the same traffic with no limit, to see how much of a budget it takes.
        self._real, self._unlimited = Scratch(), Scratch()
        self._now = self._previous = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._real.close()
        self._unlimited.close()

    def add(self, facts: PairFacts | None) -> None:
        """Replay the next message, as an adapter returned it. A bot's message must have a timestamp."""
        try:
            self._take(facts)
        except faults.FAULTS as error:
            raise StoreError(f"The replay failed ({error}). Is there room in TMPDIR?") from error

    def pairs(self) -> Iterator[PairReplay]:
        """Each pair, those with the most suppressed first."""
        first, last = self.totals.first_ms or 0, self.totals.last_ms or 0
        rows = self._real.by_pair(first, last - first + 1, SLOTS)
        for (channel, account, conversation, a, b), slots in groupby(rows, lambda row: row[:5]):
            timeline, smallest = [(0, 0, 0)] * SLOTS, 1
            for *_, slot, count, suppressed, would_stop, needed in slots:
                timeline[slot] = (count - suppressed, suppressed, would_stop)
                smallest = max(smallest, needed)
            admitted, suppressed, would_stop = map(sum, zip(*timeline, strict=True))
            yield PairReplay(
                channel, account, conversation, (a, b), admitted, suppressed, would_stop, smallest, timeline
            )

    def _take(self, facts: PairFacts | None) -> None:
        totals = self.totals
        if facts is None:
            totals.other += 1
            return
        t = facts.timestamp_ms
        self._now = max(self._now, t or 0)
        settings = self._config.settings(facts.channel, facts.account_id, facts.conversation_id)
        self._config.warn_if_blind(facts, settings)
        if _judge.unjudged(facts, settings) is not None:
            totals.other += 1
            if _judge.wants_evidence(settings):
                _judge.witness(self._real, facts, settings, self._now)
            return
        if t is None:
            raise InputError("a bot's message has no timestamp (timestampMs), so it cannot be replayed")

        decision, stop = _judge.judge(self._real, facts, settings, self._now, [])
        would_stop = stop is not None and not decision.suppressed
        needed = 0
        if settings.enabled and facts.sender_id not in settings.exempt_ids:
            free, _ = _judge.judge(self._unlimited, facts, _no_limit(settings.window_seconds), self._now, [])
            if free.reason == "within_budget":
                needed = MAX_WHOLE - (free.remaining or 0)
        place = (facts.channel, facts.account_id, facts.conversation_id)
        bots = sorted((facts.sender_id, facts.receiver_id))
        self._real.note(*place, *bots, t, int(decision.suppressed), int(would_stop), needed)

        totals.admitted += not decision.suppressed
        totals.suppressed += decision.suppressed
        totals.would_stop += would_stop
        totals.out_of_order += t < self._previous
        totals.smallest_budget = max(totals.smallest_budget, needed)
        totals.first_ms = t if totals.first_ms is None else min(totals.first_ms, t)
        totals.last_ms = max(totals.last_ms or 0, t)
        self._previous = t


@lru_cache(maxsize=256)
def _no_limit(window_seconds: int) -> Settings:
    return Settings(max_events_per_window=MAX_WHOLE, window_seconds=window_seconds, runaway_mode="off")
