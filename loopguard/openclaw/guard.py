"""What the child needs of a guard beyond the public methods."""

from collections import deque
from collections.abc import Callable
from pathlib import Path

from loopguard._flow import Outcome, recording
from loopguard._guard import Guard
from loopguard._model.decisions import Notice
from loopguard._model.facts import PairFacts
from loopguard._model.findings import Finding
from loopguard._model.message import Message, key_of
from loopguard._model.recent import Recent
from loopguard._model.settings import Settings
from loopguard._model.state import Suppression
from loopguard._model.time import SECOND, now_ms
from loopguard._store import history, queries

_LOCK_TIMEOUT = 2  # seconds; well inside the plugin's wait for a verdict


class GatewayGuard(Guard):
    def __init__(self, path: Path, on_notice: Callable[[Notice], object]) -> None:
        super().__init__(path, timeout=_LOCK_TIMEOUT, on_notice=on_notice)
        self._passed: Recent[tuple[str, ...], deque[int]] = Recent()  # by pair: what the backstop let through

    def judge(self, facts: PairFacts) -> Outcome:
        return self._check(facts, self._timeout)

    def marked(self) -> list[tuple[str, str]]:
        """Each marked sender, after its channel. Asked every second, so it uses the open connection."""
        marks = self._writer.run(lambda ledger: queries.marks(ledger.connection), None, timeout=0.1)
        return [(each.channel, each.sender_id) for each in marks]

    def follow_backstop(self, facts: PairFacts, built_in: Settings) -> None:
        """Count a bot's message as OpenClaw's own guard has just done.

        The message that trips that guard never reaches us. All that we see is its budget being used up.
        """
        now = now_ms()
        t, budget = facts.timestamp_ms or now, built_in.max_events_per_window
        pair = (facts.channel, facts.account_id, facts.conversation_id, facts.sender_id)
        self._passed.put(pair, times := self._passed.get(pair) or deque())
        if len(times) >= budget:  # and yet this one came through, so no cooldown is running
            self._writer.run(lambda ledger: history.end_backstops(ledger, now, key_of(facts, now)))
        while times and times[0] <= t - built_in.window_seconds * SECOND:
            times.popleft()
        times.append(t)
        if len(times) >= budget:
            self._note_backstop(facts, now + built_in.cooldown_seconds * SECOND, budget)

    def forget_backstops(self) -> None:
        """OpenClaw keeps its cooldowns in memory, so a restart ends them."""
        self._writer.run(lambda ledger: history.end_backstops(ledger, now_ms()))

    def _note_backstop(self, facts: PairFacts, until: int, budget: int) -> None:
        now = now_ms()
        message = Message(facts, self._settings_for(facts), "bot", now, now, now, None)
        finding = Finding("backstop", None, "bot_in_conversation", "tell", budget)
        cooldown = Suppression("backstop", None, now, until, now)
        key = key_of(facts, now)
        if notice := self._writer.run(
            lambda ledger: recording.record(ledger, key, message, finding, cooldown)
        ):
            self._tell(notice)
