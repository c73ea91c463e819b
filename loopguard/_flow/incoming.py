"""A message from anyone but ourselves."""

from loopguard._model.decisions import PERSON, Decision
from loopguard._model.message import Message
from loopguard._model.state import Deliveries, Evidence, Pair, PairState, RecentPosts, RunningTotals, Streaks
from loopguard._model.time import SECOND
from loopguard._rules import blind, echo, engine, redelivery, repeats, suspect
from loopguard._rules.engine import Verdict
from loopguard._rules.forgiveness import forgives
from loopguard._rules.senders import classify
from loopguard._store import allowances, exchanges, forgiving, messages, names, pairs, posts, totals
from loopguard._store.write_connection import WriteConnection

_DISABLED = Decision(True, False, "disabled")
_EXEMPT = Decision(True, False, "exempt")
_WITHIN_BUDGET = Decision(True, False, "within_budget")
_POSTS_ECHOED = 6  # an answer may come in parts, and each part may be echoed
_NO_POSTS = RecentPosts([], None)


def handle(db: WriteConnection, message: Message) -> Verdict:
    state = pairs.load(db, message)
    if state.mark:
        message.sender_kind = classify(message.facts, message.settings, state.mark)
    if message.sender_kind in ("unflagged", "person"):
        verdict = _from_person(db, message, state)
    elif message.sender_kind == "bot" and message.settings.enabled:
        verdict = _from_bot(db, message, state)
    else:
        verdict = _from_unguarded(db, message, state)
    if state.suppressions:
        verdict.end_finished_stops(state)
    return verdict


def _from_bot(db: WriteConnection, message: Message, state: PairState) -> Verdict:
    verdict, settings = Verdict(message, _WITHIN_BUDGET), message.settings
    verdict.apply_hold_or_stop(state)
    if verdict.decision.suppressed:
        if state.pair_id is not None and not state.hold:
            _save_pair(db, verdict, state)
        return verdict

    if settings.runaway_mode == "off" or blind.is_blind(state) or verdict.falls_under_cooldown(state):
        verdict.apply_budget(state)
    else:
        _apply_runaway_rules_and_budget(db, verdict, state)
    _save_pair(db, verdict, state)
    _save_events(db, verdict, state)
    _save_names(db, message, with_sender=True)
    return verdict


def _apply_runaway_rules_and_budget(db: WriteConnection, verdict: Verdict, state: PairState) -> None:
    message, key = verdict.message, verdict.message.key
    earlier = messages.load_deliveries(db, key)
    if earlier and _apply_redelivery_rule(db, verdict, state, earlier):
        return

    evidence = _load_bots_evidence(db, message)
    exchange = evidence.exchange
    if echo.count(message, evidence):
        exchanges.save_streaks(db, key, evidence.streaks)
    if exchange:
        repeats.add_bots_text(exchange, message.digest)

    if not verdict.is_watched and (finding := engine.first_finding(engine.BOT_RULES, message, evidence)):
        verdict.apply_finding(finding, state)
    if not verdict.decision.suppressed:
        verdict.apply_budget(state)

    if not verdict.decision.suppressed:
        _admit(db, message, earlier, evidence)
        _count_unanswered(db, verdict, state, evidence)
        if exchange:
            verdict.add_notice(repeats.warn(message, evidence))
            exchanges.save(db, key, exchange)
    elif exchange and verdict.decision.reason == "runaway_repeats":
        repeats.note_stop(exchange, verdict.suppressions[-1])
        exchanges.save(db, key, exchange)


def _from_person(db: WriteConnection, message: Message, state: PairState) -> Verdict:
    """The sender is a person, or is taken for one."""
    verdict = Verdict(message, PERSON)
    if message.settings.counts_turns:
        _apply_rules_for_people(db, verdict, state)
    # Reports list such a sender only once a rule has had something to say of it.
    is_listed = bool(verdict.findings or (state.pair and state.pair.is_unflagged))
    if is_listed or state.pair_id is not None:
        _save_pair(db, verdict, state, is_unflagged=is_listed and message.sender_kind == "unflagged")
    _save_names(db, message, with_sender=is_listed)
    return verdict


def _apply_rules_for_people(db: WriteConnection, verdict: Verdict, state: PairState) -> None:
    message, key = verdict.message, verdict.message.key
    earlier = messages.load_deliveries(db, key)
    is_reused_id = (
        earlier is not None and earlier.fingerprint != message.fingerprint and not message.facts.edited
    )
    if is_reused_id:  # some hosts do that, and a person's new words must get through
        earlier = None
    if earlier and _apply_redelivery_rule(db, verdict, state, earlier):
        return

    buckets = allowances.load(db, key, allowances.OF_A_PERSON)
    evidence = Evidence(
        buckets, RunningTotals(), _load_posts(db, message), exchanges.load_streaks(db, key), None
    )
    if message.sender_kind == "unflagged":
        echo.count(message, evidence)
        suspect.count_follow(message, evidence.streaks)
        if not verdict.is_watched and (
            finding := engine.first_finding(engine.UNFLAGGED_RULES, message, evidence)
        ):
            verdict.apply_finding(finding, state)
            allowances.save(db, key, buckets, ["unflagged"])
        if not verdict.decision.suppressed:
            verdict.add_notice(suspect.warn(buckets["unflagged"]))
        if evidence.streaks.id is not None or evidence.streaks.echoes:
            exchanges.save_streaks(db, key, evidence.streaks)

    if not verdict.decision.suppressed:
        _admit(db, message, earlier, evidence)
        if forgives(message, evidence, not is_reused_id and forgiving.has_forgiven(db, key)):
            forgiving.forgive_place(db, key, buckets["place"], message.time_ms)


def _from_unguarded(db: WriteConnection, message: Message, state: PairState) -> Verdict:
    """The sender is an exempt feed, or the guard is disabled. Only a hold applies."""
    verdict = Verdict(message, _EXEMPT if message.settings.enabled else _DISABLED)
    verdict.apply_hold_or_stop(state)
    if verdict.decision.suppressed:
        return verdict
    if state.pair_id is not None:  # or reports would go on showing the pair as suppressed
        _save_pair(db, verdict, state)
    if message.settings.counts_turns:  # so that a post which names it is not charged to some other bot
        messages.add(db, message, None, deliveries=1)
    return verdict


def _apply_redelivery_rule(
    db: WriteConnection, verdict: Verdict, state: PairState, earlier: Deliveries
) -> bool:
    """Returns whether that suppressed the message."""
    message = verdict.message
    if finding := redelivery.check(message, earlier, state.reports_replies):
        verdict.apply_finding(finding, state)
    if verdict.decision.suppressed:
        messages.note_refused_delivery(db, earlier, message.now_ms)
    return verdict.decision.suppressed


def _load_bots_evidence(db: WriteConnection, message: Message) -> Evidence:
    key = message.key
    buckets = allowances.load(db, key, allowances.OF_A_BOT)
    evidence = Evidence(
        buckets, totals.load(db, key, message.time_ms), _load_posts(db, message), Streaks(), None
    )
    if evidence.posts.latest:  # nothing can be an echo where we have not posted
        evidence.streaks = exchanges.load_streaks(db, key)
    if buckets.is_stored("bot_in_place") and repeats.continues(message, exchange := exchanges.load(db, key)):
        evidence.exchange = exchange
    return evidence


def _load_posts(db: WriteConnection, message: Message) -> RecentPosts:
    latest = posts.latest(db, message.key, 1)
    if not latest:
        return _NO_POSTS
    if message.follows(latest[0].time_ms, echo.WITHIN_MS):
        latest = posts.latest(db, message.key, _POSTS_ECHOED)
    return RecentPosts(latest, posts.by_event(db, message.key))


def _admit(db: WriteConnection, message: Message, earlier: Deliveries | None, evidence: Evidence) -> None:
    """Store the message, so that our answer can find it."""
    if not message.facts.edited:
        deliveries = redelivery.count_in_a_row(message, earlier) + 1
    elif earlier and earlier.is_waiting:
        return  # an answer that is streamed in many edits is still one message
    else:
        deliveries = 0
    # Reading a text takes time, so a bot's is fingerprinted only if the rule on repeats has read it.
    is_read = message.sender_kind != "bot" or evidence.exchange is not None
    fingerprint = message.fingerprint if is_read and not echo.is_echo(message, evidence.posts) else None
    messages.add(db, message, earlier, deliveries, evidence.exchange is not None, fingerprint)


def _count_unanswered(db: WriteConnection, verdict: Verdict, state: PairState, evidence: Evidence) -> None:
    message = verdict.message
    if message.facts.edited and not state.reports_replies:
        return
    verdict.add_notice(blind.check_replies(state, evidence))
    if state.reports_replies:
        totals.save_unanswered(db, message.key, evidence.totals.unanswered + 1)
    else:
        totals.count_unreported(db, message.key)


def _save_pair(db: WriteConnection, verdict: Verdict, state: PairState, is_unflagged: bool = False) -> None:
    message, settings = verdict.message, verdict.message.settings
    needed_ms = window_ms = settings.window_seconds * SECOND
    for each in verdict.suppressions:
        needed_ms = max(needed_ms, (each.until_ms or 0) - each.start_ms)
    if is_unflagged:
        pair = Pair(0, window_ms, settings.runaway_mode, suspect.ALLOWANCE, is_unflagged=True)
    else:
        budget = settings.max_events_per_window if settings.has_pair_budget else 0
        pair = Pair(budget, window_ms, engine.pair_mode(message), settings.max_turns)
    pairs.save(db, message.key, state, pair, needed_ms)


def _save_events(db: WriteConnection, verdict: Verdict, state: PairState) -> None:
    """Do to the pair's events what the pair budget's verdict calls for, if that gave one."""
    message, reason = verdict.message, verdict.decision.reason
    if not message.settings.has_pair_budget or message.facts.edited:
        return
    if reason == "budget_exceeded":
        pairs.forget_events(db, state, through_ms=message.stamp_ms)
    elif reason in ("within_budget", "duplicate", "cooldown"):
        pairs.forget_events(db, state, through_ms=message.stamp_ms - message.settings.window_seconds * SECOND)
    if reason == "within_budget":
        pairs.add_event(db, state, message)


def _save_names(db: WriteConnection, message: Message, with_sender: bool) -> None:
    facts, now = message.facts, message.now_ms
    if with_sender and facts.sender_name is not None:
        names.save(db, facts.channel, "bot", facts.sender_id, facts.sender_name, now)
    if facts.conversation_name is not None:
        names.save(db, facts.channel, "conversation", facts.conversation_id, facts.conversation_name, now)
