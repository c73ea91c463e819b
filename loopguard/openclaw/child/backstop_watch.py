"""Working out when OpenClaw's built-in guard begins a cooldown of its own.

The message that trips that guard never reaches a plugin. All that we can see is its budget being used up, so
we count each bot's message as it has just done.
"""

from collections import deque

from loopguard._config import Config
from loopguard._gateway_guard import GatewayGuard
from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard._model.time import SECOND, now_ms
from loopguard.openclaw import backstop


class BackstopWatch:
    def __init__(self, guard: GatewayGuard) -> None:
        self._guard = guard
        self._times: Recent[tuple[str, ...], deque[int]] = Recent()  # by pair

    def count(self, facts: PairFacts, built_in: Config) -> None:
        settings = built_in.settings(facts.channel, facts.account_id, facts.conversation_id)
        # That guard knows a bot by its flag, or on Matrix as another of the gateway's accounts.
        is_bot = facts.sender_is_bot or facts.sender_id in settings.bot_ids
        if not (is_bot and settings.enabled and backstop.covers(facts.channel)):
            return
        now = now_ms()
        t, budget = facts.timestamp_ms or now, settings.max_events_per_window
        pair = (facts.channel, facts.account_id, facts.conversation_id, facts.sender_id)
        self._times.put(pair, times := self._times.get(pair) or deque())
        if len(times) >= budget:  # and yet this one came through, so no cooldown is running
            self._guard.end_backstops(facts)
        while times and times[0] <= t - settings.window_seconds * SECOND:
            times.popleft()
        times.append(t)
        if len(times) >= budget:
            self._guard.begin_backstop(facts, now + settings.cooldown_seconds * SECOND, budget)
