"""What some settings would have done to recorded traffic."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from loopguard._config import Config, ConfigSource
from loopguard._config.blocks import MAX_WHOLE
from loopguard._flow import decide
from loopguard._model.decisions import Notice
from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import PairFacts
from loopguard._model.message import key_of
from loopguard._model.state import Pair
from loopguard._model.time import SECOND
from loopguard._rules import budget, text
from loopguard._rules.senders import classify
from loopguard._store import faults
from loopguard._store.scratch import Judged, Scratch

SLOTS = 24


@dataclass(slots=True)
class Totals:
    admitted: int = 0
    """Of the bots' messages."""
    suppressed: int = 0
    would_stop: int = 0
    """Admitted, but the runaway rules would have suppressed them if enforced."""
    other: int = 0
    """Our own messages, people's that are admitted, and what is not a message."""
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
    """Runs the real rules on scratch state. `add` messages, then read `totals`, `notices`, `pairs()`."""

    def __init__(self, config: ConfigSource | Config = None) -> None:
        self._config = config if isinstance(config, Config) else Config(config)
        self.notices: list[Notice] = []
        self._totals = Totals()
        self._budget_is_known = True
        self._scratch = Scratch()
        self._now = self._previous = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._find_smallest_budget()  # so that the totals can still be read
        self._scratch.close()

    @property
    def totals(self) -> Totals:
        self._find_smallest_budget()
        return self._totals

    def add(self, facts: PairFacts | None) -> None:
        """Replay the next message, as an adapter returned it. A bot's message must have a timestamp."""
        if facts is None:
            self._totals.other += 1
            return
        try:
            self._take(facts)
        except faults.FAULTS as error:
            raise StoreError(f"The replay failed ({error}). Is there room in TMPDIR?") from error

    def pairs(self) -> Iterator[PairReplay]:
        """Each pair, those with the most suppressed first."""
        first = self._totals.first_ms or 0
        span = (self._totals.last_ms or 0) - first + 1
        for (channel, account, conversation, a, b), rows in self._scratch.by_pair(ranked=True):
            judged, timeline = list(rows), [(0, 0, 0)] * SLOTS
            for each in judged:
                slot = (each.stamp_ms - first) * SLOTS // span
                admitted, suppressed, watched = timeline[slot]
                timeline[slot] = (
                    admitted + (not each.suppressed),
                    suppressed + each.suppressed,
                    watched + each.would_stop,
                )
            admitted, suppressed, watched = map(sum, zip(*timeline, strict=True))
            needed = _smallest_budget(judged)
            yield PairReplay(
                channel, account, conversation, (a, b), admitted, suppressed, watched, needed, timeline
            )

    def _take(self, facts: PairFacts) -> None:
        settings = self._config.settings(facts.channel, facts.account_id, facts.conversation_id)
        if facts.channel == "matrix":
            self._config.warn_if_no_matrix_bots(facts, settings)
        sender = classify(facts, settings)
        is_bot = sender in ("bot", "exempt")
        if is_bot and facts.timestamp_ms is None:
            raise InputError("a bot's message has no timestamp (timestampMs), so it cannot be replayed")
        self._now = now = max(self._now, facts.timestamp_ms or 0)
        if not (is_bot or settings.counts_turns):
            self._totals.other += 1
            return

        wording = None
        while (outcome := decide(self._scratch, facts, settings, sender, now, wording)) is None:
            wording = text.read(facts.text or "", self._scratch.text_key)
        self.notices += outcome.notices
        suppressed = outcome.decision.suppressed
        if not (is_bot or suppressed or outcome.watched):
            self._totals.other += 1
            return
        t = now if facts.timestamp_ms is None else facts.timestamp_ms
        window_ms = settings.window_seconds * SECOND if settings.enabled and sender == "bot" else None
        judged = Judged(t, facts.event_id, window_ms, suppressed, outcome.watched and not suppressed)
        self._scratch.note(key_of(facts, now), judged)
        self._count(judged)

    def _count(self, judged: Judged) -> None:
        totals, t = self._totals, judged.stamp_ms
        totals.admitted += not judged.suppressed
        totals.suppressed += judged.suppressed
        totals.would_stop += judged.would_stop
        totals.out_of_order += t < self._previous
        totals.first_ms = t if totals.first_ms is None else min(totals.first_ms, t)
        totals.last_ms = max(totals.last_ms or 0, t)
        self._previous, self._budget_is_known = t, False

    def _find_smallest_budget(self) -> None:
        if not self._budget_is_known:
            needs = (_smallest_budget(judged) for _, judged in self._scratch.by_pair(ranked=False))
            self._totals.smallest_budget, self._budget_is_known = max(needs), True


def _smallest_budget(messages: Iterable[Judged]) -> int:
    """Give one pair's messages to a budget with no limit, and see how much of it they take."""
    pair, needed = Pair(MAX_WHOLE, 0, [], []), 1
    for each in messages:
        if each.window_ms is not None:
            pair.window_ms = each.window_ms
            reason, remaining = budget.spend(pair, each.stamp_ms, each.event_id, cooling=False)
            if reason == "within_budget":
                needed = max(needed, MAX_WHOLE - remaining)
    return needed
