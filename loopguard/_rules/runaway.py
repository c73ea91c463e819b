"""The runaway rules: loops too slow, too spread out or too stubborn for the pair budget. No SQL, no clock.

A *turn* is a bot's message that follows our answer to it within `quietSeconds`. An *exchange* is an
unbroken run of turns. A bot that we never answer, or that takes its time, never gets past its first turn.
"""

from loopguard._model.facts import Reason
from loopguard._model.settings import Settings
from loopguard._model.state import Conversation, Pair, Speaker, Stop
from loopguard._model.time import DAY, SECOND

CHUNK_GAP_MS = 2 * SECOND  # no model answers this fast, so messages this close are one long message
MAX_CHUNKS = 8  # beyond this it is a stream of messages after all
CLOCK_SLACK_MS = 5 * SECOND  # between the platform's clock and the one that timed our reply
MAX_CREDIT = 3  # one reply answers at most this many waiting messages
MAX_TRIPS = 5  # pair-budget trips in a row that make a flood
MAX_DELIVERIES = 3  # of one event id; platforms retry, and Slack sends a mention twice
MAX_SPEAKERS = 16  # followed at once in a conversation


def screen(
    room: Conversation, pair: Pair, speaker: Speaker, t: int, text: int, settings: Settings
) -> Stop | None:
    """Take in a bot's message with fingerprint `text`. Returns the stop that it falls under, if any."""
    stop = pair.stop
    if stop and not stop.over:
        if t >= stop.until_ms:
            stop.over = True
            speaker.answered_ms, speaker.trips, speaker.share = None, 0, 0
        elif speaker.spoke_ms is not None and t - speaker.spoke_ms <= settings.quiet_seconds * SECOND:
            stop.until_ms = max(stop.until_ms, t + stop.wait_ms)  # not quiet yet
            if stop.reason == "runaway_crowd":
                room.busy_ms = t  # or a member that happened to pause would get away

    reason = observe(room, speaker, t, text, settings)
    enforce = settings.runaway_mode == "enforce"
    if stop and not stop.over:
        reason = stop.reason
    if reason is None:
        return None
    if not stop or stop.over or stop.enforced != enforce:
        wait = settings.stop_seconds * SECOND
        if stop and stop.enforced == enforce and t - stop.until_ms < DAY:  # a repeat offender
            wait = max(wait, min(2 * stop.wait_ms, DAY))
        stop = pair.stop = Stop(reason, t, t + wait, wait, enforce)
        room.has_stops = True
    if enforce:
        speaker.waiting = 0  # no reply of ours will be meant for it
    return stop


def observe(room: Conversation, speaker: Speaker, t: int, text: int, settings: Settings) -> Reason | None:
    """Add a message to its speaker's exchange. Returns the rule that the exchange now breaks, if any."""
    quiet = settings.quiet_seconds * SECOND
    chunk = (
        speaker.spoke_ms is not None
        and abs(t - speaker.spoke_ms) <= CHUNK_GAP_MS
        and speaker.parts < MAX_CHUNKS
    )
    if not _present(speaker, t, settings):
        speaker.share = 0
    speaker.spoke_ms = t
    speaker.parts = speaker.parts + 1 if chunk else 1
    unanswered = speaker.waiting
    speaker.waiting = max(unanswered, 1) if chunk else unanswered + 1

    if speaker.trips and t - speaker.cooled_ms > quiet:
        speaker.trips = 0
    if speaker.trips >= MAX_TRIPS:
        return "runaway_flood"
    if speaker.answered_ms is None or t - speaker.answered_ms > quiet:
        speaker.turns, speaker.prints = 1, [text]
        return None
    if chunk or unanswered or t < speaker.answered_ms - CLOCK_SLACK_MS:
        # More of the same turn, or a backlog: written before our reply, so not an answer to it.
        if text:
            speaker.prints[-1] = (speaker.prints[-1] * 31 + text) & 0xFFFFFFFF
        return None

    speaker.turns += 1
    speaker.prints = prints = [*speaker.prints[-min(settings.max_repetitive_turns, 32) :], text]
    if speaker.turns > settings.max_repetitive_turns:
        repeated = sum(1 for each in prints if each and prints.count(each) > 1)
        if 2 * repeated > len(prints):
            return "runaway_repeats"
    if speaker.turns > settings.max_turns:
        return "runaway_turns"
    # No bot counts for more than its own limit, so a crowd takes three. One with a small part is a bystander.
    most = settings.max_turns
    if 4 * speaker.share >= most and t - room.busy_ms <= quiet:
        total = sum(min(each.share, most) for each in room.speakers if _present(each, t, settings))
        return "runaway_crowd" if total > 2 * most else None
    return None


def note_reply(room: Conversation, receiver: str, t: int, settings: Settings) -> None:
    """Credit our reply to the bot that it most likely answers: facts do not say."""
    ours = [each for each in room.speakers if each.receiver == receiver]
    chunk = abs(t - room.replied_ms) <= CHUNK_GAP_MS
    room.replied_ms = t
    # A feed piles up unanswered messages; a partner in an exchange has just one.
    waiting = [each for each in ours if each.waiting and not (chunk and each.waiting > 1)]
    if waiting:
        speaker = min(waiting, key=lambda each: (each.waiting, -(each.spoke_ms or 0)))
    elif answered := [each for each in ours if each.answered_ms is not None and not each.waiting]:
        speaker = max(answered, key=lambda each: each.answered_ms or 0)  # our last answer goes on
    else:
        return
    if speaker.waiting and speaker.turns > 1:
        if t - room.busy_ms > settings.quiet_seconds * SECOND:
            for each in room.speakers:
                each.share = 0
        speaker.share += min(speaker.waiting, MAX_CREDIT)
        room.busy_ms = t
    speaker.waiting, speaker.answered_ms = 0, t


def note_trip(speaker: Speaker, until_ms: int) -> None:
    speaker.trips += 1
    speaker.cooled_ms = until_ms


def note_redelivery(room: Conversation, pair: Pair, now: int, settings: Settings) -> Stop:
    """The stop for an event id that keeps coming back. It goes by the local clock, as its times are old."""
    enforce = settings.runaway_mode == "enforce"
    stop = pair.redelivery
    if not stop or stop.over or stop.enforced != enforce or now >= stop.until_ms:
        stop = pair.redelivery = Stop("runaway_redelivery", now, now, DAY, enforce)
        room.has_stops = True
    stop.until_ms = now + stop.wait_ms
    return stop


def start_afresh(room: Conversation, bot: str | None = None) -> None:
    """A person spoke, or released `bot` (or every bot): what went before no longer counts."""
    room.speakers = [each for each in room.speakers if bot not in (None, each.sender, each.receiver)]
    room.epoch += 1


def end_stops(room: Conversation, pair: Pair, t: int, dated: bool, settings: Settings) -> list[Stop]:
    """A person spoke at `t`, by the platform's clock if `dated`. Returns the pair's stops that this ends."""
    ended = []
    for stop in (pair.stop, pair.redelivery):
        if not stop or stop.over:
            continue
        if dated and stop is pair.stop and t < stop.since_ms - settings.quiet_seconds * SECOND:
            room.has_stops = True  # someone who spoke well before the stop, in a backlog, has not seen it
        else:
            stop.over, stop.until_ms = True, min(stop.until_ms, max(t, stop.since_ms))
            ended.append(stop)
    return ended


def speaker_for(room: Conversation, sender: str, receiver: str, t: int, settings: Settings) -> Speaker:
    for speaker in room.speakers:
        if speaker.sender == sender and speaker.receiver == receiver:
            return speaker
    if len(room.speakers) >= MAX_SPEAKERS:
        # Passers-by make room first, so that they cannot push a loop out of sight.
        since = t - settings.quiet_seconds * SECOND

        def weight(each: Speaker) -> tuple[int, int]:
            spoke = each.spoke_ms or 0
            return (each.turns + each.trips + (each.answered_ms is not None)) * (spoke >= since), spoke

        room.speakers.remove(min(room.speakers, key=weight))
    room.speakers.append(speaker := Speaker(sender, receiver))
    return speaker


def _present(speaker: Speaker, t: int, settings: Settings) -> bool:
    return speaker.spoke_ms is not None and t - speaker.spoke_ms <= settings.stop_seconds * SECOND
