"""The order of the rules, applied to one message inside the caller's transaction."""

from functools import lru_cache

from loopguard._model.facts import Decision, PairFacts, Reason
from loopguard._model.reports import HistoryEntry, Kind
from loopguard._model.settings import Settings
from loopguard._model.state import Conversation, Speaker, Stop
from loopguard._model.time import DAY, FOREVER, SECOND
from loopguard._rules import budget, runaway
from loopguard._store.ledger import Ledger, Record

PERSON = Decision(True, False, "person")
OWN_MESSAGE = Decision(False, False, "own_message")
_DISABLED = Decision(True, False, "disabled")
_EXEMPT = Decision(True, False, "exempt")


def unjudged(facts: PairFacts, settings: Settings) -> Decision | None:
    """The verdict on our own or a person's message, which no state can change. None for a bot's."""
    if facts.sender_id == facts.receiver_id:
        return OWN_MESSAGE
    return None if facts.sender_is_bot or facts.sender_id in settings.bot_ids else PERSON


def wants_evidence(settings: Settings) -> bool:
    return settings.enabled and settings.runaway_mode != "off"


def judge(
    ledger: Ledger, facts: PairFacts, settings: Settings, now: int, begun: list[HistoryEntry]
) -> tuple[Decision, Stop | None]:
    """Judge a bot's message. Returns the verdict and any stop it fell under; adds new history to `begun`."""
    t = now if facts.timestamp_ms is None else facts.timestamp_ms
    record = ledger.load(facts, now, wants_evidence(settings))
    if record.any_holds and (hold := ledger.count_held(record, now)):
        return Decision(False, True, "held", 0, None if hold == FOREVER else hold), None
    if not settings.enabled:
        return _DISABLED, None

    pair, room = record.pair, record.conversation
    if facts.sender_id in settings.exempt_ids:
        if room is not None:
            # Followed only so that our replies to it are not taken for replies to another bot.
            feed = runaway.speaker_for(room, facts.sender_id, facts.receiver_id, t, settings)
            feed.answered_ms = None
            runaway.observe(room, feed, t, 0, settings)
            ledger.save_conversation(record.conversation_id, room, now)
        return _EXEMPT, None

    pair.budget, pair.window_ms = settings.max_events_per_window, settings.window_seconds * SECOND
    if facts.timestamp_ms is None:
        pair.follow_clock(now)
    speaker = stop = None
    if room is None:
        pair.stop = pair.redelivery = None
    elif pair.cooldowns and budget.closed(pair, t) and (not pair.stop or pair.stop.over):
        room = None  # a message that gets no answer anyway is no turn, so there is no evidence to write
    else:
        speaker = runaway.speaker_for(room, facts.sender_id, facts.receiver_id, t, settings)
        stop = _screen(ledger, record, room, speaker, facts, t, settings, now)

    if stop is not None:
        first = not stop.entry
        if first:
            kind: Kind = "stop" if stop.enforced else "would_stop"
            begun.append(_entry(kind, stop.reason, record, stop.since_ms, stop.until_ms, settings))
            stop.entry = ledger.add_history(begun[-1], now)
        else:
            ledger.count_suppressed(stop.entry, stop.until_ms, now)
    if stop is not None and stop.enforced:
        decision = Decision(False, True, stop.reason, 0, stop.until_ms, first)
    else:
        shelved = ledger.shelved(record, t - pair.window_ms, t, facts.event_id)
        reason, remaining, cooldown = budget.spend(pair, shelved, t, facts.event_id, settings, now)
        if cooldown is None:
            decision = _admitted(reason, remaining)
        else:
            decision = Decision(False, True, reason, 0, cooldown.until_ms, not cooldown.entry)
            if cooldown.entry:
                ledger.count_suppressed(cooldown.entry, cooldown.until_ms, now)
            else:
                begun.append(_entry("trip", reason, record, t, cooldown.until_ms, settings))
                cooldown.entry = ledger.add_history(begun[-1], now)
                if speaker is not None:
                    runaway.note_trip(speaker, cooldown.until_ms)

    needed = max(pair.window_ms, settings.cooldown_seconds * SECOND, stop.wait_ms if stop else 0)
    ledger.save_pair(record, now, now + needed + DAY)
    if room is not None:
        ledger.save_conversation(record.conversation_id, room, now, needed)
    return decision, stop


def witness(ledger: Ledger, facts: PairFacts, settings: Settings, now: int) -> None:
    """Take in our own or a person's message as evidence for the runaway rules."""
    t = now if facts.timestamp_ms is None else facts.timestamp_ms
    record = ledger.load(facts, now, True)
    room = record.conversation
    assert room is not None
    # A redelivered message is no news: a crash loop replays people's messages too.
    is_news = ledger.count_delivery(record, facts, 0, now) == 1
    if is_news and facts.sender_id == facts.receiver_id:
        runaway.note_reply(room, facts.receiver_id, t, settings)
    elif is_news:
        runaway.start_afresh(room)
        had_stops, room.has_stops = room.has_stops, False
        for each in ledger.stopped_pairs(record) if had_stops else ():
            for stop in runaway.end_stops(room, each.pair, t, facts.timestamp_ms is not None, settings):
                ledger.end_history(stop.entry, stop.until_ms)
            ledger.save_pair(each, now, now + DAY)
    ledger.save_conversation(record.conversation_id, room, now)


def _screen(
    ledger: Ledger,
    record: Record,
    room: Conversation,
    speaker: Speaker,
    facts: PairFacts,
    t: int,
    settings: Settings,
    now: int,
) -> Stop | None:
    deliveries = ledger.count_delivery(record, facts, room.epoch, now)
    if deliveries > runaway.MAX_DELIVERIES:
        return runaway.note_redelivery(room, record.pair, now, settings)
    stop = record.pair.stop
    if deliveries > 1 and not (stop and not stop.over and t < stop.until_ms):
        return None  # a retry is not another turn
    return runaway.screen(room, record.pair, speaker, t, ledger.fingerprints.of_text(facts.text), settings)


@lru_cache(maxsize=4096)
def _admitted(reason: Reason, remaining: int) -> Decision:
    return Decision(True, False, reason, remaining)


def _entry(kind: Kind, reason: Reason, record: Record, t: int, until: int, given: Settings) -> HistoryEntry:
    if kind == "trip":
        settings = {
            "maxEventsPerWindow": given.max_events_per_window,
            "windowSeconds": given.window_seconds,
            "cooldownSeconds": given.cooldown_seconds,
        }
    else:
        settings = {
            "maxTurns": given.max_turns,
            "maxRepetitiveTurns": given.max_repetitive_turns,
            "quietSeconds": given.quiet_seconds,
            "stopSeconds": given.stop_seconds,
        }
    return HistoryEntry(kind, t, *record.key[:3], record.key[3:], reason, until, settings, suppressed=1)
