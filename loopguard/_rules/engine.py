"""The order of the rules. Only here do findings meet the mode, and become suppressions and notices.

Each function updates the standing and the evidence that it is given, and the caller saves them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from loopguard._model.decisions import OWN_MESSAGE, PERSON, Decision, Reason
from loopguard._model.findings import Finding, Verdict
from loopguard._model.message import Message
from loopguard._model.reports import HistoryKind
from loopguard._model.state import Admitted, Evidence, Memory, PersonEvidence, Regime, Standing, Suppression
from loopguard._model.time import FOREVER, SECOND
from loopguard._rules import allowance, blind, budget, daily, echo, redelivery, repeats, suspect

Rule = Callable[[Message, Evidence], Finding | None]

# The first finding decides. A new rule is a file beside this one, and a name in one of these lists.
BOT_RULES: tuple[Rule, ...] = (redelivery.check, echo.check, repeats.check, allowance.check, daily.check)
PERSON_RULES = (echo.check, suspect.check)
WARNINGS: tuple[Rule, ...] = (repeats.warn, allowance.warn, daily.warn)  # asked after each reply of ours

_DISABLED = Decision(True, False, "disabled")
_EXEMPT = Decision(True, False, "exempt")
_PASSED = PERSON  # by the runaway rules. That is final for a person; a bot has the budget still to pass
_STALE_WORD_MS = 30 * SECOND  # a person who wrote this long before the latest turn had not seen it


def regime_of(message: Message) -> Regime:
    settings = message.settings
    return settings.runaway_mode if settings.enabled and message.sender == "bot" else "unguarded"


def keep_time(message: Message, standing: Standing) -> tuple[list[Suppression], list[Suppression]]:
    """Restart what the local clock has stepped back out of. Returns those, and the stops that are over.

    Once a stop is seen to be over, no late event falls under it. One may under a cooldown, so those stay.
    """
    restarted, over, now = [], [], message.now_ms
    for each in standing.holds + standing.suppressions:
        if now < each.clock_ms and _goes_by_local_clock(each, message, standing) and each.follow_clock(now):
            restarted.append(each)
        if each.kind not in ("trip", "hold") and message.time_ms >= (each.until_ms or 0):
            over.append(each)
    return restarted, over


def _goes_by_local_clock(suppression: Suppression, message: Message, standing: Standing) -> bool:
    return suppression.kind != "trip" or (
        message.facts.timestamp_ms is None and not budget.was_served(suppression, standing.pair)
    )


def screen(message: Message, standing: Standing) -> Verdict | None:
    """The verdict on a bot's message, if that needs no evidence: it is held, exempt or suppressed already."""
    if standing.holds:
        hold = max(standing.holds, key=lambda each: each.until_ms or FOREVER)
        if hold.in_force(message.now_ms, "unguarded"):
            return Verdict(_suppressed("held", hold.until_ms), (hold,))
    regime = regime_of(message)
    if regime == "unguarded":
        return Verdict(_EXEMPT if message.settings.enabled else _DISABLED)
    if not standing.suppressions:
        return None
    if stop := _running(standing, "stop", message.time_ms, regime):
        return Verdict(_suppressed(stop.reason, stop.until_ms), (stop,))
    cooldown = _running(standing, "trip", message.stamp_ms, regime)
    if cooldown and not standing.pair.times:  # with events left, this could be a duplicate of one
        return Verdict(_suppressed("cooldown", cooldown.until_ms), (cooldown,))
    return None


def needs_text(message: Message, evidence: Evidence | PersonEvidence) -> bool:
    if isinstance(evidence, PersonEvidence):
        return echo.could_be(message, evidence.voice)
    is_relevant = repeats.carries_on(message, evidence.exchange) or echo.could_be(message, evidence.voice)
    # A storm of redeliveries is refused whatever it says, and should be refused cheaply.
    is_enforced = message.settings.runaway_mode == "enforce"
    return is_relevant and not (is_enforced and redelivery.check(message, evidence))


def judge_bot(message: Message, standing: Standing, evidence: Evidence | None) -> Verdict:
    """The runaway rules, given evidence, and then the pair budget."""
    if evidence is None:
        return _spend(message, standing)
    ruled = _apply_rules(message, standing, evidence)
    if ruled and ruled.decision.suppressed:
        return ruled
    verdict = _spend(message, standing)
    if ruled:  # only watched, or only told
        verdict.under += ruled.under
        verdict.findings += ruled.findings
        verdict.watched = ruled.watched
    if not verdict.decision.suppressed and (
        finding := blind.check(standing) or repeats.warn(message, evidence)
    ):
        verdict.findings += ((finding, None),)
    return verdict


def judge_person(message: Message, standing: Standing, evidence: PersonEvidence) -> Verdict:
    echo.hear(message, evidence.voice)
    suspect.hear(message, evidence.person)
    for rule in PERSON_RULES:
        if finding := rule(message, evidence):
            if finding.effect == "refuse":
                evidence.person.quick_follows = 0  # so that a real person's retry gets through
            verdict = _enact(finding, message, standing)
            verdict.decision = replace(verdict.decision, remaining=None)  # a person has no budget
            return verdict
    return Verdict(PERSON)


def forgives(message: Message, evidence: PersonEvidence) -> bool:
    """Whether this is a person's fresh word: not redelivered, not old, and not our own coming back."""
    place, t = evidence.place, message.time_ms
    if evidence.heard_before or echo.is_echo(message, evidence.voice):
        return False
    # Both times may be ahead of a local clock that has since stepped back.
    latest_turn = min(place.allowance.at_ms, message.now_ms)
    last_word = min(place.person_ms or 0, message.now_ms)
    return t >= latest_turn - _STALE_WORD_MS and t >= last_word


def is_wary_of(message: Message, evidence: PersonEvidence) -> bool:
    """Whether this sender's next message may be suppressed, though it is taken for a person."""
    is_close = echo.is_echo(message, evidence.voice) or suspect.is_close(message, evidence.person)
    return is_close and message.settings.runaway_mode == "enforce"


def judge_answer(post: Message, answered: Admitted, evidence: Evidence, t: int, cost: float) -> Verdict:
    """Take in a post that answers a bot's message. The first such post makes a turn, at event time `t`."""
    allowance.follow_clock(evidence, post.now_ms)
    if answered.turn is None:
        allowance.charge(post, evidence, t)
        evidence.day.all_turns += not post.settings.own_allowance
        if not answered.carries_on:  # after a pause, what was said before is forgotten
            evidence.memory = Memory()
    evidence.exchange.cost += cost
    evidence.day.cost += cost
    evidence.exchange.replied_ms = post.time_ms
    # An answer with no text is never a repeat, but a report of the cost alone says nothing either way.
    if evidence.memory and (post.wording or (answered.turn is None and post.facts.cost is None)):
        repeats.hear_ours(evidence.memory, post.wording)
    findings = (rule(post, evidence) for rule in WARNINGS)
    return Verdict(OWN_MESSAGE, findings=tuple((each, None) for each in findings if each))


def _running(standing: Standing, kind: str, t: int, regime: Regime) -> Suppression | None:
    """Of those in force, the one that began last."""
    found = None
    for each in standing.suppressions:
        if each.kind == kind and each.blocks and each.in_force(t, regime):
            found = each if found is None or each.start_ms >= found.start_ms else found
    return found


def _apply_rules(message: Message, standing: Standing, evidence: Evidence) -> Verdict | None:
    allowance.follow_clock(evidence, message.now_ms)
    if evidence.voice.posts:
        echo.hear(message, evidence.voice)
    if evidence.memory:
        repeats.hear_bot(evidence.memory, message.wording)
    for rule in BOT_RULES:
        if finding := rule(message, evidence):
            verdict = _enact(finding, message, standing)
            if verdict.decision.reason == "runaway_repeats":
                repeats.note_stop(evidence.exchange, verdict.under[0])
            return verdict
    return None


def _enact(finding: Finding, message: Message, standing: Standing) -> Verdict:
    """Give a finding its effect, as far as the mode allows."""
    if finding.effect == "tell":
        return Verdict(_PASSED, findings=((finding, None),))
    mode, t, blocks = message.settings.runaway_mode, message.time_ms, finding.effect == "stop"
    kind: HistoryKind = "stop" if mode == "enforce" else "would_stop"
    for stop in standing.suppressions:
        covers = stop.blocks or (not blocks and stop.reason == finding.reason)
        if stop.kind == kind and covers and stop.in_force(t, mode):
            break
    else:
        start = min(max(t, finding.not_before_ms), message.now_ms)
        until = start + (finding.stop_ms or message.settings.stop_seconds * SECOND)
        stop = Suppression(kind, finding.reason, start, until, message.now_ms, blocks)
    is_new = stop.id is None
    findings = ((finding, stop),) if is_new else ()
    if mode != "enforce":
        return Verdict(_PASSED, (stop,), findings, watched=True)
    return Verdict(_suppressed(finding.reason, stop.until_ms if blocks else None, is_new), (stop,), findings)


def _spend(message: Message, standing: Standing) -> Verdict:
    t, pair = message.stamp_ms, standing.pair
    cooldown = _running(standing, "trip", t, "off") if standing.suppressions else None
    reason, remaining = budget.spend(pair, t, message.facts.event_id, cooldown is not None)
    if cooldown and reason == "cooldown":
        return Verdict(_suppressed(reason, cooldown.until_ms), (cooldown,), spent=True)
    if reason != "budget_exceeded":
        return Verdict(_admitted(reason, remaining), spent=True)
    until = t + message.settings.cooldown_seconds * SECOND
    trip = Suppression("trip", reason, t, until, message.now_ms)
    finding = Finding("trip", reason, "bot_in_conversation", "stop", pair.budget)
    replaced = budget.replaced_by_trip([each for each in standing.suppressions if each.kind == "trip"], t)
    return Verdict(_suppressed(reason, until, True), (trip,), ((finding, trip),), tuple(replaced), spent=True)


# Building a frozen dataclass takes longer than looking one up, and the same few come again and again.
@lru_cache(maxsize=4096)
def _suppressed(reason: Reason, until_ms: int | None, tripped: bool = False) -> Decision:
    return Decision(False, True, reason, 0, until_ms, tripped)


@lru_cache(maxsize=4096)
def _admitted(reason: Reason, remaining: int) -> Decision:
    return Decision(True, False, reason, remaining)
