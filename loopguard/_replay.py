"""What some settings would have done to recorded traffic."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Self

from loopguard._config import Config, ConfigSource
from loopguard._flow import NoticeOptions, decide, notices
from loopguard._model.decisions import Notice
from loopguard._model.errors import InputError, StoreError
from loopguard._model.facts import PairFacts
from loopguard._model.message import Message
from loopguard._model.time import MINUTE, SECOND
from loopguard._rules.senders import classify
from loopguard._store import faults
from loopguard._store.scratch import Judged, Scratch

SLOTS = 24
_NOTICE_OPTIONS = NoticeOptions()
_time_of, _id_of = itemgetter(0), itemgetter(1)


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
        self._notices: list[Notice] = []
        self._totals = Totals()
        self._budget_is_known = True
        self._scratch = Scratch()
        self._now = self._previous = self._summarised_ms = 0
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._find_smallest_budget()  # so that the totals and the notices can still be read
        self._summarise(at_once=True)
        self._is_closed = True
        self._scratch.close()

    @property
    def notices(self) -> list[Notice]:
        """What the operator would have been told, with any summary that would still have been to come."""
        self._summarise(at_once=True)
        return self._notices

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

        message = Message.of(facts, settings, sender, now, self._scratch.fingerprint_key)
        outcome = decide(self._scratch, message, self._config.settings, _NOTICE_OPTIONS)
        self._notices += [each.notice for each in outcome.notices]
        if now - self._summarised_ms >= MINUTE:
            self._summarise(at_once=False)
        suppressed = outcome.decision.suppressed
        if not (is_bot or suppressed or outcome.is_watched):
            self._totals.other += 1
            return
        t = now if facts.timestamp_ms is None else facts.timestamp_ms
        window_ms = (
            settings.window_seconds * SECOND
            if settings.enabled and sender == "bot" and not facts.edited
            else None
        )
        judged = Judged(t, facts.event_id, window_ms, suppressed, outcome.is_watched and not suppressed)
        self._scratch.note(message.key, judged)
        self._count(judged)

    def _summarise(self, at_once: bool) -> None:
        if not self._is_closed:
            self._summarised_ms = self._now
            summaries = notices.summarise(self._scratch, self._now, _NOTICE_OPTIONS, at_once)
            self._notices += [each.notice for each in summaries]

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
    events: list[tuple[int, str | None]] = []  # in the order of their times
    needed = 1
    for t, event_id, window_ms, *_ in messages:
        if window_ms is not None:
            del events[: bisect_right(events, t - window_ms, key=_time_of)]
            if event_id is None or event_id not in map(_id_of, events):
                used = bisect_right(events, t, key=_time_of)
                events.insert(used, (t, event_id))
                needed = max(needed, used + 1)
    return needed
