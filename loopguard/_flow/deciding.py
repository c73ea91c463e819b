"""One function for each kind of sender."""

from dataclasses import replace

from msgspec import Struct

from loopguard._flow import recording
from loopguard._model.decisions import OWN_MESSAGE, PERSON, Decision, Notice
from loopguard._model.facts import PairFacts
from loopguard._model.findings import Verdict
from loopguard._model.message import Key, Message, Sender, Wording, key_of, key_of_other
from loopguard._model.settings import Settings
from loopguard._model.state import Admitted, Evidence, Standing
from loopguard._model.time import DAY, SECOND
from loopguard._rules import allowance, blind, echo, engine, repeats, suspect, text
from loopguard._rules import turns as turn_rules
from loopguard._rules.senders import classify
from loopguard._store import evidence as stored_evidence
from loopguard._store import forgiving, history, messages, turns
from loopguard._store import standing as stored_standing
from loopguard._store.ledger import Ledger


class Outcome(Struct, gc=False):
    decision: Decision
    sender: Sender
    notices: tuple[Notice, ...] = ()
    watched: bool = False  # a runaway rule would have suppressed it
    wary: bool = False  # taken for a person, but the sender's next message may be suppressed


def decide(
    ledger: Ledger, facts: PairFacts, settings: Settings, now: int, wording: Wording | None
) -> Outcome | None:
    """Returns None, with nothing recorded, if a rule needs the message's `wording` and it was not given.

    Most messages need none, and working it out is too slow to be done for all, or under the lock.
    """
    key = key_of(facts, now)
    stamp = now if facts.timestamp_ms is None else facts.timestamp_ms
    sender = classify(facts, settings)
    message = Message(facts, settings, sender, now, stamp, stamp if stamp < now else now, wording)
    if sender == "ours":
        return _our_post(ledger, key, message)

    standing = stored_standing.load(ledger, key)
    if standing.mark:
        message.sender = classify(facts, settings, standing.mark)
    if standing.suppressions or standing.holds:
        _keep_time(ledger, key, message, standing)
    if message.sender == "person":
        return _persons_message(ledger, key, message, standing)
    return _bots_message(ledger, key, message, standing)


def _keep_time(ledger: Ledger, key: Key, message: Message, standing: Standing) -> None:
    if restarted := engine.follow_clock(message, standing):
        history.save_restarted(ledger, restarted)
        if any(each.kind == "stop" for each in restarted):  # its allowances must refill while it lasts
            evidence = stored_evidence.load_for_bot(ledger, key, message.time_ms)
            allowance.follow_clock(evidence, message.now_ms)
            stored_evidence.save_allowances(ledger, key, evidence)
    if over := engine.stops_that_are_over(message, standing):
        history.close(ledger, over)


def _bots_message(ledger: Ledger, key: Key, message: Message, standing: Standing) -> Outcome | None:
    settings = message.settings
    verdict = engine.screen(message, standing)
    if verdict is not None:
        if not verdict.decision.suppressed:
            _note_unguarded(ledger, key, message, standing)
        elif verdict.decision.reason != "held" and standing.pair.regime != settings.runaway_mode:
            _adopt_settings(standing, settings)
            _save_pair(ledger, key, standing, verdict)
        return _finish(ledger, key, message, verdict)

    evidence = None
    if settings.runaway_mode != "off":
        evidence = stored_evidence.load_for_bot(ledger, key, message.time_ms)
        if evidence.voice.posted_ms is not None or evidence.exchange.replied_ms is not None:
            if _lacks_wording(message) and engine.needs_text(message, evidence):
                return None
            if repeats.carries_on(message, evidence.exchange):
                evidence.memory = stored_evidence.load_memory(ledger, key)
    echoes = evidence.voice.echoes if evidence else 0

    _adopt_settings(standing, settings)
    verdict = engine.judge_bot(message, standing, evidence)

    if verdict.findings or verdict.decision.reason in _BUDGETS_REASONS:
        _save_pair(ledger, key, standing, verdict)
        recording.save_names(ledger, message)
    if evidence is not None:
        _save_evidence(ledger, key, message, evidence, verdict)
        if evidence.voice.echoes != echoes:
            stored_evidence.VOICE.save(ledger, key, evidence.voice, message.now_ms + DAY)
    return _finish(ledger, key, message, verdict)


_BUDGETS_REASONS = frozenset(("within_budget", "duplicate", "budget_exceeded", "cooldown"))


def _adopt_settings(standing: Standing, settings: Settings) -> None:
    pair = standing.pair
    pair.budget, pair.window_ms = settings.max_events_per_window, settings.window_seconds * SECOND
    pair.regime, pair.max_turns = settings.runaway_mode, settings.max_turns


def _save_pair(ledger: Ledger, key: Key, standing: Standing, verdict: Verdict) -> None:
    needed_ms = standing.pair.window_ms
    for each in verdict.under:
        needed_ms = max(needed_ms, (each.until_ms or 0) - each.start_ms)
    stored_standing.save_pair(ledger, key, standing, needed_ms)


def _save_evidence(ledger: Ledger, key: Key, message: Message, evidence: Evidence, verdict: Verdict) -> None:
    if verdict.findings and verdict.under:  # a stop begins: keep what it noted, and any step of the clock
        stored_evidence.save_allowances(ledger, key, evidence)
    if verdict.decision.suppressed:
        return
    messages.add(ledger, key, message, carries_on=evidence.memory is not None)
    if evidence.memory is not None:
        stored_evidence.save_memory(ledger, key, evidence.memory)
    if blind.is_counting(evidence.day):
        turns.note_heard(ledger, key)


def _note_unguarded(ledger: Ledger, key: Key, message: Message, standing: Standing) -> None:
    """Record a message that no budget applies to."""
    if standing.pair_id is not None and standing.pair.regime != "unguarded":
        standing.pair.regime = "unguarded"  # or reports would go on showing the pair as suppressed
        stored_standing.save_pair(ledger, key, standing, 0)
    if message.settings.counts_turns:  # so that our answer to it is not taken for an answer to a bot
        messages.add(ledger, key, message)


def _persons_message(ledger: Ledger, key: Key, message: Message, standing: Standing) -> Outcome | None:
    if not message.settings.counts_turns:
        _note_unguarded(ledger, key, message, standing)
        return Outcome(PERSON, "person")
    evidence = stored_evidence.load_for_person(ledger, key)
    if _lacks_wording(message) and engine.needs_text(message, evidence):
        return None
    echoes = evidence.voice.echoes

    verdict = engine.judge_person(message, standing, evidence)

    stored_evidence.PERSON.save(ledger, key, evidence.person, message.now_ms + DAY)
    if evidence.voice.echoes != echoes:
        stored_evidence.VOICE.save(ledger, key, evidence.voice, message.now_ms + DAY)
    if not verdict.decision.suppressed:
        _note_unguarded(ledger, key, message, standing)
        if engine.forgives(message, evidence):
            forgiving.for_a_word(ledger, key, evidence.place, message.time_ms)
    recording.save_names(ledger, message)
    outcome = _finish(ledger, key, message, verdict)
    outcome.wary = message.settings.runaway_mode == "enforce" and (
        echo.is_echo(message, evidence.voice) or suspect.is_close(message, evidence.person)
    )
    return outcome


def _our_post(ledger: Ledger, key: Key, post: Message) -> Outcome | None:
    if _lacks_wording(post):
        return None
    voice = stored_evidence.VOICE.load(ledger, key)
    if not voice.posts:
        turns.note_replied(ledger, key)
    is_next_part = turn_rules.is_next_part(post, voice)
    earlier = echo.remember(post, voice)
    stored_evidence.VOICE.save(ledger, key, voice, post.now_ms + DAY)

    # An edit, or a post reported twice, answers no new message. It may bring its final text and cost.
    answered = _answered_by(ledger, key, post, is_next_part or earlier is not None)
    if answered is None or (earlier and answered.answered_ms is None):
        return Outcome(OWN_MESSAGE, "ours")
    theirs = key_of_other(key, answered.sender_id, answered.thread, answered.event_id)
    if answered.sender == "bot":
        cost = max((post.facts.cost or 0) - (earlier.cost if earlier else 0), 0)
        return _finish(ledger, theirs, post, _answer_bot(ledger, theirs, post, answered, cost))
    if answered.sender == "person":
        _answer_person(ledger, theirs, post, answered)
    return Outcome(OWN_MESSAGE, "ours")


def _answered_by(ledger: Ledger, key: Key, post: Message, goes_on: bool) -> Admitted | None:
    """The message that the post names; else the latest recent one in its place; else in the conversation."""
    if post.facts.reply_to is not None and (named := messages.named(ledger, key, post.facts.reply_to)):
        return named
    latest = messages.latest(ledger, key, turn_rules.RECENT_MS, in_place=True)
    if latest is None or turn_rules.is_settled(latest, post.now_ms):
        latest = messages.latest(ledger, key, turn_rules.RECENT_MS, in_place=False)
    if latest is None or latest.turn_ms is None or goes_on:
        return latest
    # A bot that posts again before we answer gets an answer to each message, and each has to count.
    return messages.waiting(ledger, key, turn_rules.ONE_ANSWER_MS, like=latest) or latest


def _answer_bot(ledger: Ledger, key: Key, post: Message, answered: Admitted, cost: float) -> Verdict:
    t = min(answered.time_ms, post.now_ms)
    evidence = stored_evidence.load_for_bot(ledger, key, t)
    if answered.carries_on or answered.turn_ms is not None:
        evidence.memory = stored_evidence.load_memory(ledger, key)

    verdict = engine.judge_answer(post, answered, evidence, cost)

    if answered.turn_ms is None:
        turn_ms = max(t, evidence.day.newest_ms or 0)  # an account's time never runs backwards
        turns.add(ledger, key, answered, turn_ms, cost, post.settings.own_allowance)
        messages.mark_answered(ledger, key, answered, turn_ms)
    elif cost:
        turns.add_cost(ledger, key, answered, cost)
    stored_evidence.save_allowances(ledger, key, evidence)
    if evidence.memory is not None:
        stored_evidence.save_memory(ledger, key, evidence.memory)
    return verdict


def _answer_person(ledger: Ledger, key: Key, post: Message, answered: Admitted) -> None:
    person = stored_evidence.PERSON.load(ledger, key)
    if answered.answered_ms is None:
        messages.mark_answered(ledger, key, answered, None)
    elif person.replied_ms is None:
        return  # more of an answer that they have already followed
    person.replied_ms = post.time_ms
    stored_evidence.PERSON.save(ledger, key, person, post.now_ms + DAY)


def _lacks_wording(message: Message) -> bool:
    return message.wording is None and text.has_text(message.facts.text)


def _finish(ledger: Ledger, key: Key, message: Message, verdict: Verdict) -> Outcome:
    notices = (
        recording.save_history(ledger, key, message, verdict) if verdict.under or verdict.findings else ()
    )
    decision = replace(verdict.decision, notice=notices[0]) if notices else verdict.decision
    return Outcome(decision, message.sender, notices, verdict.watched)
