"""The order of the rules, and the verdict that their findings add up to."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from loopguard._model.decisions import Decision, Reason
from loopguard._model.findings import Finding
from loopguard._model.message import Key, Message
from loopguard._model.reports import HistoryKind
from loopguard._model.state import Evidence, PairMode, PairState, Suppression
from loopguard._model.time import SECOND, format_duration
from loopguard._rules import allowance, blind, budget, daily, echo, repeats, suspect

Rule = Callable[[Message, Evidence], Finding | None]

# In each of these two lists, the first finding decides. Redelivery is asked before either.
BOT_RULES: tuple[Rule, ...] = (
    echo.check,
    repeats.check,
    allowance.check,
    daily.check,
    daily.check_silent_runs,
)
UNFLAGGED_RULES: tuple[Rule, ...] = (echo.check, suspect.refuse_when_empty, suspect.check_quick_follows)
# All of these are asked after each answer to a bot. They only tell.
WARNINGS: tuple[Rule, ...] = (repeats.warn, allowance.warn, daily.warn, blind.check_costs)


def first_finding(rules: Iterable[Rule], message: Message, evidence: Evidence) -> Finding | None:
    for rule in rules:
        if finding := rule(message, evidence):
            return finding
    return None


def pair_mode(message: Message) -> PairMode:
    settings = message.settings
    return settings.runaway_mode if settings.enabled and message.sender_kind == "bot" else "unguarded"


class Verdict:
    """A message's decision, with all that is to be written to the history and told.

    It starts as "admitted". Each `apply_` method may turn it into "suppressed", and then no other is called.
    """

    __slots__ = ("about", "decision", "ended", "findings", "is_watched", "message", "suppressions")

    def __init__(self, message: Message, decision: Decision) -> None:
        self.message = message
        self.about: Key = message.key  # for our own post, this becomes the key of the message that it answers
        self.decision = decision
        self.suppressions: list[Suppression] = []  # those that the message counts against, new ones too
        self.findings: list[
            tuple[Finding, Suppression | None]
        ] = []  # each with any suppression that it began
        self.ended: list[Suppression] = []  # those that can never be in force again
        self.is_watched = False  # a runaway rule would have suppressed it, but the mode is "watch"

    def apply_hold_or_stop(self, state: PairState) -> None:
        """Suppress a bot's message that falls under something which began before it came."""
        if state.hold:
            self._suppress("held", state.hold)
        elif state.suppressions:
            stop = _in_force(state, "stop", self.message.time_ms, pair_mode(self.message))
            if stop:
                self._suppress(stop.reason, stop)

    def falls_under_cooldown(self, state: PairState) -> bool:
        """Whether `apply_budget` is sure to suppress it, so that no other rule need be asked."""
        return bool(state.suppressions) and not state.is_duplicate and self._cooldown(state) is not None

    def apply_finding(self, finding: Finding, state: PairState) -> None:
        """Give a runaway rule's finding its effect, as far as the mode allows."""
        if finding.effect == "tell":
            self.add_notice(finding)
            return
        message, blocks = self.message, finding.effect == "stop"
        mode, t = message.settings.runaway_mode, message.time_ms
        kind: HistoryKind = "stop" if mode == "enforce" else "would_stop"
        for stop in state.suppressions:  # one that is running already counts this message too
            covers_finding = stop.blocks or (not blocks and stop.reason == finding.reason)
            if stop.kind == kind and covers_finding and stop.in_force(t, mode):
                break
        else:
            start = min(max(t, finding.not_before_ms), message.now_ms)
            until = start + (finding.stop_ms or message.settings.stop_seconds * SECOND)
            stop = Suppression(kind, finding.reason, start, until, blocks)
            self.findings.append((finding, stop))
        if mode == "enforce":
            self._suppress(finding.reason, stop, shows_end=blocks)
        else:
            self.suppressions.append(stop)
            self.is_watched = True

    def apply_budget(self, state: PairState) -> None:
        message, settings = self.message, self.message.settings
        if not settings.has_pair_budget:
            return
        size = settings.max_events_per_window
        cooldown = self._cooldown(state) if state.suppressions else None
        reason, remaining = budget.check(state, size, cooldown is not None, message.facts.edited)
        if reason == "budget_exceeded":
            t, window = message.stamp_ms, format_duration(settings.window_seconds * SECOND)
            trip = Suppression("trip", reason, t, t + settings.cooldown_seconds * SECOND)
            words = f"it sent over {{messages}} in {window}"
            self.findings.append((Finding("trip", reason, "bot_in_conversation", "stop", words, size), trip))
            self.ended += budget.replaced_by_trip(state.suppressions, t)
            self._suppress(reason, trip)
        elif cooldown and reason == "cooldown":
            self._suppress(reason, cooldown)
        else:
            self.decision = _admitted(reason, remaining)

    def add_notice(self, finding: Finding | None) -> None:
        if finding:
            self.findings.append((finding, None))

    def end_finished_stops(self, state: PairState) -> None:
        """Once a stop is seen to be over, no late event falls under it. One still may under a cooldown."""
        for each in state.suppressions:
            if each.kind != "trip" and self.message.time_ms >= (each.until_ms or 0):
                self.ended.append(each)

    def _cooldown(self, state: PairState) -> Suppression | None:
        message = self.message
        mode = pair_mode(message)
        cooldown = _in_force(state, "trip", message.stamp_ms, mode)
        if cooldown is None and message.facts.edited:  # an edit may bear the time of the original message
            return _in_force(state, "trip", message.now_ms, mode)
        return cooldown

    def _suppress(self, reason: Reason | None, suppression: Suppression, shows_end: bool = True) -> None:
        self.suppressions.append(suppression)
        remaining = None if self.message.sender_kind in ("unflagged", "person") else 0
        until = suppression.until_ms if shows_end else None
        is_new = suppression.id is None
        self.decision = _suppressed(reason, remaining, until, is_new)


def _in_force(state: PairState, kind: HistoryKind, t: int, mode: PairMode) -> Suppression | None:
    """Of the pair's cooldowns or stops that are in force, the one that began last."""
    found = None
    for each in state.suppressions:
        if each.kind == kind and each.blocks and each.in_force(t, mode):
            found = each if found is None or each.start_ms >= found.start_ms else found
    return found


# Building a frozen dataclass takes longer than looking one up, and the same few come again and again.
@lru_cache(maxsize=4096)
def _suppressed(reason: Reason, remaining: int | None, until_ms: int | None, tripped: bool) -> Decision:
    return Decision(False, True, reason, remaining, until_ms, tripped)


@lru_cache(maxsize=4096)
def _admitted(reason: Reason, remaining: int) -> Decision:
    return Decision(True, False, reason, remaining)
